// The list of runs, newest first.

import * as api from "../api.js";
import { input, select } from "../forms/form.js";
import { el, patch } from "../ui/dom.js";
import { elapsed } from "../ui/format.js";
import { keepFresh } from "../ui/live.js";
import { address, remember } from "../ui/routes.js";
import { stateBadge } from "../ui/states.js";
import { button, empty, heading, moment, table } from "../ui/widgets.js";

const STATES = [
  ["", "Any state"],
  ...["running", "succeeded", "failed", "cancelled"].map((state) => [state, state]),
];

function runsTable(runs, session) {
  return table(
    [
      ["Pipeline", (run) => el("a", { href: address(["runs", run.id]) }, run.pipeline)],
      ["State", (run) => stateBadge(run.state)],
      ["Run", (run) => run.id, "mono"],
      session.admin && ["User", (run) => run.user],
      ["Started", (run) => moment(run.created_at)],
      ["Time", (run) => elapsed(run.created_at, run.finished_at), "right"],
      ["Reason", (run) => el("span.muted", { title: run.reason }, run.reason), "wide clip"],
    ],
    runs,
    (run) => run.id,
  );
}

const nothingYet = () =>
  empty(
    "No runs yet. Submit a ",
    el("a", { href: "#/submit" }, "pipeline"),
    ", a ",
    el("a", { href: "#/notebook" }, "notebook"),
    " or a ",
    el("a", { href: "#/templates" }, "template"),
    ".",
  );

export async function runsPage({ query, session, signal }) {
  const search = (label, value, list) =>
    input({ type: "search", "aria-label": label, placeholder: label, value, list });
  // A filter takes a whole name, so the names seen so far are offered.
  const [seen, suggestions] = [new Set(), el("datalist", { id: "pipelines" })];
  const controls = {
    pipeline: search("Pipeline name", query.pipeline, suggestions.id),
    ...(session.admin && { user: search("User", query.user) }),
    state: select(STATES, query.state, { "aria-label": "State" }),
  };
  const filters = () =>
    Object.fromEntries(Object.entries(controls).map(([key, { value }]) => [key, value.trim()]));
  const list = el("div");
  let cursors = []; // Of the pages turned so far.

  const refresh = await keepFresh(signal, async () => {
    const turned = cursors;
    const { runs, next } = await api.runs({ ...filters(), before: turned.at(-1) }, signal);
    for (const run of runs) seen.add(run.pipeline);
    patch(
      suggestions,
      [...seen].map((value) => el("option", { value })),
    );
    const isFiltered = turned.length || Object.values(filters()).some(Boolean);
    patch(
      list,
      runs.length ? runsTable(runs, session) : isFiltered ? empty("No run matches.") : nothingYet(),
      (next || turned.length > 0) &&
        el(
          "div.actions.pager",
          el("span.muted", `Page ${turned.length + 1}`),
          button("Newer", () => turnTo(turned.slice(0, -1)), { disabled: !turned.length }),
          button("Older", () => turnTo([...turned, next]), { disabled: !next }),
        ),
    );
    return 2000;
  });

  function turnTo(pages) {
    cursors = pages;
    remember(filters());
    refresh();
  }

  return el(
    "div.stack",
    heading("Runs", null, el("a.button.primary", { href: "#/submit" }, "Submit a pipeline")),
    el(
      "section.card",
      el("header", { role: "search", oninput: () => turnTo([]) }, Object.values(controls), suggestions),
      list,
    ),
  );
}
