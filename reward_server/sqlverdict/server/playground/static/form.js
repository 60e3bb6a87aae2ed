// The form's fields, to and from a request.

import { byId } from "./dom.js";

const DEFAULT_VARIANTS = 16;
const MODES = {
  fair: "fair: duplicates count; column order, ties and float noise do not.",
  loose: "loose: as fair, with added columns and floats rounded to two places.",
  bird: "bird: equal sets of rows, exact values, columns in gold's order.",
  spider: "spider: Spider's execution check, which removes DISTINCT.",
};

const kind = () => byId("question").elements.kind;

export function readRequest() {
  const text = byId("candidate").value;
  const item = { db_id: byId("database").value, gold_sql: byId("gold").value };
  if (kind().value === "sql") item.sql = text;
  else item.completion = asMessages(text) ?? text;
  const { value: ordered, disabled } = byId("ordered");
  if (ordered && !disabled) item.ordered = ordered === "true";
  const request = { compare: byId("mode").value, variants: byId("variants").valueAsNumber };
  if (request.compare === "spider" && byId("distinct").checked) request.keep_distinct = true;
  return { ...request, items: [item] };
}

function asMessages(text) {
  try {
    const messages = JSON.parse(text);
    return messages.length && messages.every(({ role }) => role) ? messages : null;
  } catch {
    return null;
  }
}

export function writeExample(example) {
  byId("gold").value = example.gold;
  byId("candidate").value = example.candidate;
  kind().value = example.kind ?? "sql";
  byId("mode").value = "fair";
  byId("variants").value = example.variants ?? DEFAULT_VARIANTS;
  byId("ordered").value = "";
  showModeOptions();
}

export function showModeOptions() {
  const mode = byId("mode").value;
  byId("mode-help").textContent = MODES[mode];
  byId("distinct-option").hidden = mode !== "spider";
  byId("ordered").disabled = mode === "bird";
}
