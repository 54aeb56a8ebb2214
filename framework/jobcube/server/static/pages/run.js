// One run, live: its graph, its timeline and the chosen step.

import * as api from "../api.js";
import { runControls } from "../run/controls.js";
import { graphView } from "../run/graph.js";
import { groupPanel } from "../run/group.js";
import { buildModel, findChoice } from "../run/model.js";
import { stepPanel } from "../run/step.js";
import { timelineView } from "../run/timeline.js";
import { el, fill, patch } from "../ui/dom.js";
import { asText, elapsed, shorten } from "../ui/format.js";
import { keepFresh, scopes } from "../ui/live.js";
import { remember } from "../ui/routes.js";
import { isFinished, stateBadge, tally, tallyText } from "../ui/states.js";
import { button, facts, moment, notice } from "../ui/widgets.js";

function overview({ run, steps }) {
  const params = Object.entries(run.params).map(([name, value]) => `${name}=${asText(value)}`);
  return el(
    "div",
    el(
      "div.run-title",
      el("h1", run.pipeline),
      el("span", { role: "status" }, stateBadge(run.state)),
      el("code.muted", run.id),
    ),
    facts([
      ["User", run.user],
      ["Backend", run.backend],
      ["Started", moment(run.created_at)],
      ["Time", elapsed(run.created_at, run.finished_at)],
      ["Steps", tallyText(tally(steps))],
      [
        "Params",
        params.length > 0 && el("code", { title: params.join("\n") }, shorten(params.join(" "), 160)),
      ],
    ]),
  );
}

export async function runPage({ name, query, signal }) {
  const [head, reason] = [el("header.page-head"), el("div")];
  const panel = el("section.card.panel", { "aria-label": "Details", tabindex: -1 });
  const graph = graphView(choose);
  const timeline = timelineView(choose, signal);
  const page = el("div.stack.run", head, reason, graph.element, el("div.split", timeline.element, panel));
  const nextPanel = scopes(signal);
  const preferences = {}; // Such as the open tab. They carry over from step to step.
  let chosen = query.step; // Until the user chooses, the panel follows the run.
  let model, attempts, shown, refresh;

  function choose(id) {
    chosen = id;
    remember({ step: id });
    draw();
  }

  function enlarger() {
    const toggle = () => {
      page.classList.toggle("enlarged");
      draw();
    };
    return button(page.matches(".enlarged") ? "Shrink" : "Enlarge", toggle, { class: "quiet" });
  }

  function drawPanel(choice) {
    if (shown?.id !== choice.id || shown.isStep !== Boolean(choice.step)) {
      const hadFocus = panel.contains(document.activeElement);
      const context = { run: model.run.id, signal: nextPanel(), preferences, choose, enlarger };
      shown = {
        id: choice.id,
        isStep: Boolean(choice.step),
        ...(choice.step ? stepPanel : groupPanel)(context),
      };
      fill(panel, shown.parts);
      if (hadFocus) panel.focus();
    }
    shown.update(model, choice);
  }

  function draw() {
    const { run } = model;
    const choice = findChoice(model, chosen, shown?.id);
    document.title = `${run.pipeline} ${run.state} · jobcube`;
    patch(
      head,
      overview(model),
      el(
        "div.actions",
        runControls(model, choice, () => refresh()),
      ),
    );
    const isSingle = model.steps.length === 1;
    const repeatsStep = isSingle && isFinished(run.state) && model.steps[0].reason;
    patch(
      reason,
      run.reason &&
        !repeatsStep &&
        notice(run.state === "failed" ? "bad" : "warning", shorten(run.reason, 400)),
    );
    page.classList.toggle("single", isSingle);
    graph.update(model, choice);
    timeline.update(model, choice);
    drawPanel(choice);
  }

  // Whoever reads or works in the panel does not want it to move on.
  for (const type of ["pointerdown", "keydown", "wheel"]) {
    panel.addEventListener(type, () => (chosen ??= shown.id), { passive: true });
  }

  refresh = await keepFresh(signal, async () => {
    const began = performance.now();
    const run = await api.run(model?.run.id ?? name, signal);
    if (run.last_event !== model?.run.last_event) attempts = await api.attempts(run.id, signal);
    model = buildModel(run, attempts, model);
    draw();
    // A finished run can be resumed elsewhere. A huge one must leave the server and the page time to breathe.
    return Math.max(isFinished(run.state) ? 5000 : 500, 5 * (performance.now() - began));
  });
  return page;
}
