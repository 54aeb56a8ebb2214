// The buttons that cancel and resume a run.

import * as api from "../api.js";
import { checkbox, dialog, pairsField } from "../forms/form.js";
import { el } from "../ui/dom.js";
import { asText } from "../ui/format.js";
import { isFinished } from "../ui/states.js";
import { attempt, button } from "../ui/widgets.js";

function askToCancel(run, refresh) {
  const force = checkbox("Stop the finally steps too");
  const submit = () => api.cancel(run.id, force.value()).then(refresh);
  dialog(
    `Cancel ${run.pipeline}?`,
    { action: "Cancel the run", danger: true, submit },
    el(
      "p",
      "Its steps are stopped. Those that have succeeded keep their results, and the run can be resumed.",
    ),
    run.final_steps.length > 0 && force.element,
  );
}

function askToResume(run, step, refresh) {
  const values = Object.fromEntries(Object.entries(run.params).map(([name, value]) => [name, asText(value)]));
  const editable = Object.entries(values).filter(([, text]) => text === text.trim() && !text.includes("\n"));
  const params = pairsField("Params", {
    values: Object.fromEntries(editable),
    help: "A step whose inputs change runs again, and so do its dependants.",
    claims: /^param/,
  });
  const again =
    step && checkbox(`Run ${step} again`, "Whether it succeeded or not, and with its dependants.");
  const submit = () => {
    const changed = Object.entries(params.value()).filter(([name, text]) => text !== values[name]);
    return api.resume(run.id, Object.fromEntries(changed), again?.value() ? step : null).then(refresh);
  };
  dialog(
    `Resume ${run.pipeline}`,
    { action: "Resume", fields: [params], submit },
    el("p", "What did not succeed runs again, in the same workspace."),
    editable.length > 0 && params.element,
    again?.element,
  );
}

export function runControls({ run }, { id, box, step }, refresh) {
  const canResume = isFinished(run.state) || !run.has_runner;
  const resume = attempt(() => api.resume(run.id, {}).then(refresh));
  const named = step || box.kind === "step" ? id : undefined;
  const control = (label, onclick, kind) => button(label, onclick, { class: kind, "data-key": label });
  return [
    canResume && control("Resume with changes…", () => askToResume(run, named, refresh)),
    canResume && run.state !== "succeeded" && control("Resume", resume, "primary"),
    !isFinished(run.state) && control("Cancel…", () => askToCancel(run, refresh), "danger"),
  ];
}
