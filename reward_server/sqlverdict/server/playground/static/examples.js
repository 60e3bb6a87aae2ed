// What the page offers to try. The first example is the one that it opens with.

import { quoteName } from "./sql.js";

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
  const from = quoteName(table.name);
  const columns = sampled(table).length ? sampled(table) : table.columns;
  const names = columns.slice(0, 3).map(({ name }) => quoteName(name));
  const select = (list) => `SELECT ${list.join(", ")}\nFROM ${from}\nLIMIT 5`;
  return [
    {
      title: "The same rows",
      story: "Made from this database's schema. The names and the order of columns do not count.",
      gold: select(names),
      candidate: select(names.toReversed().map((name, at) => `${name} AS c${at + 1}`)),
      variants: 0,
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
