// From a run's steps to the few boxes worth drawing. Each box is `{id, kind, steps, needs, final}`.

const LONGEST_CHAIN = 8;
const MOST_SIDE_BY_SIDE = 6;

function dependantsOf(boxes) {
  const dependants = new Map(boxes.map((box) => [box, []]));
  for (const box of boxes) for (const need of box.needs) dependants.get(need).push(box);
  return dependants;
}

/** Every box after those that it needs, and `finally` steps last. */
function inOrder(boxes) {
  const dependants = dependantsOf(boxes);
  const unmet = new Map(boxes.map((box) => [box, box.needs.length]));
  const ordered = boxes.filter((box) => !box.needs.length);
  for (const box of ordered) {
    for (const next of dependants.get(box)) {
      unmet.set(next, unmet.get(next) - 1);
      if (unmet.get(next) === 0) ordered.push(next);
    }
  }
  return ordered;
}

/** Drop each edge that a longer path implies. `boxes` is in order. */
function dropImpliedEdges(boxes) {
  const place = new Map(boxes.map((box, index) => [box, BigInt(index)]));
  const ancestors = new Map(); // As bit sets.
  for (const box of boxes) {
    const implied = box.needs.reduce((all, need) => all | ancestors.get(need), 0n);
    box.needs = box.needs.filter((need) => !((implied >> place.get(need)) & 1n));
    ancestors.set(
      box,
      box.needs.reduce((all, need) => all | (1n << place.get(need)), implied),
    );
  }
}

/** Put one box in the place of each of `groups`. */
function merge(boxes, groups, kind) {
  const merged = new Map();
  for (const group of groups) {
    const steps = group.flatMap((box) => box.steps);
    const box = { ...group[0], id: `${steps[0]}…${steps.at(-1)}`, kind, steps };
    for (const member of group) merged.set(member, box);
  }
  const current = (list) => [...new Set(list.map((box) => merged.get(box) ?? box))];
  const result = current(boxes);
  for (const box of result) box.needs = current(box.needs);
  return result;
}

function foldChains(boxes) {
  const dependants = dependantsOf(boxes);
  const chains = new Map();
  for (const box of boxes) {
    const [need] = box.needs;
    const continues = box.needs.length === 1 && dependants.get(need).length === 1 && need.final === box.final;
    const chain = continues ? chains.get(need) : [];
    chain.push(box);
    chains.set(box, chain);
  }
  return merge(
    boxes,
    [...new Set(chains.values())].filter((chain) => chain.length > LONGEST_CHAIN),
    "chain",
  );
}

function foldSiblings(boxes) {
  const dependants = dependantsOf(boxes);
  const ids = (list) => list.map((box) => box.id).sort();
  const alike = Map.groupBy(boxes, (box) =>
    JSON.stringify([box.final, ids(box.needs), ids(dependants.get(box))]),
  );
  return merge(
    boxes,
    [...alike.values()].filter((group) => group.length > MOST_SIDE_BY_SIDE),
    "parallel",
  );
}

/** `needs` maps each step to those that it needs. The boxes come back in order. */
export function fold(needs, finalSteps) {
  const named = new Map(
    Object.keys(needs).map((id) => [id, { id, kind: "step", steps: [id], final: finalSteps.includes(id) }]),
  );
  const main = [...named.values()].filter((box) => !box.final);
  for (const box of named.values()) {
    box.needs = [...new Set([...needs[box.id].map((name) => named.get(name)), ...(box.final ? main : [])])];
  }
  const boxes = inOrder([...named.values()]);
  dropImpliedEdges(boxes);
  return foldSiblings(foldChains(boxes));
}
