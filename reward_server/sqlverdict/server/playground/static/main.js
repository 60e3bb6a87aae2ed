// Opens the page and wires its controls.

import * as api from "./api.js";
import { byId, element, fill, hint, problem } from "./dom.js";
import { examplesFor, schemaView, showModeOptions, writeExample } from "./form.js";
import { judge, outdate } from "./outcome.js";

const DATABASES_TRIED = 10;
const UNREADABLE = ["unknown_db", "database_error"];

let latest = new AbortController();
// Queries that the user typed are never replaced unasked.
let edited = false;

function supersede() {
  latest.abort();
  latest = new AbortController();
  return latest.signal;
}

async function open() {
  const signal = supersede();
  const fail = (...why) => fill(byId("opening-problem"), problem(...why, open));
  fill(byId("opening-problem"));
  try {
    const names = await api.databases(signal);
    if (!names.length) {
      return fail("No databases", "Put a SQLite file in a folder that the server's --db names.");
    }
    const [name, tables] = await firstReadable(names, signal);
    fill(byId("database"), names.map((value) => element("option", { value }, value)));
    byId("database").value = name;
    byId("workbench").hidden = false;
    api.stopAskingForKey();
    showDatabase(tables);
  } catch (error) {
    if (signal.aborted) return;
    if (error.code === "unauthorized") api.askForKey(open);
    else fail("The playground cannot start", error.message);
  }
}

async function firstReadable(names, signal) {
  const tried = names.toSorted((one, other) => (other === "shop") - (one === "shop"));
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
  outdate("Loading the database…");
  fill(byId("schema"), hint("Loading…"));
  fill(byId("examples"));
  const tables = await api.tables(byId("database").value, signal).catch((error) => error);
  if (signal.aborted) return;
  showDatabase(tables);
}

/** Takes the tables, or the error that came in their place. */
function showDatabase(tables) {
  if (tables instanceof Error) {
    const failure = problem("No schema", tables.message, changeDatabase);
    fill(byId("schema"), Object.assign(failure, { role: "alert" }));
    byId("schema-panel").open = true;
    showCurrentExample(null, "");
    showModeOptions();
    return judge();
  }
  fill(byId("schema"), schemaView(tables));
  const buttons = examplesFor(tables).map((example) => {
    const button = element("button", { type: "button" }, example.title);
    button.onclick = () => {
      edited = false;
      writeExample(example);
      showCurrentExample(button, example.story);
      judge();
    };
    return button;
  });
  fill(byId("examples"), buttons);
  if (edited) judge();
  else buttons[0].click();
}

function showCurrentExample(current, story) {
  for (const button of byId("examples").children) button.ariaCurrent = String(button === current);
  byId("story").textContent = story;
}

const form = byId("question");
form.addEventListener("submit", (event) => {
  event.preventDefault();
  judge();
});
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  judge();
});
form.addEventListener("input", ({ target }) => {
  if (target.matches("textarea") && !edited) {
    edited = true;
    showCurrentExample(null, "Your own queries.");
  }
  showModeOptions();
  outdate("Changed. Press Judge for a new verdict.");
  if (target.matches("select, [type=radio], [type=checkbox]")) judge();
});
byId("database").addEventListener("change", changeDatabase);
// On a narrow screen the schema would push the queries out of sight.
byId("schema-panel").open = !matchMedia("(max-width: 60rem)").matches;
open();
