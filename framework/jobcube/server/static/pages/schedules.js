// The pipelines that the server starts by the clock.

import * as api from "../api.js";
import { dialog } from "../forms/form.js";
import { el, patch } from "../ui/dom.js";
import { keepFresh } from "../ui/live.js";
import { address } from "../ui/routes.js";
import { attempt, empty, heading, moment, quietButton, table } from "../ui/widgets.js";

function controls(schedule, refresh) {
  const { name, paused } = schedule;
  const toggle = () => api.changeSchedule(schedule, paused ? "resume" : "pause").then(refresh);
  const remove = () =>
    dialog(
      `Remove ${name}?`,
      { action: "Remove", danger: true, submit: () => api.removeSchedule(schedule).then(refresh) },
      el("p", "It starts no more runs. Those that it has started stay."),
    );
  return el(
    "div.controls",
    quietButton(paused ? "Resume" : "Pause", name, attempt(toggle)),
    quietButton("Remove", name, remove, "danger"),
  );
}

const rules = ({ overlap, catch_up, depends_on_past }) =>
  [`overlap: ${overlap}`, catch_up && "catches up", depends_on_past && "depends on past"]
    .filter(Boolean)
    .join(", ");

export async function schedulesPage({ session, signal }) {
  const list = el("section.card");
  const columns = [
    ["Name", ({ name }) => el("strong", name)],
    session.admin && ["User", ({ user }) => user],
    ["When", ({ cron, timezone }) => [el("code", cron), el("span.muted", ` ${timezone}`)]],
    [
      "Next",
      ({ paused, next_tick }) => (paused ? el("span.chip.off", "paused") : next_tick && moment(next_tick)),
    ],
    [
      "Last run",
      ({ last_run }) => last_run && el("a", { href: address(["runs", last_run]) }, last_run),
      "mono",
    ],
    ["Rules", rules, "muted"],
    ["Note", ({ note }) => note, "wide wrap"],
    [el("span.unseen", "Actions"), (schedule) => controls(schedule, () => refresh())],
  ];
  const refresh = await keepFresh(signal, async () => {
    const schedules = await api.schedules(signal);
    patch(
      list,
      schedules.length
        ? table(columns, schedules, ({ user, name }) => `${user}/${name}`)
        : empty("No schedules yet."),
    );
    return 3000;
  });
  const add = el("a.button.primary", { href: address(["submit"], { schedule: 1 }) }, "Add a schedule");
  return el("div.stack", heading("Schedules", null, add), list);
}
