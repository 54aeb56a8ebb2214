// Every request that the pages make.

import { bytes, setClock } from "./ui/format.js";
import { queryString } from "./ui/routes.js";

let current = null;

const url = (parts, query = {}) => `api/v1/${parts.map(encodeURIComponent).join("/")}${queryString(query)}`;

async function send(method, address, { body, signal, headers } = {}) {
  const isJson = body?.constructor === Object;
  const response = await fetch(address, {
    method,
    signal,
    body: isJson ? JSON.stringify(body) : body,
    headers: {
      ...(current && method !== "GET" && { "X-CSRF-Token": current.csrf }),
      ...(isJson && { "Content-Type": "application/json" }),
      ...headers,
    },
  }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  setClock(response.headers.get("Date"));
  if (response.ok) return response;
  if (response.status === 401) dispatchEvent(new Event("signedout"));
  // A proxy's error is not ours, and may not be JSON.
  const { error, problems } = await response.json().catch(() => ({}));
  const message = error ?? `The server answered ${response.status} ${response.statusText}.`;
  throw Object.assign(new Error(message), { problems, status: response.status });
}

/** A 20-digit output or seed is shown as it is, not rounded to a double. */
function exactly(key, value, context) {
  const isTooLong = Number.isInteger(value) && !Number.isSafeInteger(value) && context;
  if (!isTooLong) return value;
  return Object.assign(Object(value), {
    toJSON: () => JSON.rawJSON(context.source),
    toString: () => context.source,
  });
}

async function call(...request) {
  const text = await (await send(...request)).text();
  return JSON.parse(text, /\d{16}/.test(text) ? exactly : undefined);
}

const get = (parts, signal, query) => call("GET", url(parts, query), { signal });

/** `files` is `[field, path, Blob]` triples. Objects among `fields` go as JSON. */
async function post(parts, fields, files = []) {
  const size = files.reduce((sum, [, , file]) => sum + file.size, 0);
  if (size > current.max_upload) {
    throw new Error(`The files come to ${bytes(size)}, and this server takes ${bytes(current.max_upload)}.`);
  }
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value != null && value !== "")
      body.append(name, typeof value === "object" ? JSON.stringify(value) : value);
  }
  for (const [name, path, file] of files) {
    // Otherwise the browser would report this as a fault of the network.
    await file
      .slice(0, 1)
      .arrayBuffer()
      .catch(() => {
        throw new Error(`${path} has changed since it was chosen. Choose it again.`);
      });
    body.append(name, file, path);
  }
  return call("POST", url(parts), { body });
}

export async function session() {
  current = await get(["session"]).catch((error) => (error.status === 401 ? null : Promise.reject(error)));
  return current;
}

export async function signIn(token) {
  current = await call("POST", url(["session"]), {
    headers: { Authorization: `Bearer ${encodeURIComponent(token)}` },
  });
  return current;
}

export const signOut = () => call("DELETE", url(["session"]));

export const runs = (query, signal) => get(["runs"], signal, query);
export const run = (id, signal) => get(["runs", id], signal);
export const attempts = (id, signal) => get(["runs", id, "attempts"], signal);
export const submit = (fields, files) => post(["runs"], fields, files);
export const cancel = (id, force) => call("POST", url(["runs", id, "cancel"], { force }));
export const resume = (id, params, rerun) => post(["runs", id, "resume"], { params, rerun });

export const logUrl = (id, query) => url(["runs", id, "log"], query);

export async function log(id, query, signal) {
  const response = await send("GET", logUrl(id, query), { signal });
  return {
    start: Number(response.headers.get("X-Offset")),
    data: new Uint8Array(await response.arrayBuffer()),
  };
}

export const files = (id, path, signal) => get(["runs", id, "files"], signal, { path });
export const fileUrl = (id, path, inline) => url(["runs", id, "file"], { path, inline });
export const archiveUrl = (id, path) => url(["runs", id, "archive"], { path });

export const templates = (signal) => get(["templates"], signal);
export const template = (name, signal) => get(["templates", name], signal);

export const gpus = (signal) => get(["gpus"], signal);
export const queues = (signal) => get(["queues"], signal);
export const saveGpu = (body) => call("POST", url(["admin", "gpus"]), { body });
export const deleteGpu = (type) => call("DELETE", url(["admin", "gpus", type]));

export const schedules = (signal) => get(["schedules"], signal);
export const addSchedule = (fields, files) => post(["schedules"], fields, files);
export const changeSchedule = ({ user, name }, action) =>
  call("POST", url(["schedules", user, name, action]));
export const removeSchedule = ({ user, name }) => call("DELETE", url(["schedules", user, name]));
