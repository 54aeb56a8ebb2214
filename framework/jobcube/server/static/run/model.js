// What the views of a run draw: its steps with their attempts, and the boxes of its graph.

import { count } from "../ui/format.js";
import { STATES } from "../ui/states.js";
import { fold } from "./folding.js";
import { stepPhases } from "./phases.js";

const MEMBERS = { step: "instance", chain: "chained step", parallel: "parallel step" };

/** An `earlier` model lends its boxes, so that the graph is laid out again only if it changed. */
export function buildModel(run, attempts, earlier) {
  const tries = Map.groupBy(attempts, (attempt) => attempt.step);
  const steps = Object.entries(run.steps).map(([name, report]) => {
    const step = { ...report, name, parent: name.split("[")[0], tries: tries.get(name) ?? [] };
    step.phases = stepPhases(step);
    // A notebook that failed has no outputs, but has left its page.
    step.mayHaveNotebook =
      "html" in step.outputs || (step.state === "failed" && run.templates.includes("notebook"));
    return step;
  });
  const shape = JSON.stringify([run.needs, run.final_steps]);
  const boxes = shape === earlier?.shape ? earlier.boxes : fold(run.needs, run.final_steps);
  const instances = Map.groupBy(steps, (step) => step.parent);
  for (const box of boxes) {
    box.members = box.steps.flatMap((name) => instances.get(name) ?? []);
    box.isGroup = box.members.some((step) => step.name !== box.id);
    box.size = count(box.members.length, MEMBERS[box.kind]);
    box.title = box.id.replace("…", " … ");
  }
  return { run, steps, boxes, shape };
}

/** The step that most needs a look. Among equals, the one that is `shown` stays. */
function mostPressing(steps, shown) {
  const state = STATES.slice(0, STATES.indexOf("cancelled")).find((each) =>
    steps.some((step) => step.state === each),
  );
  const equals = steps.filter((step) => step.state === state);
  return (
    equals.find((step) => step.name === shown) ??
    equals[0] ??
    steps.findLast((step) => step.started_at) ??
    steps[0]
  );
}

/** `{id, box, step}`, with no step for a group. */
export function findChoice({ steps, boxes }, id, shown) {
  const group = boxes.find((box) => box.id === id && box.isGroup);
  if (group) return { id, box: group };
  const step = steps.find((each) => each.name === id || each.parent === id) ?? mostPressing(steps, shown);
  const box = boxes.find((each) => each.steps.includes(step?.parent)) ?? boxes[0];
  return { id: step?.name ?? box.id, box, step };
}
