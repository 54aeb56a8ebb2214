// The instances of a fan-out, or the steps of a folded box, side by side with their outputs.

import { el, patch } from "../ui/dom.js";
import { asText, elapsed, number, shorten } from "../ui/format.js";
import { STATES, stateBadge, stateName, tally } from "../ui/states.js";
import { button, table } from "../ui/widgets.js";
import { timeIn } from "./phases.js";

const PAGE = 50;
const MOST_CELLS = 2000;
const MOST_OUTPUTS = 8;

function compare(one, other) {
  if (typeof one === "number" && typeof other === "number") return one - other;
  return asText(one).localeCompare(asText(other), "en", { numeric: true });
}

const brief = (value) =>
  shorten(asText(typeof value === "number" && value % 1 ? +value.toPrecision(5) : value), 60);

export function groupPanel({ choose, enlarger }) {
  const [head, summary, rows] = [el("header"), el("div.summary.stack"), el("div.pane")];
  summary.onclick = ({ target }) => target.dataset.step && choose(target.dataset.step);
  let box;
  let order = { title: "State", sign: 1 };
  let shown = PAGE;

  /** `[title, value to sort by, content]`. */
  function columns() {
    const outputs = [...new Set(box.members.flatMap((step) => Object.keys(step.outputs)))].slice(
      0,
      MOST_OUTPUTS,
    );
    const has = (key) => box.members.some((step) => step[key] != null);
    return [
      ["Step", (step) => step.name, (step) => button(step.name, () => choose(step.name), { class: "link" })],
      ["State", (step) => STATES.indexOf(step.state), (step) => stateBadge(step.state)],
      has("item") && ["Item", (step) => step.item, (step) => brief(step.item)],
      ...outputs.map((name) => [name, (step) => step.outputs[name], (step) => brief(step.outputs[name])]),
      [
        "Time",
        (step) => timeIn(step.phases, "running"),
        (step) => elapsed(step.started_at, step.finished_at),
      ],
      has("reason") && ["Reason", (step) => step.reason, (step) => shorten(step.reason ?? "", 120)],
    ].filter(Boolean);
  }

  function sorter(title) {
    const isActive = order.title === title;
    const arrow = isActive ? (order.sign > 0 ? " ↑" : " ↓") : "";
    const sort = () => {
      order = { title, sign: isActive ? -order.sign : 1 };
      drawRows();
    };
    return button(title + arrow, sort, { class: "link", "aria-label": `Sort by ${title}` });
  }

  function drawRows() {
    const all = columns();
    const [, key] = all.find(([title]) => title === order.title) ?? all[0];
    // Steps that lack the value go last in either direction.
    const { true: lacking = [], false: having = [] } = Object.groupBy(
      box.members,
      (step) => key(step) == null,
    );
    const steps = [...having.sort((one, other) => order.sign * compare(key(one), key(other))), ...lacking];
    const showMore = () => {
      shown *= 4;
      drawRows();
    };
    patch(
      rows,
      table(
        all.map(([title, , cell]) => [sorter(title), cell]),
        steps.slice(0, shown),
        (step) => step.name,
      ),
      steps.length > shown &&
        el(
          "div.actions.pager",
          el("span.muted", `${shown} of ${number(steps.length)}`),
          button("Show more", showMore),
        ),
    );
  }

  function update(model, choice) {
    box = choice.box;
    patch(head, el("h2", box.title), el("span.muted", box.size), el("span.push", enlarger()));
    const cell = ({ name, state }) =>
      el("span", { "data-state": state, "data-step": name, title: `${name}: ${stateName(state)}` });
    patch(
      summary,
      el(
        "div.actions",
        tally(box.members).map(([state, amount]) => stateBadge(state, `${number(amount)} `)),
      ),
      box.members.length > PAGE / 2 &&
        el("div.mosaic", { "aria-hidden": true }, box.members.slice(0, MOST_CELLS).map(cell)),
    );
    drawRows();
  }

  return { parts: [head, summary, rows], update };
}
