// Asks for a verdict and fills in all that stands below the form: the verdict, both results, the
// counterexample and the same call with curl.

import * as api from "./api.js";
import { byId, counted, element, fill, hint, textPanel } from "./dom.js";
import { asCompletion, readRequest } from "./form.js";
import { tokens, unquoteName } from "./sql.js";
import { rowsPanel } from "./tables.js";
import { cancelled, showProblem, waiting } from "./waiting.js";

const PARTS = ["verdict", "suggestion", "problem", "results", "counterexample", "call"];

let latest = new AbortController();

/** Drops any reply still on its way, and dims what no longer belongs to the form. */
export function outdate(reason) {
  latest.abort();
  byId("outcome").classList.add("outdated");
  for (const stale of byId("outcome").querySelectorAll(".problem, .suggestion, section .waiting")) {
    stale.remove();
  }
  if (byId("progress").textContent !== reason) fill(byId("progress"), reason);
}

/** `reveal` scrolls to the outcome, which on a small screen lies below the edge. */
export async function judge({ reveal = false } = {}) {
  if (!byId("question").reportValidity()) return outdate("Variants must be from 0 to 256.");
  outdate(waiting("Judging…", cancel));
  const { signal } = (latest = new AbortController());
  const request = readRequest();
  const show = (...parts) => {
    if (!reveal || signal.aborted) return;
    const found = parts.map((part) => byId("outcome").querySelector(part));
    for (const part of found) part?.scrollIntoView({ block: "nearest" });
  };
  show("#progress");
  let verdict;
  try {
    verdict = await api.reward(request, signal);
  } catch (error) {
    if (signal.aborted) return;
    clear();
    showProblem(byId("problem"), "No verdict", error, judgeAgain);
    show("#problem");
    if (error.code === "unauthorized") api.askForKey(judge);
    return;
  }
  clear();
  api.stopAskingForKey();
  fill(byId("verdict"), verdictBanner(verdict));
  fill(byId("call"), curlView(request, api.hasKey()));
  const loads = [
    load(byId("results"), "The rows", resultsView(request, verdict, signal), signal),
    verdict.counterexample &&
      load(byId("counterexample"), "The variant", variantView(request, verdict, signal), signal),
    suggestCompletion(request, verdict, signal),
  ];
  await Promise.all(loads);
  // The last one wins where they do not all fit.
  show("tr.wrong", ".pair > :last-child tr.wrong", "#suggestion", "#verdict");
}

function cancel() {
  outdate(cancelled(judgeAgain));
  byId("judge").focus(); // the button that was pressed has gone
}

function judgeAgain({ asked }) {
  if (asked) byId("judge").focus();
  judge();
}

function clear() {
  for (const id of [...PARTS, "progress"]) fill(byId(id));
  byId("outcome").classList.remove("outdated");
}

/** The verdict stands even if what illustrates it cannot be had. */
async function load(place, what, view, signal) {
  fill(place, waiting("Loading…", cancel));
  try {
    const content = await view;
    if (!signal.aborted) fill(place, content);
  } catch (error) {
    if (!signal.aborted) showProblem(place, `${what} could not be fetched`, error, judgeAgain);
  }
}

// A model's reply that was judged as if it were a query.

