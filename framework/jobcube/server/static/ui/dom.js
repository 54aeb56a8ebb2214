// Builds elements. Strings always become text nodes: no page parses markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onchange", "oninput"];

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style")
      node.style.cssText = value; // The policy forbids the attribute.
    else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of present(children)) node.append(child);
  return node;
}

/** `el("a.button.primary", {href}, "Text")`. The attributes may be left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  return build(node, attributes, children);
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS(SVG, tag), attributes, children);
}

/** Replace the children of `parent`. */
export function fill(parent, ...children) {
  parent.replaceChildren(...present(children));
}

/** As `fill`, but patching in place, so that focus and selected text survive a live update. */
export function patch(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const current = [...parent.childNodes];
  wanted.forEach((next, index) => (current[index] ? patchNode(current[index], next) : parent.append(next)));
  for (const extra of current.slice(wanted.length)) extra.remove();
}

function patchNode(node, next) {
  // A key stops a focused button from turning into another row's.
  if (node.nodeName !== next.nodeName || node.dataset?.key !== next.dataset?.key) {
    node.replaceWith(next);
  } else if (node instanceof Text) {
    if (node.data !== next.data) node.data = next.data;
  } else {
    for (const name of node.getAttributeNames()) if (!next.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of next.attributes) {
      if (node.getAttribute(name) === value) continue;
      if (name === "style") node.style.cssText = value;
      else node.setAttribute(name, value);
    }
    for (const handler of HANDLERS) if (node[handler] !== next[handler]) node[handler] = next[handler];
    patch(node, [...next.childNodes]);
  }
}

let ids = 0;
export const uniqueId = () => `id-${++ids}`;

/** Where an arrow key, Home or End leads in a list, or undefined for any other key. */
export function moveBy(key, index, length) {
  const moves = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 15, PageUp: -15 };
  const move = { ...moves, Home: -Infinity, End: Infinity }[key];
  return move && length ? Math.max(0, Math.min(length - 1, index + move)) : undefined;
}

/** The buttons in `container` are one tab stop, and arrow keys choose among them. */
export function chooseByArrows(container) {
  container.addEventListener("keydown", (event) => {
    const buttons = [...container.querySelectorAll("button")];
    const next = buttons[moveBy(event.key, buttons.indexOf(event.target), buttons.length)];
    if (!next || event.altKey || event.metaKey) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
  return container;
}
