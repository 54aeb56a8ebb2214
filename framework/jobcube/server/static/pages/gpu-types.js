// An administrator's changes to the GPU types.

import * as api from "../api.js";
import { dialog, field, grid, input, pairsField } from "../forms/form.js";
import { el } from "../ui/dom.js";
import { attempt, quietButton } from "../ui/widgets.js";

/** Adds a type, or with `type` changes one. What the form lacks, such as an overlay, stays as it is. */
export function editType(refresh, type, others = []) {
  const text = (label, key, value, help) =>
    field(label, input({ value }), { help, claims: new RegExp(`^(${key}: )`) });
  const name = field(
    "Name",
    input({ value: type?.name, readonly: Boolean(type), placeholder: "NVIDIA-A100-40GB" }),
    {
      required: true,
      claims: /cannot name a GPU type|already a type/,
    },
  );
  const settings = {
    aliases: text("Aliases", "aliases", type?.aliases.join(", "), "Separated by commas."),
    memory: text(
      "Memory",
      "memory",
      type?.memory && `${type.memory / 1024 ** 3}Gi`,
      "Of one card, such as 40Gi.",
    ),
    queue: text("Queue", "queue", type?.queue, "Empty for one of its own."),
    max_gpus: text("Most GPUs at once", "max_gpus", type?.max_gpus, "Empty for no limit."),
    max_concurrent: text("Most steps at once", "max_concurrent", type?.max_concurrent, "Empty for no limit."),
    node_selector: pairsField("Node labels", {
      values: type?.node_selector,
      placeholder: "nvidia.com/gpu.product=NVIDIA-A100-SXM4-40GB",
      claims: /node label|^node_selector/,
    }),
  };
  async function submit() {
    const taken = others.find((other) => other.name.toLowerCase() === name.value().toLowerCase());
    if (taken) throw new Error(`There is already a type ${taken.name}.`);
    const edited = Object.entries(settings).filter(
      ([, { control }]) => control.value !== control.defaultValue,
    );
    const values = Object.fromEntries(edited.map(([key, each]) => [key, each.value() || null]));
    if ("aliases" in values) values.aliases = values.aliases?.split(/[,\s]+/).filter(Boolean) ?? [];
    return api.saveGpu({ type: name.value(), ...values }).then(refresh);
  }
  const fields = [name, ...Object.values(settings)];
  dialog(type ? `Change ${type.name}` : "Add a GPU type", { fields, action: "Save", submit }, grid(fields));
}

export function typeControls(type, refresh) {
  const toggle = () => api.saveGpu({ type: type.name, enabled: !type.enabled }).then(refresh);
  const remove = () =>
    dialog(
      `Delete ${type.name}?`,
      { action: "Delete", danger: true, submit: () => api.deleteGpu(type.name).then(refresh) },
      el("p", "Steps that hold it run on. No other step can ask for it."),
    );
  return el(
    "div.controls",
    quietButton("Change", type.name, () => editType(refresh, type)),
    quietButton(type.enabled ? "Disable" : "Enable", type.name, attempt(toggle)),
    quietButton("Delete", type.name, remove, "danger"),
  );
}
