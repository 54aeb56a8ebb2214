// The size, GPU and image of a run of one template.

import { bytes, count, number } from "../ui/format.js";
import { checkbox, field, grid, input, section, select } from "./form.js";

const [NONE, ANY, AS_ASKED] = [" none", " any", " default"]; // No type's name has a space.

/** `{free, limit, unit}` under the type's tightest limit, or undefined if it has none. */
export function room({ gpus, max_gpus, cards, free, steps, max_concurrent }) {
  const limits = [
    { used: gpus, limit: max_gpus, unit: "GPU" },
    { used: free == null ? gpus : cards - free, limit: cards, unit: "GPU" },
    { used: steps, limit: max_concurrent, unit: "slot" },
  ].filter(({ limit }) => limit != null);
  const rooms = limits.map(({ used, limit, unit }) => ({ free: Math.max(0, limit - used), limit, unit }));
  return rooms.sort((one, other) => one.free - other.free)[0];
}

function describe(type) {
  const { free, limit, unit } = room(type) ?? {};
  const details = [
    type.memory && bytes(type.memory),
    unit && `${number(free)} of ${count(limit, unit)} free`,
  ];
  return [type.name, ...details, type.waiting && `${type.waiting} waiting`].filter(Boolean).join(" · ");
}

function gpuFields(types, asked) {
  const options = [
    ...(asked ? [[AS_ASKED, `The template's: ${count(asked, "GPU")}`]] : []),
    [NONE, "None"],
    [ANY, "Any type"],
    ...types.filter((type) => type.enabled).map((type) => [type.name, describe(type)]),
  ];
  const amount = field("GPU count", input({ value: 1, inputmode: "numeric", disabled: true }), {
    claims: /^(gpuCount: )/,
  });
  const menu = select(options, null, {
    onchange: () => (amount.control.disabled = [NONE, AS_ASKED].includes(menu.value)),
  });
  const claims = /^(resources\.gpu: )|\b(?:GPU|card)s?\b|\.com\/gpu\b/;
  const type = field("GPU", menu, { claims, read: () => menu.value });
  type.element.classList.add("double");
  const values = () => {
    if (amount.control.disabled) return { gpuRequired: menu.value === NONE ? false : null };
    return { gpuRequired: true, gpuType: menu.value === ANY ? null : menu.value, gpuCount: amount.value() };
  };
  return { fields: [type, amount], values };
}

export function resourcesForm(template, types, session) {
  const { cpu, memory, gpu } = template.resources;
  const { requires } = template.program;
  const text = (label, key, placeholder, help) =>
    field(label, input({ placeholder }), { help, claims: new RegExp(`^((?:resources\\.)?${key}: )`) });
  const onCluster = session.backend !== "local";
  const gpus = gpuFields(types, gpu?.count);
  const others = Object.entries({
    cpu: text("CPU", "cpu", cpu, "Cores, such as 2 or 500m."),
    memory: text(
      "Memory",
      "memory",
      memory && (memory % 1e9 ? bytes(memory) : `${memory / 1e9}G`),
      "Such as 8G.",
    ),
    timeout: text("Timeout", "timeout", null, "Such as 2h. Waiting does not count."),
    image: onCluster && !template.schema.properties?.image && text("Image", "image", template.image),
    install:
      onCluster && requires.length > 0 && checkbox("Install what the image lacks", requires.join(", "), true),
  }).filter(([, each]) => each);
  const fields = [...gpus.fields, ...others.map(([, each]) => each)];
  return {
    element: section("Resources", grid(fields)),
    fields,
    values: () => ({
      ...gpus.values(),
      ...Object.fromEntries(others.map(([key, each]) => [key, each.value()])),
    }),
  };
}
