// One row for each step, with its queued, pending and running time. Only the rows in view exist.

import { input, select } from "../forms/form.js";
import { el, moveBy, patch } from "../ui/dom.js";
import { count, elapsed, span } from "../ui/format.js";
import { STATES, stateIcon, stateName } from "../ui/states.js";
import { PHASES, timeAxis, timeIn } from "./phases.js";

const ROW_HEIGHT = 26;
const TICK_WIDTH = 60;

const mark = (phase, state, attributes) =>
  el("span.phase", { "data-phase": phase, "data-state": state, ...attributes });

export function timelineView(choose, signal) {
  const search = input({
    type: "search",
    "aria-label": "Find a step",
    placeholder: "Find a step",
    oninput: refilter,
  });
  const states = [["", "Any state"], ...STATES.map((state) => [state, stateName(state)])];
  const wanted = select(states, "", { "aria-label": "State of steps", onchange: refilter });
  const [ticks, sheet, legend] = [el("div.track"), el("div", { role: "none" }), el("div.legend")];
  const list = el(
    "div.rows",
    { role: "listbox", "aria-label": "Steps", tabindex: 0, onscroll: drawRows, onkeydown },
    sheet,
  );
  const element = el(
    "section.card.timeline",
    el("header", el("h2", "Timeline"), el("div.actions.push", search, wanted)),
    el("div.axis", { "aria-hidden": true }, el("span"), ticks),
    list,
    legend,
  );
  let model, chosen, axis, mustReveal;
  let steps = [];

  function row(step, index) {
    const bars = step.phases.map(({ phase, state, from, to }) => {
      const [left, right] = [axis.percent(from), axis.percent(to)];
      return mark(phase, state, {
        title: `${phase} for ${span(to - from)}`,
        style: `left: ${left}%; width: ${right - left}%`,
      });
    });
    const cuts = axis.cuts.map((cut) => el("span.cut", { style: `left: ${cut.at}%` }));
    return el(
      "div.row",
      {
        id: `row-${index}`,
        role: "option",
        "aria-label": `${step.name}: ${stateName(step.state)}`,
        "aria-selected": step.name === chosen,
        "aria-posinset": index + 1,
        "aria-setsize": steps.length,
        style: `top: ${index * ROW_HEIGHT}px; height: ${ROW_HEIGHT}px`,
        onclick: () => choose(step.name),
      },
      el("span.name", { title: step.name }, stateIcon(step.state), el("span.clip", step.name)),
      el("span.track", bars.length ? [cuts, bars] : el("span.clip.muted", step.reason)),
      el("span.right", elapsed(step.started_at, step.finished_at)),
    );
  }

  function drawRows() {
    const first = Math.max(0, Math.floor(list.scrollTop / ROW_HEIGHT) - 5);
    const inView = steps.slice(first, first + Math.ceil(list.clientHeight / ROW_HEIGHT) + 10);
    patch(
      sheet,
      inView.map((step, index) => row(step, first + index)),
    );
    list.setAttribute("aria-activedescendant", sheet.querySelector("[aria-selected=true]")?.id ?? "");
  }

  function draw() {
    const text = search.value.trim().toLowerCase();
    steps = model.steps.filter(
      (step) => step.name.toLowerCase().includes(text) && [step.state, ""].includes(wanted.value),
    );
    sheet.style.height = `${steps.length * ROW_HEIGHT}px`;
    const phases = steps.flatMap((step) => step.phases);
    axis = timeAxis(phases);
    const labels = phases.length ? axis.ticks(Math.max(2, ticks.clientWidth / TICK_WIDTH)) : [];
    patch(
      ticks,
      labels.map(({ time, at }) => el("span", { style: `left: ${at}%` }, time ? span(time) : "0")),
    );
    const idle = axis.cuts.reduce((sum, cut) => sum + cut.length, 0);
    patch(
      legend,
      PHASES.map((phase) => el("span", mark(phase, phase), `${phase} ${span(timeIn(phases, phase))}`)),
      idle > 0 && el("span", `┆ ${span(idle)} idle, not drawn`),
      el("span.push", count(steps.length, "step")),
    );
    drawRows();
  }

  function refilter() {
    list.scrollTop = 0;
    draw();
  }

  const chosenIndex = () => steps.findIndex((step) => step.name === chosen);

  function onkeydown(event) {
    const next = steps[moveBy(event.key, chosenIndex(), steps.length)];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    choose(next.name);
  }

  function update(newModel, choice) {
    mustReveal ||= choice.id !== chosen;
    [model, chosen] = [newModel, choice.id];
    draw();
    reveal();
  }

  function reveal() {
    if (!mustReveal || !list.clientHeight) return; // It has no size until the page is shown.
    mustReveal = false;
    if (chosenIndex() < 0) return;
    const top = chosenIndex() * ROW_HEIGHT;
    list.scrollTop = Math.min(top, Math.max(list.scrollTop, top + ROW_HEIGHT - list.clientHeight));
    drawRows();
  }

  const sizes = new ResizeObserver(() => model && update(model, { id: chosen }));
  sizes.observe(list);
  signal.addEventListener("abort", () => sizes.disconnect());
  return { element, update };
}
