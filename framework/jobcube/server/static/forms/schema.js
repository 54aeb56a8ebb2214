// A template's arguments as a form. The server turns either dialect into JSON Schema, and judges values.

import { el, uniqueId } from "../ui/dom.js";
import { asText } from "../ui/format.js";
import { field, grid, input, section, select, textarea } from "./form.js";

const DEEPEST_GROUP = 3; // A schema can refer to itself, so deeper objects are typed as JSON.

const typesOf = (schema) => [schema.type ?? []].flat();
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const escaped = (text) => text.replace(/[^\w]/g, "\\$&");

function resolve(schema, root) {
  const steps = schema?.$ref?.split("/").slice(1);
  return { ...steps?.reduce((part, key) => part?.[key], root), ...schema };
}

/** `[value, label]` pairs, from an `enum` or from titled constants. */
function choicesOf(schema) {
  const branches = schema.oneOf ?? schema.anyOf;
  if (branches?.every((branch) => branch.const !== undefined)) {
    return branches.map((branch) => [branch.const, branch.title ?? asText(branch.const)]);
  }
  return schema.enum?.map((value) => [value, asText(value)]);
}

// Each editor gives a control, and a `read` whose result is "" when the control is empty.

function oneOf(choices, initial) {
  const chosen = choices.findIndex(([value]) => same(value, initial));
  const options = choices.map(([, label], index) => [index, label]);
  const control = select(chosen < 0 ? [["", "Not set"], ...options] : options, chosen);
  return { control, read: () => (control.value === "" ? "" : choices[control.value][0]) };
}

function someOf(choices, initial = []) {
  const isChosen = (value) => [initial].flat().some((each) => same(each, value));
  const boxes = choices.map(([value]) => el("input", { type: "checkbox", checked: isChosen(value) }));
  const labels = boxes.map((box, index) => el("label", box, choices[index][1]));
  const read = () => choices.filter((_, index) => boxes[index].checked).map(([value]) => value);
  return { control: el("div.choices", { role: "group" }, labels), read };
}

function toggle(initial) {
  const control = el("input", { type: "checkbox", checked: initial });
  return { control, read: () => control.checked };
}

function json(schema, initial) {
  const placeholder = schema["x-placeholder"] ?? (typesOf(schema).includes("array") ? "[…]" : "{…}");
  const control = textarea(
    { placeholder },
    typeof initial === "string" ? initial : JSON.stringify(initial, null, 2),
  );
  const read = () => {
    if (control.value === control.defaultValue) return initial ?? "";
    try {
      return control.value.trim() && JSON.parse(control.value);
    } catch (error) {
      throw new Error(`This is not valid JSON: ${error.message}`);
    }
  };
  return { control, read, hint: "JSON" };
}

function rangeHint(schema) {
  const words = {
    minimum: "at least",
    exclusiveMinimum: "above",
    maximum: "at most",
    exclusiveMaximum: "below",
  };
  const bounds = Object.keys(words).filter((key) => key in schema);
  return bounds.map((key) => `${words[key]} ${schema[key]}`).join(", ");
}

// Numbers stay text too, so that 1e-3 and a 20-digit seed reach the server as they were typed.
function text(schema, initial) {
  const written = Array.isArray(initial) ? initial.map(asText).join(", ") : asText(initial ?? "");
  const placeholder = schema["x-placeholder"];
  const isLong = schema["x-multiline"] || schema["x-shell"] || written.includes("\n");
  const list = !isLong && schema.examples && el("datalist", { id: uniqueId() });
  if (list) list.append(...schema.examples.map((value) => el("option", { value: asText(value) })));
  const control = isLong
    ? textarea({ placeholder }, written)
    : input({ value: written, placeholder, list: list?.id });
  const read = () => (control.value === written ? (initial ?? "") : control.value);
  return { control, read, list, hint: schema["x-separators"] ? "separated by commas" : rangeHint(schema) };
}

