// How a state looks. Each has its own shape as well as its own colour.

import { el, svg } from "./dom.js";
import { number } from "./format.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 1 0 0-12.5";
// In the order of what a viewer most needs to see.
const SHAPES = {
  failed: `${RING}M5.8 5.8l4.4 4.4m0-4.4l-4.4 4.4`,
  running: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25M8 7a1 1 0 1 0 0 2a1 1 0 1 0 0-2",
  pending: `${RING}M8 10.8V5.4M5.8 7.4L8 5.2l2.2 2.2`,
  queued: `${RING}M8 4.8V8l2.2 1.4`,
  cancelled: `${RING}M3.8 12.2l8.4-8.4`,
  upstream_failed: `${RING}M8 5v3.3M8 10.9v.1`,
  waiting: RING,
  succeeded: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  skipped: `${RING}M5.3 8h5.4`,
};
export const STATES = Object.keys(SHAPES);

export const isFinished = (state) => !["waiting", "queued", "pending", "running"].includes(state);

export const stateName = (state) => state.replace("_", " ");

export const stateIcon = (state) =>
  svg(
    "svg",
    { class: "icon", "data-state": state, viewBox: "0 0 16 16", "aria-hidden": true },
    svg("path", { d: SHAPES[state] }),
  );

export const stateBadge = (state, prefix = "") =>
  el("span.badge", { "data-state": state }, stateIcon(state), prefix + stateName(state));

/** `[state, how many]` for the states that occur among `steps`, the most pressing first. */
export function tally(steps) {
  const counts = new Map(STATES.map((state) => [state, 0]));
  for (const { state } of steps) counts.set(state, counts.get(state) + 1);
  return [...counts].filter(([, amount]) => amount);
}

export const tallyText = (counts) =>
  counts.map(([state, amount]) => `${number(amount)} ${stateName(state)}`).join(", ");

export const tallyBar = (counts) =>
  el(
    "span.tally",
    counts.map(([state, amount]) => el("span", { "data-state": state, style: `flex-grow: ${amount}` })),
  );
