// A run's workspace, and what steps rendered there. Such a page opens only in a sandbox that runs no script.

import * as api from "../api.js";
import { el, fill, patch } from "../ui/dom.js";
import { bytes, number } from "../ui/format.js";
import { scopes } from "../ui/live.js";
import { button, empty, table } from "../ui/widgets.js";

const MOST_ENTRIES = 1000;
const VIEWABLE = /\.(html?|png|jpe?g|gif|webp|svg|txt|log|md|json|ya?ml|csv|tsv|py|sh)$/i;
const LARGEST_VIEW = 20 * 1024 ** 2;

const stepFolder = (step) => ["_steps", ...step.name.split(/[[\]]/).filter(Boolean)];
const joined = (parts) => parts.join("/") || ".";

const frame = (run, path, title) =>
  el("iframe.preview", { sandbox: "", title, src: api.fileUrl(run, path, true) });
const download = (href, label, what) =>
  el("a", { href, download: "", "aria-label": what && `${label} ${what}` }, label);

/** Calls `draw` at first, and whenever the step has moved on. */
function onEachState(draw) {
  let seen;
  return (step) => {
    const state = [step.state, step.tries.length].join();
    if (state !== seen) draw(step);
    seen = state;
  };
}

export function filesPane(element, { run, signal }) {
  const [toolbar, body] = [el("div.toolbar", { tabindex: -1 }), el("div.pane")];
  const nextListing = scopes(signal);
  let folder, viewed;
  fill(element, toolbar, body);

  const link = (label, parts, file) =>
    button(
      label,
      () => {
        [folder, viewed] = [parts, file];
        toolbar.focus();
        draw();
      },
      { class: "link" },
    );

  function entryName({ name, kind, size }) {
    if (kind === "folder") return link(`${name}/`, [...folder, name]);
    return kind === "file" && VIEWABLE.test(name) && size <= LARGEST_VIEW ? link(name, folder, name) : name;
  }

  function listing(entries) {
    const address = ({ name, kind }) =>
      (kind === "folder" ? api.archiveUrl : api.fileUrl)(run, joined([...folder, name]));
    const columns = [
      ["Name", entryName, "mono wide clip"],
      ["Size", ({ kind, size }) => (kind === "file" ? bytes(size) : kind), "right muted"],
      [el("span.unseen", "Download"), (entry) => download(address(entry), "Download", entry.name)],
    ];
    const more = entries.length - MOST_ENTRIES;
    return [
      entries.length ? table(columns, entries.slice(0, MOST_ENTRIES)) : empty("This folder is empty."),
      more > 0 && empty(`${number(more)} more are in the folder's download.`),
    ];
  }

  async function draw() {
    const scope = nextListing();
    const crumbs = folder.map((name, index) => [" / ", link(name, folder.slice(0, index + 1))]);
    const path = joined(viewed ? [...folder, viewed] : folder);
    patch(
      toolbar,
      el("span.mono", link("workspace", []), crumbs, viewed && ` / ${viewed}`),
      el(
        "span.push",
        viewed
          ? download(api.fileUrl(run, path), "Download")
          : download(api.archiveUrl(run, path), "Download folder"),
      ),
    );
    if (viewed) return fill(body, frame(run, path, viewed));
    fill(body, empty("Reading the workspace…"));
    const content = await api.files(run, path, scope).then(listing, (error) => empty(error.message));
    if (!scope.aborted) fill(body, content);
  }

  return onEachState((step) => {
    folder ??= step.tries.length || step.started_at ? stepFolder(step) : [];
    if (!viewed) draw();
  });
}

async function findPage(run, step, signal) {
  if (typeof step.outputs.html === "string") return step.outputs.html;
  const entries = await api.files(run, joined(stepFolder(step)), signal);
  const page = entries.find(({ name }) => name.endsWith(".html"));
  if (!page) throw new Error("It left no notebook in its folder.");
  return joined([...stepFolder(step), page.name]);
}

export function notebookPane(element, { run, signal }) {
  const show = (path) => {
    const links = [
      download(api.fileUrl(run, path.replace(/\.html$/, ".ipynb")), "Download .ipynb"),
      el("a", { href: api.fileUrl(run, path, true), target: "_blank" }, "Open in a new tab"),
    ];
    return [el("div.toolbar", el("span.mono", path), el("span.push"), links), frame(run, path, "Notebook")];
  };
  return onEachState(async (step) => {
    fill(element, empty("Reading the workspace…"));
    fill(element, await findPage(run, step, signal).then(show, (error) => empty(error.message)));
  });
}
