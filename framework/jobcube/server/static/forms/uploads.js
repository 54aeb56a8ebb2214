// Choosing the files that a run's workspace starts with.

import { el, patch } from "../ui/dom.js";
import { bytes, count } from "../ui/format.js";
import { field } from "./form.js";

const NAMES_SHOWN = 12;
const LITTER = /(^|\/)(\.git|\.venv|__pycache__|\.ipynb_checkpoints|\.DS_Store)(\/|$)/;

export const fileInput = (attributes) => el("input", { type: "file", ...attributes });

/** `files()` gives the parts of the request. What a chosen folder holds goes at the top of the workspace. */
export function uploads(help) {
  const loose = field("Files", fileInput({ multiple: true, onchange: changed }), { help });
  const folder = field("Folder", fileInput({ webkitdirectory: true, onchange: changed }), {
    help: "Its contents, with their paths, but for .git, .venv and caches.",
  });
  const list = el("div.picked.full", { role: "status" });

  function files() {
    const nested = [...folder.control.files].map((file) => [
      file.webkitRelativePath.replace(/^[^/]*\//, ""),
      file,
    ]);
    const named = [...loose.control.files].map((file) => [file.name, file]);
    return [...new Map([...nested.filter(([path]) => !LITTER.test(path)), ...named])].map((pair) => [
      "files",
      ...pair,
    ]);
  }

  function changed() {
    const all = files();
    const size = all.reduce((sum, [, , file]) => sum + file.size, 0);
    patch(
      list,
      all.slice(0, NAMES_SHOWN).map(([, path]) => el("code.chip", path)),
      all.length > 0 && el("span.muted", `${count(all.length, "file")}, ${bytes(size)}`),
    );
  }

  return { element: el("div.fields.halves", loose.element, folder.element, list), files };
}
