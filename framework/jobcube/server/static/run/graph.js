// A run as boxes and edges. It is laid out once; after that only the boxes that changed are redrawn.

import { chooseByArrows, el, fill, svg } from "../ui/dom.js";
import { elapsed, number } from "../ui/format.js";
import { stateIcon, stateName, tally, tallyBar, tallyText } from "../ui/states.js";
import { BOX, layOut } from "./layout.js";

function content(box) {
  const counts = tally(box.members);
  const [state] = counts[0] ?? ["waiting"];
  if (box.isGroup) {
    const chip = el("span.chip", `×${number(box.members.length)}`);
    const label = `${box.title}: ${box.size}, ${tallyText(counts)}`;
    return { state, label, chip, detail: tallyText(counts), bar: tallyBar(counts) };
  }
  const step = box.members[0] ?? {};
  const details = [stateName(state), elapsed(step.started_at, step.finished_at), step.gpu_type];
  const detail = details.filter(Boolean).join(" · ");
  return { state, label: `${box.title}: ${detail}`, chip: box.final && el("span.chip", "finally"), detail };
}

export function graphView(choose) {
  const element = chooseByArrows(el("section.card.graph", { "aria-label": "Graph" }));
  let drawn, buttons, edges, shownChoice;

  function layOutAnew(boxes) {
    const { width, height, places, edges: lines } = layOut(boxes);
    const size = `width: ${BOX.width}px; height: ${BOX.height}px`;
    buttons = new Map(
      places.map(({ box, x, y }) => [
        box,
        el("button.box", {
          type: "button",
          style: `left: ${x}px; top: ${y}px; ${size}`,
          onclick: () => choose(box.id),
        }),
      ]),
    );
    edges = lines.map((line) => [
      line,
      svg("path", { d: line.path, class: line.to.final && !line.from.final && "final" }),
    ]);
    const paths = svg(
      "svg",
      { class: "edges", width, height, "aria-hidden": true },
      edges.map(([, path]) => path),
    );
    fill(
      element,
      el("div.canvas", { style: `width: ${width}px; height: ${height}px` }, paths, [...buttons.values()]),
    );
    [drawn, shownChoice] = [boxes, undefined];
  }

  function showChoice(chosen) {
    for (const [box, button] of buttons) {
      button.ariaPressed = box === chosen;
      button.tabIndex = box === chosen ? 0 : -1;
    }
    for (const [{ from, to }, path] of edges) path.classList.toggle("near", from === chosen || to === chosen);
    shownChoice = chosen;
  }

  function reveal() {
    const { offsetLeft, offsetTop } = buttons.get(shownChoice);
    const [left, top] = [offsetLeft - element.scrollLeft, offsetTop - element.scrollTop];
    // Not scrollIntoView, which would move the page too.
    if (left < 0 || left + BOX.width > element.clientWidth)
      element.scrollLeft += left - element.clientWidth / 3;
    if (top < 0 || top + BOX.height > element.clientHeight)
      element.scrollTop += top - element.clientHeight / 3;
  }

  function update(model, choice) {
    if (model.boxes !== drawn) layOutAnew(model.boxes);
    for (const [box, button] of buttons) {
      const { state, label, chip, detail, bar } = content(box);
      if (button.title === label) continue;
      button.title = button.ariaLabel = label;
      button.dataset.state = state;
      button.classList.toggle("many", box.isGroup);
      fill(button, stateIcon(state), el("span.clip", box.title), chip, el("small.clip", detail), bar);
    }
    if (choice.box === shownChoice) return;
    showChoice(choice.box);
    requestAnimationFrame(reveal); // Nothing has a size until the page is shown.
  }

  return { element, update };
}
