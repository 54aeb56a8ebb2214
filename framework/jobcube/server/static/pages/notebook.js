// Uploads a notebook and runs it, on a GPU if it wants one.

import * as api from "../api.js";
import { field, form, pairsField, section } from "../forms/form.js";
import { resourcesForm } from "../forms/resources.js";
import { fileInput, uploads } from "../forms/uploads.js";
import { el, fill } from "../ui/dom.js";
import { shorten } from "../ui/format.js";
import { heading } from "../ui/widgets.js";
import { messageOnly, startRun } from "./submit.js";

/** The source of the cell tagged `parameters`. Throws if the file is not JSON. */
async function parametersCell(file) {
  const cell = JSON.parse(await file.text()).cells?.find((each) =>
    each.metadata?.tags?.includes("parameters"),
  );
  return cell && [cell.source].flat().join("");
}

export async function notebookPage({ session, signal }) {
  const [template, types] = await Promise.all([api.template("notebook", signal), api.gpus(signal)]);
  const defaults = el("div.field");
  const picker = fileInput({ accept: ".ipynb", onchange: inspect });
  const notebook = field("Notebook file", picker, {
    required: true,
    read: () => picker.files[0] ?? null,
    claims: /not a notebook/,
  });
  const parameters = pairsField("Parameters", {
    placeholder: "epochs=3",
    claims: /^(argument 'parameters': )/,
  });
  const resources = resourcesForm(template, types, session);
  const workspace = uploads("What the notebook opens or imports.");

  async function inspect() {
    const [file] = picker.files;
    const source = file && (await parametersCell(file).catch(() => null));
    fill(
      defaults,
      source && [el("div.label", "Its parameters cell"), el("pre.sample", shorten(source, 2000))],
    );
  }

  async function submit() {
    const file = notebook.value();
    // The launcher would say so too, but only after the wait for a GPU.
    await parametersCell(file).catch((error) => {
      if (error instanceof SyntaxError) throw new Error(`${file.name} is not a notebook: ${error.message}`);
    });
    const others = workspace.files().filter(([, path]) => path !== file.name);
    return startRun({ parameters: parameters.value(), ...resources.values() }, [
      ["notebook", file.name, file],
      ...others,
    ]);
  }

  return el(
    "div.stack.narrow",
    heading("Run a notebook", "Every cell runs in order, and the result is kept with its outputs."),
    el(
      "section.card.padded",
      form(
        { fields: [notebook, parameters, ...resources.fields], action: "Run", submit, describe: messageOnly },
        notebook.element,
        defaults,
        parameters.element,
        resources.element,
        section("Workspace", workspace.element),
      ),
    ),
  );
}
