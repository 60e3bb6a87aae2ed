// The generated database on which a lucky candidate went wrong.

import * as api from "./api.js";
import { element, hint } from "./dom.js";
import { tokenTree, unquoteName } from "./sql.js";
import { storedTables } from "./stored-tables.js";
import { rowsPanel, textPanel } from "./table.js";

const DETAIL =
  /^on variant \d+, gold returned ([^]*) and the candidate (?:returned |(?=failed))([^]*)$/;

// Any row of a variant may be the one that tells the queries apart.
const ROWS_SHOWN = 100;

let downloadUrl = null;

/** What each query gave on the variant. It needs no further request. */
export function counterexampleSummary({ counterexample, detail }) {
  const parts = detail.split(" and the candidate ").length === 2 && DETAIL.exec(detail);
  return [
    element(
      "h2",
      {},
      `Counterexample: variant ${counterexample} `,
      hint("a small generated database with the same schema"),
    ),
    parts
      ? element(
          "div",
          { className: "pair" },
          textPanel("Gold returns", parts[1]),
          textPanel("The candidate returns", parts[2]),
        )
      : element("pre", { className: "box" }, detail),
  ];
}

export async function variantView({ items: [item], compare, keep_distinct }, verdict, signal) {
  const number = verdict.counterexample;
  const wanted = { db_id: item.db_id, gold_sql: item.gold_sql, number, compare, keep_distinct };
  const file = await api.variant(wanted, signal);
  if (downloadUrl) URL.revokeObjectURL(downloadUrl);
  downloadUrl = URL.createObjectURL(new Blob([file], { type: "application/vnd.sqlite3" }));
  const download = `variant-${number}.sqlite`;
  const link = element("a", { href: downloadUrl, download }, `Download ${download}`);
  return [tablesView(file, [item.gold_sql, verdict.sql]), element("p", {}, link)];
}

function tablesView(file, queries) {
  let tables;
  try {
    tables = storedTables(file).filter(({ rows }) => rows.length);
  } catch {
    return element("p", {}, "The page cannot read this variant's tables. Open the file instead.");
  }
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
