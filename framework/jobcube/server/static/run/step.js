// One step: why it is as it is, and its logs, attempts, outputs, files and notebook.

import { chooseByArrows, el, fill, patch } from "../ui/dom.js";
import { asText, bytes, elapsed, shorten, span } from "../ui/format.js";
import { scopes } from "../ui/live.js";
import { stateBadge } from "../ui/states.js";
import { button, empty, facts, notice, table, valueTable } from "../ui/widgets.js";
import { filesPane, notebookPane } from "./files.js";
import { logPane } from "./log.js";
import { PHASES, attemptPhases, attemptState, timeIn } from "./phases.js";

const NEEDS_SHOWN = 8;

function attemptsTable(step) {
  const { tries } = step;
  if (!tries.length) return empty("It has made no attempt.");
  const time = (phase) => [
    phase[0].toUpperCase() + phase.slice(1),
    (attempt) => span(timeIn(attemptPhases(step, tries.indexOf(attempt)), phase)),
    "right",
  ];
  return table(
    [
      ["#", (attempt) => attempt.number],
      ["State", (attempt) => stateBadge(attemptState(attempt))],
      ...PHASES.map(time),
      tries.some(({ usage }) => usage?.peak_memory) && [
        "Peak memory",
        ({ usage }) => usage?.peak_memory && bytes(usage.peak_memory),
        "right",
      ],
      ["Reason", (attempt) => attempt.reason, "wide wrap"],
    ],
    tries.toReversed(),
  );
}

const outputsTable = ({ outputs }) =>
  Object.keys(outputs).length ? valueTable(outputs) : empty("It has no outputs.");

// A pane is `(element, context) => (step) => void`: it sets itself up, and gives its update.
const drawnBy = (draw) => (element) => (step) => patch(element, draw(step));
const TABS = {
  Logs: { pane: logPane },
  Attempts: { pane: drawnBy(attemptsTable), amount: (step) => step.tries.length },
  Outputs: { pane: drawnBy(outputsTable), amount: (step) => Object.keys(step.outputs).length },
  Files: { pane: filesPane },
  Notebook: { pane: notebookPane, applies: (step) => step.mayHaveNotebook },
};

function summaryOf(step, needs, choose) {
  const link = (name) => button(name, () => choose(name), { class: "link" });
  const more = needs.length > NEEDS_SHOWN && `and ${needs.length - NEEDS_SHOWN} more`;
  const known = [
    ["Item", step.item != null && el("code", shorten(asText(step.item), 300))],
    ["GPU", step.gpu_type],
    ["Queue", step.queue],
    [
      "Needs",
      needs.length > 0 && [
        needs.slice(0, NEEDS_SHOWN).map((name, index) => [index > 0 && ", ", link(name)]),
        more && ` ${more}`,
      ],
    ],
  ];
  return [
    step.reason && notice(step.state === "failed" ? "bad" : "plain", step.reason),
    known.some(([, content]) => content) && facts(known),
    step.notes.map((note) => el("p.muted", note)),
  ];
}

export function stepPanel({ run, signal, preferences, choose, enlarger }) {
  const [head, summary] = [el("header"), el("div.summary.stack")];
  const tabs = chooseByArrows(el("div.tabs", { role: "tablist", "aria-label": "About the step" }));
  const holder = el("div.pane", { role: "tabpanel", id: "step-pane" });
  const nextPane = scopes(signal);
  let step, open, updatePane;

  function drawTabs() {
    const names = Object.keys(TABS).filter((name) => TABS[name].applies?.(step) ?? true);
    const wanted = names.includes(preferences.tab) ? preferences.tab : names[0];
    const tab = (name) => {
      const show = () => {
        preferences.tab = name;
        drawTabs();
      };
      const amount = TABS[name].amount?.(step);
      const state = { "aria-selected": name === wanted, tabindex: name === wanted ? 0 : -1 };
      return button([name, amount > 0 && el("span.chip", amount)], show, {
        role: "tab",
        "aria-controls": holder.id,
        ...state,
      });
    };
    patch(tabs, names.map(tab));
    if (wanted !== open) {
      const pane = el("div.pane"); // A new one, so that a late answer lands in the pane that asked for it.
      holder.ariaLabel = open = wanted;
      fill(holder, pane);
      updatePane = TABS[open].pane(pane, { run, signal: nextPane(), preferences });
    }
    updatePane(step);
  }

  function update(model, choice) {
    step = choice.step;
    const { box } = choice;
    patch(
      head,
      el("h2", step.name),
      stateBadge(step.state),
      el("span.muted", elapsed(step.started_at, step.finished_at)),
      el(
        "span.push",
        box.isGroup && button(`All ${box.size}`, () => choose(box.id), { class: "quiet" }),
        enlarger(),
      ),
    );
    patch(summary, summaryOf(step, model.run.needs[step.parent] ?? [], choose));
    drawTabs();
  }

  return { parts: [head, summary, tabs, holder], update };
}