const MARKS_OF_A_COMPLETION = /^\s*(```|<\w+>|\[\s*\{)|<\/\w+>\s*$/;

/** The server's own extraction decides whether the text holds a query that it is not itself. */
async function suggestCompletion(request, { status }, signal) {
  const [{ sql, ...task }] = request.items;
  if (sql === undefined || !["error", "rejected"].includes(status)) return;
  const items = [{ ...task, completion: asCompletion(sql) }];
  const other = await api.reward({ ...request, variants: 0, items }, signal).catch(() => null);
  if (!other || signal.aborted) return;
  const isInside = other.sql && tokens(other.sql).join() !== tokens(sql).join();
  const startsAsQuery = /^(select|with)$/i.test(tokens(sql)[0]);
  // Part of a broken query is no better than the whole.
  const isBetter = isInside && !(other.cause === "syntax" && startsAsQuery);
  if (!isBetter && !MARKS_OF_A_COMPLETION.test(sql)) return;
  const onclick = () => {
    byId("judge").focus();
    byId("question").querySelector("[value=completion]").click();
  };
  const text = "This looks like a model's completion, but the whole text was run as SQL.";
  const button = element("button", { type: "button", onclick }, "Judge it as a completion");
  fill(byId("suggestion"), element("p", { className: "suggestion row" }, text, button));
}

// The server's verdict, in its own word and in plain ones.

const STATUSES = {
  match: ["good", "✓", "The candidate returns what gold returns."],
  mismatch: ["bad", "✕", "The candidate returns something else."],
  coincidence: ["warn", "!", "Right by luck: it matches on this database, but not on a variant."],
  no_sql: ["bad", "✕", "The completion holds nothing to run."],
  rejected: ["bad", "✕", "The sandbox runs only a single read-only query with no randomness."],
  error: ["bad", "✕", "The database refused the candidate."],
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

const TASK_FAULTS = ["gold_error", "unknown_db"];
const COMPARED = ["match", "mismatch", "coincidence"];

async function resultsView({ items: [item], compare, keep_distinct }, verdict, signal) {
  if (TASK_FAULTS.includes(verdict.status)) return [];
  // A candidate that failed is not run again, since it may have failed by taking long.
  const { db_id, gold_sql } = item;
  const ran = COMPARED.includes(verdict.status);
  const asked = ran ? item : { db_id, gold_sql, completion: null };
  const diff = await api.diff({ ...asked, compare, keep_distinct }, signal);
  const where = diff.test_suite ? `${diff.test_suite} of the test suite` : db_id;
  if (diff.test_suite) diff.notes.push(`The results match on ${db_id} itself.`);
  return [
    element("h2", {}, `Results on ${where}`),
    "completion" in item && verdict.sql && textPanel("SQL found in the completion", verdict.sql),
    diffView(ran ? diff : { ...diff, detail: verdict.detail }),
  ];
}

function diffView({ gold, candidate, detail, notes }) {
  const hasFault = Boolean(gold.wrong_count || candidate?.wrong_count);
  const said = notes.length || detail ? notes : ["No differences on this database."];
  return [
    element(
      "div",
      { className: "pair" },
      rowsPanel("Gold", gold, { hasFault }),
      candidate
        ? rowsPanel("Candidate", candidate, { hasFault })
        : textPanel("Candidate", `No result: ${detail}`),
    ),
    said.length > 0 &&
      element("ul", { className: "notes" }, said.map((note) => element("li", {}, note))),
  ];
}

// The generated database on which a lucky candidate went wrong.

// Any row of a variant may be the one that tells the queries apart.
const ROWS_SHOWN = 100;
const DECIDING = "A row marked ● affects the result of one query and not of the other.";

let downloadUrl = null;

async function variantView({ items: [item], compare, keep_distinct }, verdict, signal) {
  const { counterexample: number, variant_results: returned } = verdict;
  const { db_id, gold_sql } = item;
  const diff = await api.diff({ ...item, compare, keep_distinct, counterexample: number }, signal);
  const file = await api.variant({ db_id, gold_sql, number, compare, keep_distinct }, signal);
  if (downloadUrl) URL.revokeObjectURL(downloadUrl);
  downloadUrl = URL.createObjectURL(new Blob([file], { type: "application/vnd.sqlite3" }));
  const download = `variant-${number}.sqlite`;
  const tables = diff.tables.filter(({ row_count: count }) => count);
  const inWords = () =>
    element(
      "div",
      { className: "pair" },
      textPanel("Gold", returned.gold),
      textPanel("Candidate", returned.candidate),
    );
  return [
    element(
      "h2",
      {},
      `Counterexample: variant ${number} `,
      hint("a small generated database with the same schema"),
    ),
    diff.gold ? diffView(diff) : inWords(),
    tables.some(({ wrong_count: count }) => count) && hint(DECIDING),
    tablesView(tables, [gold_sql, verdict.sql]),
    element("p", {}, element("a", { href: downloadUrl, download }, `Download ${download}`)),
  ];
}

function tablesView(tables, queries) {
  const names = new Set(queries.flatMap(tokens).map((word) => unquoteName(word).toLowerCase()));
  const isNamed = ({ name }) =>
    [name, ...tokens(name).slice(-1).map(unquoteName)].some((one) => names.has(one.toLowerCase()));
  const others = tables.filter((table) => !isNamed(table));
  const options = { leading: ROWS_SHOWN, verb: "tell the queries apart" };
  const show = (table) => {
    const inSight = table.columns.map((column) => isNamed(table) && isNamed(column));
    return rowsPanel(`Table ${table.name}`, table, { ...options, inSight });
  };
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
