// Addresses of pages. They live in the fragment, so the server has one page to serve.

export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const address = (parts, query = {}) =>
  `#/${parts.map(encodeURIComponent).join("/")}${queryString(query)}`;

export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    parts: path.split("/").filter(Boolean).map(decodeURIComponent),
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

/** Keep a page's state in its address, without opening the page anew. */
export function remember(query) {
  history.replaceState(null, "", address(currentRoute().parts, query));
}
