// Submits a pipeline with its files, to run now or on its schedule.

import * as api from "../api.js";
import { field, form, pairsField, section, textarea } from "../forms/form.js";
import { fileInput, uploads } from "../forms/uploads.js";
import { el } from "../ui/dom.js";
import { address } from "../ui/routes.js";
import { announce, heading } from "../ui/widgets.js";

const EXAMPLE = `name: hello
params: {who: world}
steps:
  greet:
    run: echo hello {{ params.who }}`;

/** For forms whose pipeline the user never sees, so that its lines would mean nothing. */
export const messageOnly = (problem) => problem.message;

export async function startRun(fields, files) {
  const { id, warnings } = await api.submit(fields, files);
  location.hash = address(["runs", id]);
  if (warnings.length) announce(warnings.map(messageOnly).join("\n"));
}

function pipelineFields() {
  const text = field("Definition", textarea({ rows: 14, placeholder: EXAMPLE, wrap: "off" }), {
    required: true,
    help: "YAML or JSON. Mistakes are listed before anything starts.",
  });
  let name = "pipeline.yaml";
  async function load({ target }) {
    const [file] = target.files;
    if (!file) return;
    [name, text.control.value] = [file.name, await file.text()];
    text.complain("");
  }
  // Emptied first, or choosing the same file after mending it would not load it again.
  const picker = fileInput({
    accept: ".yaml,.yml,.json",
    onclick: ({ target }) => (target.value = ""),
    onchange: load,
  });
  const file = field("Pipeline file", picker, { help: "Or write one below." });
  return {
    elements: [file.element, text.element],
    text,
    part: () => ["pipeline", name, new Blob([text.control.value])],
  };
}

export function submitPage({ query }) {
  const pipeline = pipelineFields();
  const params = pairsField("Params", { placeholder: "epochs=3", claims: /^param '|has no param '/ });
  const workspace = uploads(["What the pipeline lists under ", el("code", "files"), "."]);
  const isScheduled = "schedule" in query;

  async function submit() {
    const request = [{ params: params.value() }, [pipeline.part(), ...workspace.files()]];
    if (!isScheduled) return startRun(...request);
    await api.addSchedule(...request);
    location.hash = address(["schedules"]);
  }

  return el(
    "div.stack.narrow",
    isScheduled
      ? heading("Add a schedule", [
          "The pipeline says when, with a key such as ",
          el("code", 'schedule: "0 3 * * *"'),
          ".",
        ])
      : heading("Submit a pipeline", "It runs on the server, so you can close this page."),
    el(
      "section.card.padded",
      form(
        { fields: [pipeline.text, params], action: isScheduled ? "Add the schedule" : "Run", submit },
        pipeline.elements,
        params.element,
        section("Workspace", workspace.element),
      ),
    ),
  );
}
