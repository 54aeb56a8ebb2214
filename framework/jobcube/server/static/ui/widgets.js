// Small pieces that several pages share.

import { el } from "./dom.js";
import { asText, dateTime, relative, shorten } from "./format.js";

export function heading(title, about, ...actions) {
  document.title = `${title} · jobcube`;
  return el(
    "header.page-head",
    el("div", el("h1", title), about && el("p.muted", about)),
    el("div.actions", actions),
  );
}

export const card = (title, ...content) => el("section.card", el("header", el("h2", title)), content);

export const button = (label, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, label);

/** One of a row's buttons. Its `subject` tells a screen reader which row. */
export const quietButton = (label, subject, onclick, kind = "") =>
  button(label, onclick, { class: `quiet ${kind}`, "aria-label": `${label} ${subject}` });

export const empty = (...content) => el("p.empty", content);

export const notice = (tone, ...content) => el(`div.notice.${tone}`, content);

export const moment = (time) => el("time", { title: dateTime(time) }, relative(time));

/** `columns` is `[title, (row) => content, class]`. A row keeps its elements while its `key` stays. */
export function table(columns, rows, key) {
  const shown = columns.filter(Boolean);
  const cells = (row) => shown.map(([, cell, kind]) => el("td", { class: kind }, cell(row)));
  return el(
    "div.scroll",
    el(
      "table",
      el(
        "thead",
        el(
          "tr",
          shown.map(([title, , kind]) => el("th", { scope: "col", class: kind }, title)),
        ),
      ),
      el(
        "tbody",
        rows.map((row) => el("tr", { "data-key": key?.(row) }, cells(row))),
      ),
    ),
  );
}

/** `[name, content]` pairs. Those with no content are left out. */
export const facts = (pairs) =>
  el(
    "dl.facts",
    pairs.map(([name, content]) => content && el("div", el("dt", name), el("dd", content))),
  );

export const valueTable = (values) =>
  table(
    [
      ["Name", ([name]) => name, "mono"],
      ["Value", ([, value]) => shorten(asText(value), 20000), "mono wide wrap"],
    ],
    Object.entries(values),
  );

/** A message that outlives the control that caused it. */
export function announce(message) {
  const note = el(
    "div.toast",
    message,
    button("Dismiss", () => note.remove()),
  );
  document.getElementById("messages").replaceChildren(note);
}

/** A click handler for a request, whose failure is shown. */
export const attempt = (action) => () => action().catch((error) => announce(error.message));
