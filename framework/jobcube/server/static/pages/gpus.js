// What is free, who holds what, and who is next.

import * as api from "../api.js";
import { room } from "../forms/resources.js";
import { el, patch } from "../ui/dom.js";
import { bytes, count, number, span } from "../ui/format.js";
import { keepFresh } from "../ui/live.js";
import { address } from "../ui/routes.js";
import { button, card, empty, facts, heading, table } from "../ui/widgets.js";
import { editType, typeControls } from "./gpu-types.js";

const MOST_ROWS = 100;
const RUNNER_NOTES = { gone: "no runner; frees once its work has ended", none: "held until it is deleted" };

const outOf = (used, limit) => (limit == null ? number(used) : `${number(used)} of ${number(limit)}`);

function typeTile(type, controls) {
  const { free, limit, unit } = room(type) ?? {};
  const figure = unit
    ? [el("span.figure", number(free)), ` of ${count(limit, unit)} free`]
    : [el("span.figure", number(type.gpus)), " in use, with no limit"];
  return el(
    "section.card.tile",
    { "data-key": type.name, "aria-label": type.name },
    el(
      "div.actions",
      el("h2", type.name),
      type.aliases.map((alias) => el("span.chip", alias)),
      !type.enabled && el("span.chip.off.push", "disabled"),
    ),
    el("p", { class: !type.enabled && "muted" }, figure),
    el("span.meter", el("span", { style: `width: ${unit ? 100 - (100 * free) / (limit || 1) : 0}%` })),
    facts([
      ["Memory", type.memory && bytes(type.memory)],
      ["Running", number(type.steps)],
      ["Waiting", number(type.waiting)],
    ]),
    controls,
  );
}

const STEP_COLUMNS = [
  ["User", ({ ticket }) => ticket.user],
  ["Run", ({ ticket }) => ticket.run, "mono"],
  [
    "Step",
    ({ ticket: { run, step } }) =>
      run ? el("a", { href: address(["runs", run], { step }) }, step) : el("span.muted", "private"),
  ],
];

function listing(title, columns, rows, whenEmpty) {
  const more = rows.length - MOST_ROWS;
  return card(
    title,
    rows.length ? table(columns, rows.slice(0, MOST_ROWS), (row) => row.ticket?.id) : empty(whenEmpty),
    more > 0 && empty(`and ${number(more)} more`),
  );
}

function queueCards({ holders, waiting, loads }) {
  const held = [
    ...STEP_COLUMNS,
    ["Type", ({ grant }) => grant.gpu_type],
    ["GPUs", ({ grant }) => number(grant.gpus), "right"],
    ["Queue", ({ grant }) => grant.queue],
    ["Held for", (holder) => span(Math.round(holder.seconds) || 1), "right"],
    [el("span.unseen", "Note"), (holder) => RUNNER_NOTES[holder.runner], "wide muted"],
  ];
  const places = ({ positions }) =>
    Object.entries(positions).map(([queue, place]) => `#${place} in ${queue}`);
  const next = [
    ...STEP_COLUMNS,
    ["Position", (waiter) => places(waiter).join(", ")],
    ["Priority", ({ ticket }) => ticket.priority ?? 0, "right"],
    ["Waited", (waiter) => span(Math.round(waiter.seconds) || 1), "right"],
    ["Reason", (waiter) => waiter.reason, "wide wrap"],
  ];
  const limits = [
    ["Name", (load) => [el("span.muted", `${load.scope} `), load.name]],
    ["Steps", (load) => outOf(load.steps, load.max_concurrent), "right"],
    ["GPUs", (load) => outOf(load.gpus, load.max_gpus), "right"],
    ["Waiting", (load) => number(load.waiting), "wide"],
  ];
  const shared = loads.filter((load) => load.scope !== "type");
  return [
    listing("Holding", held, holders, "No step holds a slot."),
    listing("Next in line", next, waiting, "No step is waiting."),
    shared.length > 0 && listing("Queues and users", limits, shared),
  ];
}

export async function gpusPage({ session, signal }) {
  const body = el("div.stack");
  const update = () => refresh();
  let types, queues;
  const refresh = await keepFresh(signal, async () => {
    [types, queues] = await Promise.all([api.gpus(signal), api.queues(signal)]);
    const tiles = types.map((type) => typeTile(type, session.admin && typeControls(type, update)));
    const none = el("div.card", empty("No GPU types are set, so steps choose among all cards."));
    patch(body, types.length ? el("div.tiles", tiles) : none, queueCards(queues));
    return 2000;
  });
  const add =
    session.admin && button("Add a GPU type", () => editType(update, undefined, types), { class: "primary" });
  return el("div.stack", heading("GPUs and queues", null, add), body);
}
