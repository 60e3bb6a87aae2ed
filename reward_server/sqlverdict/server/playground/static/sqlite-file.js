// Reads the tables of a small SQLite file, as a query would show them. A variant is served only as
// a file, and this is far smaller than SQLite compiled for the browser.

import { hasWord, isWord, tokenTree, unquoteName } from "./sql.js";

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

const ENCODINGS = [null, "utf-8", "utf-16le", "utf-16be"];
const INTEGER_BYTES = [0, 1, 2, 3, 4, 6, 8];
const [INDEX_BRANCH, TABLE_BRANCH, TABLE_LEAF] = [2, 5, 13];
const FILE_HEADER_BYTES = 100;

class SqliteFile {
  constructor(buffer) {
    this.bytes = new Uint8Array(buffer);
    this.view = new DataView(buffer);
    const size = this.view.getUint16(16);
    this.pageSize = size === 1 ? 65536 : size;
    this.usable = this.pageSize - this.bytes[20];
    this.decoder = new TextDecoder(ENCODINGS[this.view.getUint32(56) || 1], { ignoreBOM: true });
  }

  /** Name, CREATE statement and first page of each table. */
  tables() {
    return [...this.records(1)]
      .map(({ values: [kind, name, , root, sql] }) => ({ kind, name, root: Number(root), sql }))
      .filter(({ kind, root }) => kind === "table" && root > 0);
  }

  /** {rowid, values} in key order. Integers are BigInts and blobs are byte arrays. */
  *records(page) {
    const start = (page - 1) * this.pageSize;
    const header = page === 1 ? FILE_HEADER_BYTES : start;
    const kind = this.bytes[header];
    const isBranch = kind === INDEX_BRANCH || kind === TABLE_BRANCH;
    const pointers = header + (isBranch ? 12 : 8);
    for (let cell = 0; cell < this.view.getUint16(header + 3); cell++) {
      const at = start + this.view.getUint16(pointers + 2 * cell);
      if (isBranch) yield* this.records(this.view.getUint32(at));
      if (kind === TABLE_BRANCH) continue;
      const reader = new Reader(this.bytes, isBranch ? at + 4 : at);
      const size = Number(reader.varint());
      const rowid = kind === TABLE_LEAF ? reader.varint() : null;
      yield { rowid, values: this.values(this.payload(reader.at, size, kind === TABLE_LEAF)) };
    }
    if (isBranch) yield* this.records(this.view.getUint32(header + 8));
  }

  /** A record's bytes, of which a long one keeps the end on a chain of further pages. */
  payload(at, size, inTable) {
    const share = (part) => Math.floor(((this.usable - 12) * part) / 255) - 23;
    const [least, most] = [share(32), inTable ? this.usable - 35 : share(64)];
    if (size <= most) return this.bytes.subarray(at, at + size);
    const spare = least + ((size - least) % (this.usable - 4));
    let done = spare <= most ? spare : least;
    const whole = new Uint8Array(size);
    whole.set(this.bytes.subarray(at, at + done));
    for (let link = at + done; done < size; done += this.usable - 4) {
      link = (this.view.getUint32(link) - 1) * this.pageSize;
      const length = Math.min(size - done, this.usable - 4);
      whole.set(this.bytes.subarray(link + 4, link + 4 + length), done);
    }
    return whole;
  }

  values(payload) {
    const header = new Reader(payload, 0);
    const end = Number(header.varint());
    const body = new Reader(payload, end);
    const values = [];
    while (header.at < end) values.push(this.value(Number(header.varint()), body));
    return values;
  }

  value(type, body) {
    if (type === 0) return null;
    if (type <= 6) {
      const bytes = body.take(INTEGER_BYTES[type]);
      const unsigned = bytes.reduce((sum, byte) => (sum << 8n) | BigInt(byte), 0n);
      return BigInt.asIntN(8 * bytes.length, unsigned);
    }
    if (type === 7) return new DataView(body.take(8).buffer).getFloat64(0);
    if (type <= 9) return BigInt(type - 8);
    const bytes = body.take((type - 12) >> 1);
    return type % 2 ? this.decoder.decode(bytes) : bytes;
  }
}

class Reader {
  constructor(bytes, at) {
    this.bytes = bytes;
    this.at = at;
  }

  take(count) {
    return this.bytes.slice(this.at, (this.at += count));
  }

  varint() {
    let value = 0n;
    for (let read = 0; read < 8; read++) {
      const byte = this.bytes[this.at++];
      value = (value << 7n) | BigInt(byte & 127);
      if (byte < 128) return value;
    }
    return BigInt.asIntN(64, (value << 8n) | BigInt(this.bytes[this.at++]));
  }
}
