// Signs in, and shows the page that the address names.

import * as api from "./api.js";
import { gpusPage } from "./pages/gpus.js";
import { notebookPage } from "./pages/notebook.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { schedulesPage } from "./pages/schedules.js";
import { signInPage } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { templatePage, templatesPage } from "./pages/templates.js";
import { el, fill } from "./ui/dom.js";
import { scopes } from "./ui/live.js";
import { address, currentRoute } from "./ui/routes.js";
import { themeButton } from "./ui/theme.js";
import { attempt, button, heading, notice } from "./ui/widgets.js";

// A page is `async ({name, query, session, signal}) => element`. Its signal ends when the user leaves.
const SECTIONS = new Map([
  ["runs", { title: "Runs", page: runsPage, named: runPage }],
  ["submit", { title: "Pipeline", page: submitPage }],
  ["notebook", { title: "Notebook", page: notebookPage }],
  ["templates", { title: "Templates", page: templatesPage, named: templatePage }],
  ["gpus", { title: "GPUs", page: gpusPage }],
  ["schedules", { title: "Schedules", page: schedulesPage }],
]);

const main = document.querySelector("main");
const theme = themeButton();
const nextVisit = scopes();
let session = null;

function drawBar(current) {
  const link = ([key, { title }]) =>
    el("a", { href: address([key]), "aria-current": key === current ? "page" : null }, title);
  const signOut = attempt(() => api.signOut().then(() => enter(null)));
  fill(document.querySelector("nav"), session && [...SECTIONS].map(link));
  fill(
    document.getElementById("account"),
    session && el("span", session.user),
    session?.admin && el("span.chip", "administrator"),
    theme,
    session && button("Sign out", signOut, { class: "quiet" }),
  );
}

function buildPage(signal) {
  const { parts, query } = currentRoute();
  const [key = "runs", name] = parts;
  drawBar(key);
  if (!session) return signInPage(enter);
  const page = SECTIONS.get(key)?.[name ? "named" : "page"];
  if (!page) throw new Error("There is no page at this address.");
  return page({ name, query, session, signal });
}

const failurePage = (error, retry) =>
  el(
    "div.stack.narrow",
    heading("Cannot show this page", null, button("Try again", retry)),
    notice("bad", error.message),
  );

async function show() {
  const signal = nextVisit();
  let page;
  try {
    page = await buildPage(signal);
  } catch (error) {
    page = failurePage(error, show);
  }
  if (signal.aborted) return;
  fill(main, page);
  scrollTo(0, 0);
  (page.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
}

function enter(newSession) {
  session = newSession;
  show();
}

document.getElementById("skip").onclick = () => main.focus();
addEventListener("hashchange", show);
// Another tab may have signed in anew, which replaces this one's cookie and CSRF token.
addEventListener("focus", async () => {
  const latest = await api.session().catch(() => session);
  if (latest?.user !== session?.user) enter(latest);
});
addEventListener("signedout", () => session && enter(null));
api.session().then(enter, (error) =>
  fill(
    main,
    failurePage(error, () => location.reload()),
  ),
);
