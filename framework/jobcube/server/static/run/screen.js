// The end of a log, as a terminal would leave it, in bounded memory.

import { el } from "../ui/dom.js";

export const KEPT_SIZE = 256 * 1024;
const MOST_BLOCKS = 2000;
const ESCAPES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))|[\x00-\x08\x0b\x0c\x0e-\x1f]/g;

/** A progress bar overwrites its line after each carriage return. */
const lastWrite = (line) => line.split("\r").findLast(Boolean) ?? "";
const visible = (text) => text.replace(ESCAPES, "").split("\n").map(lastWrite).join("\n");

export function screen(onDrop) {
  const last = el("span");
  const element = el("pre.log", { role: "log", "aria-label": "Log", "aria-live": "off", tabindex: 0 }, last);
  let unfinished = "";
  let size = 0;

  function write(text) {
    const isAtEnd = element.scrollHeight - element.scrollTop - element.clientHeight < 24;
    const all = unfinished + text;
    const end = all.lastIndexOf("\n") + 1;
    if (end) {
      const block = visible(all.slice(0, end));
      last.before(el("span", block));
      size += block.length;
    }
    if (all.length - end > KEPT_SIZE) restart();
    unfinished = all.slice(end).slice(-KEPT_SIZE);
    last.textContent = visible(unfinished);
    while (
      element.children.length > MOST_BLOCKS ||
      size - element.firstChild.textContent.length > KEPT_SIZE
    ) {
      size -= element.firstChild.textContent.length;
      element.firstChild.remove();
      onDrop();
    }
    if (isAtEnd) element.scrollTop = element.scrollHeight;
  }

  /** For a jump ahead in the log. */
  function restart() {
    element.replaceChildren(last);
    unfinished = last.textContent = "";
    size = 0;
    onDrop();
  }

  const hint = (text) => (text ? (element.dataset.hint = text) : delete element.dataset.hint);

  return { element, write, restart, hint };
}
