// Opens the page and wires its controls.

import * as api from "./api.js";
import { byId, element, fill } from "./dom.js";
import { isOwn, memory, remember } from "./drafts.js";
import {
  examplesFor,
  readFields,
  schemaView,
  showModeOptions,
  writeExample,
  writeFields,
} from "./form.js";
import { judge, outdate } from "./outcome.js";
import { cancelled, showProblem, waiting } from "./waiting.js";

const DATABASES_TRIED = 10;
const UNREADABLE = ["unknown_db", "database_error"];
const KEPT = "Your own queries. They are kept until you close this tab.";
const NOT_KEPT = "Your own queries. The browser cannot store them, so a reload would lose them.";

let latest = new AbortController();
let examples = [];

function supersede() {
  latest.abort();
  latest = new AbortController();
  return latest.signal;
}

function cancel(place, retry) {
  latest.abort();
  fill(place, cancelled(retry));
}

async function open() {
  const place = byId("opening-problem");
  const signal = supersede();
  fill(place, waiting("Loading…", () => cancel(place, open)));
  try {
    const names = await api.databases(signal);
    if (!names.length) {
      const message = "Put a SQLite file in a folder that the server's --db names.";
      return showProblem(place, "No databases", { message, passes: true }, open);
    }
    const [name, tables] = await firstReadable(names, signal);
    fill(place);
    fill(byId("database"), names.map((value) => element("option", { value }, value)));
    const isSame = memory.form?.database === name;
    writeFields({ ...memory.form, database: name });
    byId("workbench").hidden = false;
    api.stopAskingForKey();
    showDatabase(tables, isSame);
  } catch (error) {
    if (signal.aborted) return;
    if (error.code !== "unauthorized") {
      return showProblem(place, "The playground cannot start", error, open);
    }
    fill(place);
    api.askForKey(open);
  }
}

async function firstReadable(names, signal) {
  const last = memory.form?.database;
  const tried = names.includes(last)
    ? [last]
    : names.toSorted((one, other) => (other === "shop") - (one === "shop"));
  let failure;
  for (const name of tried.slice(0, DATABASES_TRIED)) {
    try {
      return [name, await api.tables(name, signal)];
    } catch (error) {
      if (!UNREADABLE.includes(error.code)) throw error;
      failure ??= error;
    }
  }
  return [tried[0], failure];
}

async function changeDatabase() {
  const signal = supersede();
  const cancelSchema = () => {
    cancel(byId("schema"), changeDatabase);
    if (!isOwn()) outdate(cancelled(changeDatabase));
  };
  fill(byId("schema"), waiting("Loading…", cancelSchema));
  examples = [];
  showChoices();
  // The user's own queries need no schema, and an example is about to be replaced.
  if (isOwn()) judge();
  else outdate(waiting("Loading the database…", cancelSchema));
  const tables = await api.tables(byId("database").value, signal).catch((error) => error);
  if (!signal.aborted) showDatabase(tables, false, isOwn());
}

/** Takes the tables, or the error that came in their place. */
function showDatabase(tables, keepsExample, isJudged = false) {
  if (tables instanceof Error) {
    showProblem(byId("schema"), "No schema", tables, changeDatabase);
    byId("schema-panel").open = true;
    if (tables.code === "unauthorized") api.askForKey(changeDatabase);
  } else {
    fill(byId("schema"), schemaView(tables));
    examples = examplesFor(tables);
  }
  // Queries that the user typed are never replaced unasked.
  if (!isOwn() && examples.length) {
    const kept = keepsExample && examples.find(({ title }) => title === memory.current);
    memory.current = (kept || examples[0]).title;
    if (!kept) writeExample(examples[0]);
  }
  showChoices();
  if (!isJudged) judge();
}

/** A button for each example and each draft, and the story of the current one. */
function showChoices() {
  const focused = document.activeElement.closest("#examples button")?.textContent;
  const choice = (title, id, choose, className = "") => {
    const onclick = () => {
      memory.current = id;
      choose();
    };
    const ariaCurrent = String(memory.current === id);
    return element("button", { type: "button", className, ariaCurrent, onclick }, title);
  };
  const buttons = [
    ...examples.map((one) => choice(one.title, one.title, () => showExample(one))),
    ...memory.drafts.map((_, at) =>
      choice(`Your queries${at ? ` ${at + 1}` : ""}`, at, () => showDraft(at), "own"),
    ),
  ];
  fill(byId("examples"), buttons);
  buttons.find(({ textContent }) => textContent === focused)?.focus();
  byId("discard").hidden = !isOwn();
  save();
}

function save() {
  const own = remember(readFields()) ? KEPT : NOT_KEPT;
  const example = examples.find(({ title }) => title === memory.current);
  const story = isOwn() ? own : (example?.story ?? "");
  if (byId("story").textContent !== story) byId("story").textContent = story;
}

function showExample(example) {
  writeFields({ mode: "fair", ordered: "" });
  writeExample(example);
  showChoices();
  judge();
}

function showDraft(at) {
  const before = byId("database").value;
  writeFields(memory.drafts[at]);
  if (byId("database").value !== before) return changeDatabase();
  showChoices();
  judge();
}

const form = byId("question");
form.addEventListener("submit", (event) => {
  event.preventDefault();
  judge({ reveal: true });
});
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  judge({ reveal: true });
});
form.addEventListener("input", ({ target }) => {
  if (target.matches("textarea") && !isOwn()) {
    // A new draft, so that changing an example does not overwrite an earlier one.
    memory.current = memory.drafts.push(readFields()) - 1;
    showChoices();
  }
  save();
  showModeOptions();
  outdate("Changed. Press Judge for a new verdict.");
  if (target.matches("select, [type=radio], [type=checkbox]")) judge();
});
byId("discard").addEventListener("click", () => {
  if (!confirm("Discard these queries?")) return;
  memory.drafts.splice(memory.current, 1);
  memory.current = null;
  if (examples.length) byId("examples").firstChild.click();
  else showChoices();
  byId("gold").focus();
});
byId("database").addEventListener("change", changeDatabase);
// On a narrow screen the schema would push the queries out of sight.
byId("schema-panel").open = !matchMedia("(max-width: 60rem)").matches;
open();