function editor(schema, root, initial) {
  const types = typesOf(schema);
  const items = resolve(schema.items, root);
  if (schema["x-expression"]) return text(schema, initial);
  if (choicesOf(schema)) return oneOf(choicesOf(schema), initial);
  if (same(types, ["boolean"])) {
    const choices = [true, false].map((value) => [value, asText(value)]);
    return typeof initial === "boolean" ? toggle(initial) : oneOf(choices, initial);
  }
  if (types.includes("array") && choicesOf(items)) return someOf(choicesOf(items), initial);
  if (schema["x-separators"] && items.type !== "object") return text(schema, initial);
  const isStructure = !types.includes("string") && (types.includes("array") || types.includes("object"));
  return schema["x-json"] || isStructure ? json(schema, initial) : text(schema, initial);
}

/** The server says "argument 'size': cpu: …" about the property `cpu` of the argument `size`. */
function claimsOf([name, ...inner]) {
  const argument = `argument '${escaped(name.replace(/^-+/, ""))}'`;
  if (inner.length) return new RegExp(`^(${argument}: ${escaped(inner.join("."))}: )`);
  return new RegExp(`^(${argument}: )|requires the ${argument}`);
}

/** A part is `{element, fields, value, changed}`: one field, or the fields of an object. */
function part(path, schema, root, required, initial = schema.default ?? undefined) {
  const hasFields = schema.type === "object" && Object.keys(schema.properties ?? {}).length > 0;
  const make = hasFields && path.length <= DEEPEST_GROUP ? objectPart : fieldPart;
  return make(path, schema, root, required, initial);
}

const labelOf = (path, schema) => asText(schema.title || path.at(-1));

function objectPart(path, schema, root, required, initial) {
  const parts = partsOf(path, schema, root, initial, required);
  const changed = () => parts.some(([, each]) => each.changed());
  const filled = () => parts.map(([key, each]) => [key, each.value()]).filter(([, value]) => value !== "");
  const element = el(
    "details.full",
    { open: required },
    el("summary", labelOf(path, schema), schema.description && el("span.muted", schema.description)),
    grid(parts.map(([, each]) => each)),
  );
  return {
    element,
    fields: parts.flatMap(([, each]) => each.fields),
    value: () => ({ ...initial, ...Object.fromEntries(filled()) }),
    changed: () => changed() || (required && initial === undefined),
  };
}

function fieldPart(path, schema, root, required, initial) {
  const [name, label] = [path.at(-1), labelOf(path, schema)];
  const { control, read, list, hint } = editor(schema, root, initial);
  const about = schema.description !== label && schema.description;
  const help = [about, hint && (about ? `(${hint})` : hint)].filter(Boolean).join(" ");
  const made = field(label, control, {
    help,
    required,
    read,
    code: label.toLowerCase() !== name.toLowerCase() && name,
    claims: claimsOf(path),
  });
  if (list) made.element.append(list);
  const first = read();
  // An emptied string is a value. Anything else that is emptied falls back to its default.
  const changed = () => !same(read(), first) && (read() !== "" || typesOf(schema).includes("string"));
  return { ...made, fields: [made], changed };
}

function partsOf(path, schema, root, initial, required = true) {
  return Object.entries(schema.properties ?? {}).map(([name, property]) => {
    const needed = required && (schema.required ?? []).includes(name);
    return [name, part([...path, name], resolve(property, root), root, needed, initial?.[name])];
  });
}

/** `values` leaves out untouched arguments, whose defaults the server fills in as for any other step. */
export function schemaForm(schema) {
  const parts = partsOf([], schema, schema);
  const groups = Map.groupBy(parts, ([name]) => asText(schema.properties[name]["x-group"] || "Arguments"));
  return {
    sections: [...groups].map(([title, members]) => section(title, grid(members.map(([, each]) => each)))),
    fields: parts.flatMap(([, each]) => each.fields),
    values: () =>
      Object.fromEntries(
        parts.filter(([, each]) => each.changed()).map(([name, each]) => [name, each.value()]),
      ),
  };
}
