// A database's tables, columns, keys and sample values.

import { cellText } from "./cells.js";
import { element, hint } from "./dom.js";

const MOST_TABLES_OPEN = 8;

export function schemaView(tables) {
  if (!tables.length) return hint("This database has no tables.");
  const samples = element("input", { type: "checkbox" });
  return [
    element("label", { className: "hint" }, samples, " Show sample values"),
    tables.map((table) =>
      element(
        "details",
        { open: tables.length <= MOST_TABLES_OPEN },
        element(
          "summary",
          {},
          element("code", {}, table.name),
          table.kind !== "table" && [" ", hint(table.kind)],
        ),
        element("ul", {}, table.columns.map((column) => columnView(column, table.foreign_keys))),
      ),
    ),
  ];
}

function columnView({ name, type, primary_key: isKey, samples }, foreignKeys) {
  const parents = foreignKeys.filter((key) => key.columns.includes(name));
  const facts = [type, isKey && "key", ...parents.map((key) => `→ ${key.table}`)];
  return element(
    "li",
    {},
    element("code", {}, name),
    hint(facts.filter(Boolean).join(" ")),
    element("span", { className: "hint samples" }, samples.map(cellText).join(", ")),
  );
}
