// The catalogue, and the form that runs one template.

import * as api from "../api.js";
import { form, input, section } from "../forms/form.js";
import { resourcesForm } from "../forms/resources.js";
import { schemaForm } from "../forms/schema.js";
import { uploads } from "../forms/uploads.js";
import { el, fill } from "../ui/dom.js";
import { count, shorten } from "../ui/format.js";
import { address } from "../ui/routes.js";
import { empty, facts, heading, notice } from "../ui/widgets.js";
import { messageOnly, startRun } from "./submit.js";

function tile({ name, description, kind, schema, unavailable }) {
  const chips = [kind, count(Object.keys(schema.properties ?? {}).length, "argument")];
  return el(
    "a.card.tile",
    { href: address(["templates", name]) },
    el("h2", name),
    el("p.muted", shorten(description, 200)),
    el(
      "div.actions",
      chips.map((text) => el("span.chip", text)),
      unavailable && el("span.chip.off", "cannot run"),
    ),
  );
}

export async function templatesPage({ signal }) {
  const { templates, broken } = await api.templates(signal);
  templates.sort((one, other) => Boolean(one.unavailable) - Boolean(other.unavailable));
  const list = el("div");
  const draw = (text) => {
    const found = templates.filter(({ name, description }) =>
      `${name} ${description}`.toLowerCase().includes(text),
    );
    fill(list, found.length ? el("div.tiles", found.map(tile)) : empty("No template matches."));
  };
  const oninput = ({ target }) => draw(target.value.trim().toLowerCase());
  const search = input({
    type: "search",
    "aria-label": "Find a template",
    placeholder: "Find a template",
    oninput,
  });
  draw("");
  return el(
    "div.stack",
    heading("Templates", "Run one by itself, or name it in a pipeline's step.", search),
    list,
    Object.entries(broken).map(([name, reason]) => notice("warning", `${name} cannot be read: ${reason}`)),
  );
}

export async function templatePage({ name, session, signal }) {
  const [template, types] = await Promise.all([api.template(name, signal), api.gpus(signal)]);
  const args = schemaForm(template.schema);
  const resources = resourcesForm(template, types, session);
  const workspace = uploads("What the arguments name, such as a script.");
  const submit = () =>
    startRun({ template: name, args: args.values(), ...resources.values() }, workspace.files());
  return el(
    "div.stack.narrow",
    heading(name, template.description),
    facts([
      ["Kind", template.kind],
      ["Image", template.image],
      ["Outputs", Object.keys(template.outputs).join(", ")],
    ]),
    template.unavailable && notice("warning", template.unavailable),
    el(
      "section.card.padded",
      form(
        { fields: [...args.fields, ...resources.fields], action: "Run", submit, describe: messageOnly },
        args.sections,
        resources.element,
        section("Workspace", workspace.element),
      ),
    ),
  );
}
