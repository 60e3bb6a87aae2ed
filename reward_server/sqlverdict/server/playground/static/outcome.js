// Asks for a verdict and fills in all that stands below the form.

import * as api from "./api.js";
import { counterexampleSummary, variantView } from "./counterexample.js";
import { curlView } from "./curl.js";
import { byId, element, fill, hint, problem } from "./dom.js";
import { readRequest } from "./form.js";
import { askForKey, stopAskingForKey } from "./key.js";
import { resultsView } from "./results.js";
import { verdictBanner } from "./verdict.js";

const PARTS = ["verdict", "problem", "results", "counterexample", "call"];

let latest = new AbortController();

/** Drops any reply still on its way, and dims what no longer belongs to the form. */
export function outdate(reason) {
  latest.abort();
  byId("outcome").classList.add("outdated");
  if (byId("progress").textContent !== reason) byId("progress").textContent = reason;
}

export async function judge() {
  if (!byId("question").reportValidity()) return;
  outdate("Judging…");
  const { signal } = (latest = new AbortController());
  const request = readRequest();
  let verdict;
  try {
    verdict = await api.reward(request, signal);
  } catch (error) {
    if (signal.aborted) return;
    clear();
    fill(byId("problem"), problem("No verdict", error.message, judgeAgain));
    if (error.status === 401) askForKey(judge);
    return;
  }
  clear();
  stopAskingForKey();
  fill(byId("verdict"), verdictBanner(verdict));
  fill(byId("call"), curlView(request, api.hasKey()));
  load(byId("results"), "The rows", resultsView(request, verdict, signal), signal);
  if (verdict.counterexample) {
    const tables = element("div", { className: "stack" });
    fill(byId("counterexample"), counterexampleSummary(verdict), tables);
    load(tables, "The variant", variantView(request, verdict, signal), signal);
  }
}

function judgeAgain() {
  byId("judge").focus(); // the button that was pressed is about to go
  judge();
}

function clear() {
  for (const id of [...PARTS, "progress"]) fill(byId(id));
  byId("outcome").classList.remove("outdated");
}

/** The verdict stands even if what illustrates it cannot be had. */
async function load(place, what, view, signal) {
  const waiting = hint("Loading…");
  fill(place, waiting);
  try {
    const content = await view;
    if (!signal.aborted) fill(place, content);
  } catch (error) {
    if (signal.aborted) return waiting.remove();
    const failure = problem(`${what} could not be fetched`, error.message, judgeAgain);
    fill(place, Object.assign(failure, { role: "alert" }));
  }
}
