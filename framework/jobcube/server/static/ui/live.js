// Keeps a page up to date while it is open and in view.

const RETRY_MS = 2000;
const failing = new Set();

function showConnection() {
  const [error] = [...failing].map((each) => each.error);
  document.getElementById("connection").textContent = error
    ? `${error.message} This page is out of date; trying again.`
    : "";
}

/**
 * Run `refresh` now, and again after the milliseconds that it returns, until it returns nothing.
 * A first failure is thrown. Later ones are shown and retried. The result refreshes at once.
 */
export async function keepFresh(signal, refresh) {
  const trouble = {};
  let timer;
  let queue = Promise.resolve(); // One refresh at a time, so an old answer never lands on a newer one.

  async function again() {
    if (signal.aborted || document.hidden) return;
    try {
      schedule(await refresh());
      failing.delete(trouble);
    } catch (error) {
      if (signal.aborted) return;
      trouble.error = error;
      failing.add(trouble);
      schedule(RETRY_MS);
    }
    showConnection();
  }

  const wake = () => (queue = queue.then(again));

  function schedule(delay) {
    clearTimeout(timer);
    if (delay !== undefined) timer = setTimeout(wake, delay);
  }

  schedule(await refresh());
  document.addEventListener("visibilitychange", wake, { signal });
  signal.addEventListener("abort", () => failing.delete(trouble) && showConnection());
  return wake;
}

/** Each call ends the last scope and gives a new signal. All of them end with `parent`. */
export function scopes(parent) {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return parent ? AbortSignal.any([parent, controller.signal]) : controller.signal;
  };
}
