// The server's routes, and the API key that they may want. The key is kept in memory only.
// URLs are relative, so the page works behind a path prefix.

import { parseKeepingNumbers } from "./cells.js";
import { byId } from "./dom.js";

const DEADLINE_MS = 300_000;
const HEALTH_DEADLINE_MS = 2500;
const NOT_OURS = "The reply is not from sqlverdict. Check any proxy in front of it.";
const WRONG_KEY = "The server refused that key. It must equal the server's SQLVERDICT_API_KEY.";
const IMPOSSIBLE_KEY = "That cannot be the key: a key is plain ASCII with no spaces.";

let key = "";
const waitingForKey = new Set();

/**
 * `code` is the server's, or null where it gave none. The message is only for showing.
 * `passes` says that the same request may work later.
 */
class ServerError extends Error {
  constructor(message, { code = null, passes = false } = {}) {
    super(message);
    Object.assign(this, { code, passes });
  }
}

export const hasKey = () => key !== "";

export const databases = (signal) => json("databases", null, signal, (r) => r.databases.slice());

const withDialect = ({ tables, dialect }) => tables.map((table) => ({ ...table, dialect }));
export const tables = (dbId, signal) =>
  json(`databases/${encodeURIComponent(dbId)}`, null, signal, withDialect, true);

// `explain` serves the page alone, so it stays out of the request that is shown as a curl command.
export const reward = (request, signal) =>
  json("reward", { ...request, explain: true }, signal, ({ results: [one] }) => one.status && one);

export const diff = (request, signal) =>
  json("diff", request, signal, (reply) => reply.notes && reply, true);

export const variant = (request, signal) => call("variant", request, signal);

export function isReady() {
  const options = { cache: "no-store", signal: AbortSignal.timeout(HEALTH_DEADLINE_MS) };
  return fetch("readyz", options).then(({ ok }) => ok, () => false);
}

async function json(route, body, signal, pick, holdsCells = false) {
  const text = new TextDecoder().decode(await call(route, body, signal));
  let picked;
  try {
    picked = pick(holdsCells ? parseKeepingNumbers(text) : JSON.parse(text));
  } catch {
    throw new ServerError(NOT_OURS);
  }
  if (!picked) throw new ServerError(NOT_OURS);
  return picked;
}

/** The reply's bytes. Once `signal` is aborted it only throws, so old replies go nowhere. */
async function call(route, body, signal) {
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body) headers["Content-Type"] = "application/json";
  let response, bytes;
  try {
    response = await fetch(route, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers,
      cache: "no-store",
      signal: AbortSignal.any([signal, AbortSignal.timeout(DEADLINE_MS)]),
    });
    bytes = await response.arrayBuffer();
  } catch (error) {
    signal.throwIfAborted();
    const what = error.name === "TimeoutError" ? "did not answer in time" : "cannot be reached";
    const message = `The server ${what}. Check that sqlverdict serve is running.`;
    throw new ServerError(message, { passes: true });
  }
  signal.throwIfAborted();
  if (response.ok) return bytes;
  const { code, text } = errorBody(bytes);
  const why = typeof text === "string" ? `: ${text}` : ".";
  const passes = response.status > 500 || response.status === 429;
  throw new ServerError(`The server answered HTTP ${response.status}${why}`, { code, passes });
}

function errorBody(bytes) {
  try {
    const { code, message, detail } = JSON.parse(new TextDecoder().decode(bytes));
    return { code, text: message ?? detail };
  } catch {
    return {}; // a proxy's own error page
  }
}

/** Call it on the code `unauthorized`. `resume` runs once a key is given. */
export function askForKey(resume) {
  const [form, field, complaint] = ["key-form", "key", "key-problem"].map(byId);
  waitingForKey.add(resume);
  form.hidden = false;
  complaint.textContent = hasKey() ? WRONG_KEY : "";
  field.focus();
  field.select();
  form.onsubmit = (event) => {
    event.preventDefault();
    const given = field.value.trim();
    const isPossible = /^[!-~]+$/.test(given);
    complaint.textContent = isPossible ? "" : IMPOSSIBLE_KEY;
    if (!isPossible) return;
    key = given;
    const due = [...waitingForKey];
    waitingForKey.clear();
    for (const one of due) one();
  };
}

/** Call it when the server has answered. */
export function stopAskingForKey() {
  if (byId("key-form").hidden) return;
  byId("key-form").hidden = true;
  byId("key").value = "";
  byId("gold").focus();
}
