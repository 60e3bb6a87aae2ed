// What the user chooses from and fills in: the form's fields, the schema and the examples.

import { cellText } from "./cells.js";
import { byId, element, hint } from "./dom.js";
import { quoteName, quoteTable } from "./sql.js";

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
  else item.completion = asCompletion(text);
  const { value: ordered, disabled } = byId("ordered");
  if (ordered && !disabled) item.ordered = ordered === "true";
  const request = { compare: byId("mode").value, variants: byId("variants").valueAsNumber };
  if (request.compare === "spider" && byId("distinct").checked) request.keep_distinct = true;
  return { ...request, items: [item] };
}

/** Chat messages if the text is their JSON. */
export function asCompletion(text) {
  try {
    const messages = JSON.parse(text);
    return messages.length && messages.every(({ role }) => role) ? messages : text;
  } catch {
    return text;
  }
}

const FIELDS = ["database", "gold", "candidate", "mode", "variants", "ordered"];

export const readFields = () => ({
  ...Object.fromEntries(FIELDS.map((id) => [id, byId(id).value])),
  kind: kind().value,
  distinct: byId("distinct").checked,
});

/** Fields that are left out, and choices that no longer exist, stay as they are. */
export function writeFields(fields) {
  for (const id of FIELDS.filter((id) => id in fields)) {
    const { options } = byId(id);
    const exists = !options || [...options].some(({ value }) => value === fields[id]);
    if (exists) byId(id).value = fields[id];
  }
  kind().value = fields.kind ?? kind().value;
  byId("distinct").checked = fields.distinct ?? byId("distinct").checked;
  showModeOptions();
}

export function writeExample({ gold, candidate, kind = "sql", needsVariants }) {
  const hasNone = needsVariants && !(byId("variants").valueAsNumber > 0);
  writeFields({ gold, candidate, kind, ...(hasNone && { variants: DEFAULT_VARIANTS }) });
}

export function showModeOptions() {
  const mode = byId("mode").value;
  byId("mode-help").textContent = MODES[mode];
  byId("distinct-option").hidden = mode !== "spider";
  byId("ordered").disabled = mode === "bird";
}

// A database's tables, columns, keys and sample values.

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
    element("span", { className: "hint samples" }, samples.map((cell) => cellText(cell)).join(", ")),
  );
}

// What the page offers to try. The first example is the one that it opens with.

const SHOP_COLUMNS = {
  customers: "id,name,city,tier,email,joined_on",
  products: "id,name,category,price,stock,rating",
  orders: "id,customer_id,status,coupon,ordered_on,shipped_on",
};

const SHOP = [
  {
    title: "A right answer",
    story: "“How many customers are in each tier?” Other SQL, and the columns swapped.",
    gold: "SELECT tier, count(*)\nFROM customers\nGROUP BY tier",
    candidate: "SELECT count(id) AS customers, tier\nFROM customers\nGROUP BY 2",
  },
  {
    title: "A wrong filter",
    story: "“Which products have fewer than 2 in stock?” The candidate lets exactly 2 through.",
    gold: "SELECT name, stock\nFROM products\nWHERE stock < 2",
    candidate: "SELECT name, stock\nFROM products\nWHERE stock <= 2",
  },
  {
    title: "A lucky match",
    story: "“How many products are sold out?” The candidate is wrong, but none has 1 in stock.",
    gold: "SELECT count(*)\nFROM products\nWHERE stock = 0",
    candidate: "SELECT count(*)\nFROM products\nWHERE stock <= 1",
    needsVariants: true,
  },
  {
    title: "A tie",
    story: "“Which product costs most?” Two share the top price. Try bird mode too.",
    gold: "SELECT name, price FROM products\nORDER BY price DESC\nLIMIT 1",
    candidate: "SELECT name, price FROM products\nWHERE price = (SELECT max(price) FROM products)",
  },
  dropping("orders"),
  {
    title: "A completion with thinking",
    story: "“How many orders used a coupon?” The draft inside the thinking is not judged.",
    gold: "SELECT count(*)\nFROM orders\nWHERE coupon IS NOT NULL",
    kind: "completion",
    candidate:
      "<think>SELECT count(*) FROM orders?\nNo, only those with a coupon.</think>\n" +
      "```sql\nSELECT count(coupon) FROM orders\n```",
  },
];

export function examplesFor(tables) {
  const columnsOf = (wanted) =>
    tables.find(({ name }) => name === wanted)?.columns.map(({ name }) => name);
  const isShop = Object.entries(SHOP_COLUMNS).every(
    ([table, columns]) => columnsOf(table)?.join() === columns,
  );
  return isShop ? SHOP : fromSchema(tables);
}

function dropping(table) {
  return {
    title: "A DROP",
    story: "A model may write anything. The sandbox refuses this, and the database stays as it is.",
    gold: `SELECT count(*) FROM ${table}`,
    candidate: `DROP TABLE ${table}`,
  };
}

function fromSchema(tables) {
  // Samples show that a column can be read and has values, and that they are short.
  const sampled = ({ columns }) => columns.filter(({ samples }) => samples.length);
  const merit = (table) => 2 * Math.min(sampled(table).length, 2) + (table.kind === "table");
  const [table] = tables.toSorted((one, other) => merit(other) - merit(one));
  if (!table) {
    const story = "An integer equals the float of the same value.";
    return [{ title: "Two constants", story, gold: "SELECT 1", candidate: "SELECT 1.0" }];
  }
  const from = quoteTable(table.name, table.dialect);
  const columns = sampled(table).length ? sampled(table) : table.columns;
  const names = columns.slice(0, 3).map(({ name }) => quoteName(name));
  const select = (list) => `SELECT ${list.join(", ")}\nFROM ${from}\nLIMIT 5`;
  return [
    {
      title: "The same rows",
      story: "Made from this database's schema. The names and the order of columns do not count.",
      gold: select(names),
      candidate: select(names.toReversed().map((name, at) => `${name} AS c${at + 1}`)),
    },
    {
      title: "Off by one",
      story: "The candidate counts one row too many.",
      gold: `SELECT count(*) FROM ${from}`,
      candidate: `SELECT count(*) + 1 FROM ${from}`,
    },
    dropping(from),
  ];
}
