// Fetches what gold and the candidate return, and lays the two side by side.

import * as api from "./api.js";
import { differences } from "./differences.js";
import { element } from "./dom.js";
import { asRun } from "./sql.js";
import { rowsPanel, textPanel } from "./table.js";

const ROWS_FETCHED = 1000;
const LARGE_ROWS_FETCHED = 10;
const COMPARED = ["match", "mismatch", "coincidence"];
const TASK_FAULTS = ["gold_error", "unknown_db"];

export async function resultsView(request, verdict, signal) {
  if (TASK_FAULTS.includes(verdict.status)) return [];
  const [item] = request.items;
  const queries = [item.gold_sql, ...(COMPARED.includes(verdict.status) ? [verdict.sql] : [])];
  const [gold, candidate = { detail: `No result: ${verdict.detail}` }] = await Promise.all(
    queries.map((sql) => fetchRows(item.db_id, asRun(sql, request), signal)),
  );
  const marks = gold.rows && candidate.rows ? differences(gold, candidate, request, verdict) : {};
  const notes = marks.notes ?? [];
  if (queries.some((sql) => asRun(sql, request) !== sql)) {
    const without = request.keep_distinct ? "" : ", without DISTINCT";
    notes.push(`The queries ran as Spider's evaluator rewrites them${without}.`);
  }
  const side = (title, result, marked) =>
    result.rows ? rowsPanel(title, result, { marks: marked }) : textPanel(title, result.detail);
  return [
    element("h2", {}, `Results on ${item.db_id}`),
    "completion" in item && verdict.sql && textPanel("SQL found in the completion", verdict.sql),
    element(
      "div",
      { className: "pair" },
      side("Gold", gold, marks.gold),
      side("Candidate", candidate, marks.candidate),
    ),
    notes.length > 0 &&
      element("ul", { className: "notes" }, notes.map((note) => element("li", {}, note))),
  ];
}

/** The reply of /execute, or only a `detail` that says why there are no rows. */
async function fetchRows(dbId, sql, signal) {
  const fetchUpTo = (most) => api.execute({ db_id: dbId, sql, max_rows: most }, signal);
  let reply = await fetchUpTo(ROWS_FETCHED);
  if (reply.status === "limit") reply = await fetchUpTo(LARGE_ROWS_FETCHED);
  return reply.status === "ok" ? reply : { detail: `The rows cannot be shown: ${reply.detail}` };
}
