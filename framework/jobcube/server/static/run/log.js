// The log of one replica of one attempt, followed as it grows.

import * as api from "../api.js";
import { select } from "../forms/form.js";
import { el, fill } from "../ui/dom.js";
import { keepFresh, scopes } from "../ui/live.js";
import { empty } from "../ui/widgets.js";
import { KEPT_SIZE, screen } from "./screen.js";

const FOLLOW_MS = 500;

/** Shows only the end. When the step writes faster than that, it jumps ahead instead of falling behind. */
function follow(run, source, view, hasEnded, signal) {
  let decoder = new TextDecoder();
  let next = 0;
  let isBehind = true;
  return keepFresh(signal, async () => {
    const isLast = hasEnded(); // Asked before the read, so that the last read comes after the last write.
    const { start, data } = await api.log(
      run,
      { ...source, offset: isBehind ? -KEPT_SIZE : next, limit: KEPT_SIZE },
      signal,
    );
    if (start > next) {
      view.restart();
      decoder = new TextDecoder();
    }
    view.write(decoder.decode(data.subarray(Math.max(0, next - start)), { stream: true }));
    next = start + data.length;
    isBehind = !isBehind && data.length === KEPT_SIZE;
    const silence = isLast ? "It wrote nothing." : "Nothing yet.";
    view.hint(next ? null : silence);
    if (isBehind) return 0;
    return isLast ? undefined : FOLLOW_MS;
  });
}

export function logPane(element, { run, signal, preferences }) {
  const nextLog = scopes(signal);
  const wanted = {}; // What the user picked. Otherwise the latest attempt, and the replica that failed first.
  let step, shown;

  function picker(label, key, values, chosen) {
    const onchange = ({ target }) => {
      wanted[key] = target.value;
      update(step);
      element.querySelector(`[name=${key}]`)?.focus();
    };
    const options = values.map((value) => [value, value]);
    return (
      values.length > 1 &&
      el("label", label, select(options, chosen, { name: key, "aria-label": label, onchange }))
    );
  }

  function open(attempt, replica) {
    const source = { step: step.name, attempt: attempt.number, replica };
    const dropped = el("span.muted", { hidden: true }, "Only the end is shown.");
    const view = screen(() => (dropped.hidden = false));
    const wrap = (isOn) => view.element.classList.toggle("wrapped", (preferences.wrap = isOn));
    wrap(preferences.wrap ?? true);
    const download = `${step.name}-${attempt.number}-${replica}.log`;
    fill(
      element,
      el(
        "div.toolbar",
        picker(
          "Attempt",
          "attempt",
          step.tries.map((each) => each.number),
          attempt.number,
        ),
        picker("Replica", "replica", attempt.replicas, replica),
        el(
          "label",
          el("input", {
            type: "checkbox",
            checked: preferences.wrap,
            onchange: ({ target }) => wrap(target.checked),
          }),
          "Wrap",
        ),
        dropped,
        el("a.push", { href: api.logUrl(run, source), download }, "Download"),
      ),
      view.element,
    );
    const hasEnded = () => Boolean(step.tries.find((each) => each.number === attempt.number).ending);
    const scope = nextLog();
    follow(run, source, view, hasEnded, scope).catch((error) => {
      if (scope.aborted) return;
      view.hint(error.message);
      shown = undefined; // The next update tries again.
    });
  }

  function update(latest) {
    step = latest;
    const attempt = step.tries.find((each) => each.number === Number(wanted.attempt)) ?? step.tries.at(-1);
    if (!attempt) return fill(element, empty("It has not run, so it has no log."));
    const replica = attempt.replicas.includes(wanted.replica)
      ? wanted.replica
      : (attempt.replica ?? attempt.replicas[0]);
    const key = [attempt.number, replica, step.tries.length].join();
    if (key !== shown) open(attempt, replica);
    shown = key;
  }

  return update;
}
