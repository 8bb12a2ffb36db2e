// Requests to /api/v1.

import { token } from "./session.js";

const PATIENCE_MS = 60_000;

export class ApiError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** The cluster is out of reach, and may come back. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 502;
  }
}

export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export async function open(path, options = {}) {
  const headers = { Authorization: `Bearer ${token()}`, ...options.headers };
  const signal = options.signal ?? AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(`api/v1/${path}`, { ...options, headers, signal }).catch(unreachable);
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new ApiError(body?.error?.message ?? `the answer was ${response.status}`, response.status);
}

function unreachable() {
  throw new ApiError("qyard web does not answer", 0);
}

const json = (response) => response.json().catch(unreachable);

export const get = (path, query = {}) => open(path + queryString(query)).then(json);

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return open(path, { method: "POST", headers, body: JSON.stringify(body) }).then(json);
}

export const jobPath = (id, part) => `jobs/${encodeURIComponent(id)}${part ? `/${part}` : ""}`;

/** The names and data of a stream's events. An EventSource could not send the token. */
export async function* events(path, signal) {
  const reader = (await open(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const blocks = (rest + chunk.value).split("\n\n");
    rest = blocks.pop();
    for (const block of blocks) {
      const field = (name) => block.split("\n").find((line) => line.startsWith(name))?.slice(name.length);
      if (field("data: ")) yield [field("event: "), JSON.parse(field("data: "))];
    }
  }
}
