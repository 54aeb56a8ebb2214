// Where a step's time went, and the axis on which a run's time is drawn.

import { now, seconds } from "../ui/format.js";

export const PHASES = ["queued", "pending", "running"];
const SHORTEST_CUT = 5; // Seconds.

export function attemptState({ ending, started_at }) {
  if (!ending) return started_at ? "running" : "pending";
  return { succeeded: "succeeded", stopped: "cancelled", never_started: "cancelled" }[ending] ?? "failed";
}

/** An attempt's own record leaves out the wait for `parallelism` and the pause before a retry. */
function waitingSince(step, previous) {
  return Math.max(seconds(step.queued_at) ?? Infinity, seconds(previous?.finished_at) ?? 0);
}

/** `{phase, state, from, to}` for each phase that one of a step's attempts reached. */
export function attemptPhases(step, index) {
  const attempt = step.tries[index];
  const queued = Math.min(seconds(attempt.queued_at), waitingSince(step, step.tries[index - 1]));
  const starts = [queued, attempt.admitted_at, attempt.started_at].filter(Boolean).map(seconds);
  return starts.map((from, place) => ({
    phase: PHASES[place],
    state: PHASES[place] === "running" ? attemptState(attempt) : PHASES[place],
    from,
    to: Math.max(from, starts[place + 1] ?? seconds(attempt.finished_at) ?? now()),
  }));
}

export function stepPhases(step) {
  const phases = step.tries.flatMap((_, index) => attemptPhases(step, index));
  const [from, to] = [waitingSince(step, step.tries.at(-1)), seconds(step.finished_at) ?? now()];
  // A wait that has led to no attempt, or to none yet.
  if (["queued", "cancelled"].includes(step.state) && from < to)
    phases.push({ phase: "queued", state: "queued", from, to });
  return phases;
}

export const timeIn = (phases, name) =>
  phases.reduce((sum, { phase, from, to }) => sum + (phase === name ? to - from : 0), 0);

function ticksUpTo(length, most) {
  const small = [0.001, 0.01, 0.1, 1].flatMap((unit) => [unit, 2 * unit, 5 * unit]);
  const sizes = [...small, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];
  const size = sizes.find((each) => length / each <= most) ?? 86400 * Math.ceil(length / most / 86400);
  return Array.from({ length: Math.floor((0.93 * length) / size) + 1 }, (_, index) => index * size);
}

/** Stretches in which nothing happened, such as the night before a resume, are cut out. */
export function timeAxis(phases) {
  const ordered = phases.toSorted((one, other) => one.from - other.from);
  const start = ordered[0]?.from ?? 0;
  const gaps = [];
  let end = start;
  for (const { from, to } of ordered) {
    if (from - end > SHORTEST_CUT) gaps.push({ from: end, length: from - end });
    end = Math.max(end, to);
  }
  const offset = (time) =>
    gaps.reduce((left, gap) => left - (time > gap.from ? gap.length : 0), time - start);
  const length = Math.max(offset(end), 0.001);
  const percent = (time) => (100 * offset(time)) / length;
  return {
    percent,
    cuts: gaps.map((gap) => ({ at: percent(gap.from), length: gap.length })),
    ticks: (most) => ticksUpTo(length, most).map((time) => ({ time, at: (100 * time) / length })),
  };
}
