// Labelled fields, and forms that put each error beside its field.

import { el, fill, uniqueId } from "../ui/dom.js";
import { button } from "../ui/widgets.js";

/**
 * `read` turns the control into a value, and throws to refuse it.
 * `claims` matches the server's messages about this field. Its first group is cut from them.
 */
export function field(
  label,
  control,
  { help, required, code, claims, read = () => control.value.trim() } = {},
) {
  const id = (control.id = uniqueId());
  const error = el("p.error", { id: `${id}-error` });
  const isGroup = control.role === "group";
  control.setAttribute("aria-describedby", `${id}-error ${id}-help`);
  if (isGroup) control.setAttribute("aria-labelledby", `${id}-label`);
  else if (required) control.setAttribute("aria-required", true);
  const element = el(
    "div.field",
    el(
      "div.label",
      el(isGroup ? "span" : "label", { id: `${id}-label`, for: !isGroup && id }, label),
      code && el("code", code),
      required && el("span.required", { "aria-hidden": true }, "required"),
    ),
    control,
    error,
    el("p.help", { id: `${id}-help` }, help),
  );
  element.classList.toggle("check", control.type === "checkbox");
  element.classList.toggle("full", control.matches("textarea"));
  const complain = (message) => {
    error.textContent = message;
    if (message) control.setAttribute("aria-invalid", true);
    else control.removeAttribute("aria-invalid");
  };
  element.addEventListener("input", () => complain(""));
  const value = () => {
    const given = read();
    if (required && (given === "" || given === null)) throw new Error("This is required.");
    return given;
  };
  return { element, control, claims, complain, value };
}

export const input = (attributes = {}) =>
  el("input", {
    type: "text",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });

export const textarea = (attributes = {}, text = "") =>
  el("textarea.mono", { rows: 3, spellcheck: "false", autocapitalize: "off", ...attributes }, text);

/** `options` is `[value, label]` pairs. */
export const select = (options, chosen, attributes = {}) =>
  el(
    "select",
    attributes,
    options.map(([value, label]) => el("option", { value, selected: value === chosen }, label)),
  );

export const grid = (fields) =>
  el(
    "div.fields",
    fields.map((each) => each.element),
  );

export const section = (title, ...content) => el("fieldset", el("legend", title), content);

export function checkbox(label, help, checked) {
  const box = el("input", { type: "checkbox", checked });
  return field(label, box, { help, read: () => box.checked });
}

/** A field of `NAME=VALUE` lines, whose value is an object. */
export function pairsField(label, { placeholder, values = {}, ...options }) {
  const lines = Object.entries(values).map((pair) => pair.join("="));
  const control = textarea({ placeholder, rows: Math.min(8, Math.max(2, lines.length)) }, lines.join("\n"));
  const pair = (line) => {
    const [, name, value] = line.match(/^\s*([^=\s]+)\s*=(.*)$/) ?? [];
    if (!name) throw new Error(`"${line}" is not NAME=VALUE.`);
    return [name, value.trim()];
  };
  const read = () =>
    Object.fromEntries(
      control.value
        .split("\n")
        .filter((line) => line.trim())
        .map(pair),
    );
  return field(label, control, { help: "One NAME=VALUE on each line.", ...options, read });
}

function problemText({ file, line, step, message }) {
  return [file && (line ? `${file}:${line}` : file), step && `step ${step}`, message]
    .filter(Boolean)
    .join(": ");
}

/** `submit` runs once all `fields` can be read. `describe` words a problem that no field claims. */
export function form({ fields, action, submit, extra, danger, describe = problemText }, ...content) {
  const summary = el("div.problems", { role: "alert", tabindex: -1 });
  const send = el(danger ? "button.danger" : "button.primary", { type: "submit" }, action);
  const element = el("form", { novalidate: true }, content, summary, el("div.actions", send, extra));

  function place(problems) {
    const messages = new Map();
    for (const problem of problems) {
      const owner = fields.find((each) => each.claims?.test(problem.message));
      const cut = owner && problem.message.match(owner.claims)[1];
      const text = owner ? problem.message.replace(cut ?? "", "") : describe(problem);
      messages.set(owner, [...(messages.get(owner) ?? []), text]);
    }
    for (const [owner, texts] of messages) {
      if (owner) owner.complain(texts.join("\n"));
      else
        fill(
          summary,
          texts.map((text) => el("p", text)),
        );
    }
  }

  function isReadable(each) {
    try {
      each.complain("");
      each.value();
      return true;
    } catch (error) {
      each.complain(error.message);
      return false;
    }
  }

  element.onsubmit = async (event) => {
    event.preventDefault();
    if (send.ariaBusy) return; // A second click must not start a second run.
    fill(summary);
    send.ariaBusy = true;
    try {
      if (fields.map(isReadable).every(Boolean)) await submit();
    } catch (error) {
      place(error.problems ?? [error]);
    }
    send.ariaBusy = null;
    const wrong = [...element.querySelectorAll("[aria-invalid]")];
    for (const control of wrong) control.closest("details")?.setAttribute("open", "");
    if (wrong.length) (wrong[0].querySelector("input") ?? wrong[0]).focus();
    else if (summary.hasChildNodes()) summary.focus();
  };
  return element;
}

/** A form in a modal dialog, which closes when `submit` succeeds. */
export function dialog(title, { fields = [], submit, ...options }, ...content) {
  const id = uniqueId();
  const box = el("dialog", { "aria-labelledby": id, onclose: () => box.remove() }, el("h2", { id }, title));
  const extra = button("Close", () => box.close());
  box.append(form({ ...options, fields, extra, submit: () => submit().then(() => box.close()) }, content));
  document.querySelector("main").append(box);
  box.showModal();
}
