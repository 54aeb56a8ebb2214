// Places boxes in columns from left to right. An edge that skips columns gets a lane between their boxes.

export const BOX = { width: 196, height: 56 };
const GAP = { x: 48, y: 14 };
const LANE_HEIGHT = 4;
const LONGEST_LANE = 12; // In columns. A longer edge is one curve, so the work stays linear.
const MARGIN = 18;

function columnsOf(boxes) {
  const spots = new Map();
  for (const box of boxes) {
    const column = box.needs.reduce((most, need) => Math.max(most, spots.get(need).column + 1), 0);
    spots.set(box, { box, column, height: BOX.height, before: [], after: [] });
  }
  const columns = [];
  const add = (spot) => (columns[spot.column] ??= []).push(spot);
  const edges = [];
  for (const [box, spot] of spots) {
    add(spot);
    for (const need of box.needs) {
      const path = [spots.get(need)];
      const lanes = (path[0].lanes ??= []); // Edges from one box share theirs.
      const skipped = spot.column - path[0].column - 1;
      for (let index = 0; index < skipped && skipped <= LONGEST_LANE; index++) {
        if (!lanes[index]) {
          lanes[index] = { column: path[0].column + index + 1, height: LANE_HEIGHT, before: [], after: [] };
          add(lanes[index]);
        }
        path.push(lanes[index]);
      }
      path.push(spot);
      path.slice(1).forEach((next, index) => {
        next.before.push(path[index]);
        path[index].after.push(next);
      });
      edges.push({ from: need, to: box, path });
    }
  }
  return { columns, edges };
}

/** Stack a column about the line y = 0. A spot's `y` is its middle. */
function stack(column) {
  let top = -(column.reduce((sum, spot) => sum + spot.height + GAP.y, 0) - GAP.y) / 2;
  for (const spot of column) {
    spot.y = top + spot.height / 2;
    top += spot.height + GAP.y;
  }
}

/** Sorting each column by the mean height of its neighbours undoes most crossings. */
function untangle(columns, side) {
  for (const column of columns) {
    for (const spot of column) {
      const neighbours = spot[side];
      spot.pull = neighbours.length
        ? neighbours.reduce((sum, each) => sum + each.y, 0) / neighbours.length
        : spot.y;
    }
    stack(column.sort((one, other) => one.pull - other.pull));
  }
}

function curve(path) {
  const parts = path.slice(1).map((to, index) => {
    const from = path[index];
    const [start, middle] = [from.x + BOX.width, to.x - GAP.x / 2];
    return `H${start}C${start + GAP.x / 2} ${from.y} ${middle} ${to.y} ${to.x} ${to.y}`;
  });
  return `M${path[0].x + BOX.width} ${path[0].y}${parts.join("")}`;
}

/** `boxes` is in order. Gives their top left corners, an SVG path for each edge, and the size of it all. */
export function layOut(boxes) {
  const { columns, edges } = columnsOf(boxes);
  columns.forEach(stack);
  untangle(columns, "before");
  untangle(columns.toReversed(), "after");
  untangle(columns, "before");
  const spots = columns.flat();
  const half = spots.reduce((most, spot) => Math.max(most, spot.y + spot.height / 2), 0) + MARGIN;
  for (const spot of spots) {
    spot.x = MARGIN + spot.column * (BOX.width + GAP.x);
    spot.y += half;
  }
  return {
    width: 2 * MARGIN + columns.length * (BOX.width + GAP.x) - GAP.x,
    height: 2 * half,
    places: spots.filter((spot) => spot.box).map(({ box, x, y }) => ({ box, x, y: y - BOX.height / 2 })),
    edges: edges.map(({ from, to, path }) => ({ from, to, path: curve(path) })),
  };
}
