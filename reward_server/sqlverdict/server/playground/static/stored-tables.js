// Turns a SQLite file's records into named columns and cells, as a query would show them.

import { hasWord, isWord, tokenTree, unquoteName } from "./sql.js";
import { SqliteFile } from "./sqlite-file.js";

const CONSTRAINTS = ["CONSTRAINT", "PRIMARY", "UNIQUE", "CHECK", "FOREIGN"];
const AFTER_A_TYPE =
  /^(CONSTRAINT|PRIMARY|NOT|NULL|UNIQUE|CHECK|DEFAULT|COLLATE|REFERENCES|GENERATED|AS)$/i;

/** {name, columns, rows} of each table. Columns that are computed when read are left out. */
export function storedTables(buffer) {
  const file = new SqliteFile(buffer);
  return file
    .tables()
    .filter(({ name }) => !name.startsWith("sqlite_"))
    .map(({ name, root, sql }) => {
      const { columns, stored, rowidColumn } = layout(sql);
      const rows = [...file.records(root)].map(({ rowid, values }) =>
        columns.map((column) => {
          const value = values[stored.indexOf(column)] ?? (column === rowidColumn ? rowid : null);
          return asCell(value, column.isReal);
        }),
      );
      return { name, columns: columns.map((column) => column.name), rows };
    });
}

function layout(sql) {
  const tokens = tokenTree(sql);
  const definitions = splitAtCommas(tokens.find(Array.isArray));
  const isConstraint = ([first]) => CONSTRAINTS.some((word) => isWord(first, word));
  const columns = definitions
    .filter((words) => !isConstraint(words))
    .filter((words) => !hasWord(words, "AS") || hasWord(words.slice(1), "STORED"))
    .map(([name, ...words]) => {
      const end = words.findIndex((word) => Array.isArray(word) || AFTER_A_TYPE.test(word));
      const type = words.slice(0, end < 0 ? undefined : end).map(unquoteName).join(" ");
      const isReal = /REAL|FLOA|DOUB/i.test(type) && !/INT|CHAR|CLOB|TEXT|BLOB/i.test(type);
      return { name: unquoteName(name), type, isReal, isKey: hasWord(words, "PRIMARY") };
    });

  const listed = definitions.find((words) => isConstraint(words) && hasWord(words, "PRIMARY"));
  const named = ([name]) =>
    columns.find((column) => column.name.toLowerCase() === unquoteName(name).toLowerCase());
  const key = listed
    ? splitAtCommas(listed[listed.findIndex((word) => isWord(word, "PRIMARY")) + 2]).map(named)
    : columns.filter((column) => column.isKey);
  if (hasWord(tokens.slice(tokens.findIndex(Array.isArray)), "WITHOUT")) {
    return { columns, stored: [...new Set([...key, ...columns])] };
  }
  const isRowid = key.length === 1 && isWord(key[0].type, "INTEGER");
  return { columns, stored: columns, rowidColumn: isRowid ? key[0] : null };
}

function splitAtCommas(tokens) {
  const parts = [[]];
  for (const token of tokens) {
    if (token === ",") parts.push([]);
    else parts.at(-1).push(token);
  }
  return parts;
}

/** In the form that /execute gives. SQLite stores a whole REAL as an integer. */
function asCell(value, isReal) {
  if (value === null || typeof value === "string") return value;
  if (value instanceof Uint8Array) {
    return `x'${Array.from(value, (byte) => byte.toString(16).padStart(2, "0")).join("")}'`;
  }
  if (Math.abs(Number(value)) === Infinity) return value > 0 ? "Inf" : "-Inf";
  const needsPoint = (isReal || typeof value === "number") && !/[.e]/.test(String(value));
  return { number: `${value}${needsPoint ? ".0" : ""}` };
}
