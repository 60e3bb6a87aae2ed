// Asks for a verdict and fills in all that stands below the form: the verdict, both results, the
// counterexample and the same call with curl.

import * as api from "./api.js";
import { differences } from "./differences.js";
import { byId, counted, element, fill, hint, problem, rowsPanel, textPanel } from "./dom.js";
import { readRequest } from "./form.js";
import { asRun, tokenTree, unquoteName } from "./sql.js";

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
    if (error.code === "unauthorized") api.askForKey(judge);
    return;
  }
  clear();
  api.stopAskingForKey();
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

// The server's verdict, in its own word and in plain ones.

const STATUSES = {
  match: ["good", "✓", "The candidate returns what gold returns."],
  mismatch: ["bad", "✕", "The candidate returns something else."],
  coincidence: ["warn", "!", "Right by luck: it matches on this database, but not on a variant."],
  no_sql: ["bad", "✕", "The completion holds nothing to run."],
  rejected: ["bad", "✕", "The sandbox runs only a single read-only query with no randomness."],
  error: ["bad", "✕", "SQLite refused the candidate."],
  timeout: ["bad", "✕", "The candidate ran over its budget."],
  limit: ["bad", "✕", "The candidate went over a limit on length, rows or memory."],
  gold_error: ["fault", "?", "The task is at fault, so the candidate was not judged."],
  unknown_db: ["fault", "?", "The task is at fault: the server has no such database."],
};
const UNCHECKED = [
  "warn",
  "!",
  "Unchecked: it matches on this database, but no variant could test it, so it may be luck.",
];

function verdictBanner({ status, reward, detail, variants_checked: checked }) {
  // The field is absent where no variants were asked for.
  const unchecked = status === "match" && checked === 0;
  const [tone, sign, meaning] = unchecked ? UNCHECKED : (STATUSES[status] ?? ["fault", "?", ""]);
  const held = status === "match" && checked > 0 && ` It holds on ${counted(checked, "variant")}.`;
  return element(
    "div",
    { className: `verdict ${tone}` },
    element("span", { className: "sign", ariaHidden: "true" }, sign),
    element(
      "div",
      {},
      element("h2", {}, status),
      element("p", {}, meaning, held),
      detail && element("p", { className: "detail" }, detail),
    ),
    element("p", { className: "reward" }, "reward ", element("b", {}, String(reward))),
  );
}

// Fetches what gold and the candidate return, and lays the two side by side.

const ROWS_FETCHED = 1000;
const LARGE_ROWS_FETCHED = 10;
const COMPARED = ["match", "mismatch", "coincidence"];
const TASK_FAULTS = ["gold_error", "unknown_db"];

async function resultsView(request, verdict, signal) {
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

// The generated database on which a lucky candidate went wrong.

// Any row of a variant may be the one that tells the queries apart.
const ROWS_SHOWN = 100;

let downloadUrl = null;

/** What each query gave on the variant. It needs no further request. */
function counterexampleSummary({ counterexample, variant_results: returned }) {
  return [
    element(
      "h2",
      {},
      `Counterexample: variant ${counterexample} `,
      hint("a small generated database with the same schema"),
    ),
    element(
      "div",
      { className: "pair" },
      textPanel("Gold returns", returned.gold),
      textPanel("The candidate returns", returned.candidate),
    ),
  ];
}

async function variantView({ items: [item], compare, keep_distinct }, verdict, signal) {
  const number = verdict.counterexample;
  const wanted = { db_id: item.db_id, gold_sql: item.gold_sql, number, compare, keep_distinct };
  const file = await api.variant(wanted, signal);
  const tables = (await api.variantTables(wanted, signal)).filter(({ rows }) => rows.length);
  if (downloadUrl) URL.revokeObjectURL(downloadUrl);
  downloadUrl = URL.createObjectURL(new Blob([file], { type: "application/vnd.sqlite3" }));
  const download = `variant-${number}.sqlite`;
  const link = element("a", { href: downloadUrl, download }, `Download ${download}`);
  return [tablesView(tables, [item.gold_sql, verdict.sql]), element("p", {}, link)];
}

function tablesView(tables, queries) {
  const words = queries.flatMap((sql) => tokenTree(sql).flat(Infinity));
  const names = new Set(words.map((word) => unquoteName(word).toLowerCase()));
  const isNamed = ({ name }) => names.has(name.toLowerCase());
  const others = tables.filter((table) => !isNamed(table));
  const show = (table) => rowsPanel(`Table ${table.name}`, table, { leading: ROWS_SHOWN });
  return [
    tables.filter(isNamed).map(show),
    others.length > 0 &&
      element(
        "details",
        { open: others.length === tables.length },
        element("summary", {}, `Tables that the queries do not name (${others.length})`),
        others.map(show),
      ),
  ];
}

// The request as a command for a POSIX shell.

// Linux refuses a single argument of 128 KB, but the shell's own printf takes it.
const LONGEST_ARGUMENT = 100_000;
// These would not survive being copied and pasted into a terminal.
const INVISIBLE = /(?![ \n])[\p{Cc}\p{Cf}\p{Z}]/gu;

const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const escaped = (char) =>
  char.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

const fields = (object) =>
  Object.entries(object).map(([name, value]) => `"${name}": ${JSON.stringify(value)}`);

const asJson = ({ items: [item], ...options }) =>
  `{${fields(options).join(", ")}, "items": [{\n    ${fields(item).join(",\n    ")}}]}`;

function command(request, needsKey) {
  const body = asJson(request).replace(INVISIBLE, escaped);
  const piped = new TextEncoder().encode(body).length > LONGEST_ARGUMENT;
  const url = new URL("reward", location.origin + location.pathname).href;
  const lines = [
    `curl -sS ${quote(url)}`,
    "-H 'Content-Type: application/json'",
    needsKey && '-H "Authorization: Bearer $SQLVERDICT_API_KEY"',
    piped ? "-d @-" : `-d ${quote(body)}`,
  ];
  return (piped ? `printf %s ${quote(body)} | ` : "") + lines.filter(Boolean).join(" \\\n  ");
}

function curlView(request, needsKey) {
  const text = command(request, needsKey);
  const shown = element("pre", { className: "box", tabIndex: 0 }, text);
  const said = element("span", { className: "hint", ariaLive: "polite" });
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      said.textContent = "Copied.";
    } catch {
      // Browsers give no clipboard to a page on plain HTTP from another machine.
      getSelection().selectAllChildren(shown);
      said.textContent = "Selected. Press Ctrl+C to copy.";
    }
  };
  const button = element("button", { type: "button", onclick: copy }, "Copy");
  return [
    element(
      "div",
      { className: "row heading" },
      element("h2", {}, "The same call with curl"),
      element("span", { className: "row" }, said, button),
    ),
    shown,
    needsKey && hint("It reads the key from SQLVERDICT_API_KEY in your shell."),
  ];
}
