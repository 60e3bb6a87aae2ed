-- shop: the sample database. Written by `python -m data.generator`; every row is invented.
--
-- Business rules, which column names and types do not reveal:
--   1. Money is stored in cents. Questions and answers are in dollars.
--   2. A sale is an order whose status is 'paid' or 'shipped'. Revenue, spending, purchases and
--      units sold count sales only. Plain "orders" means orders of any status.
--   3. An order line is worth quantity * unit_price, whatever the product's list price is.
--   4. An order or a sale belongs to the day in ordered_on. Dates are text: YYYY-MM-DD.

PRAGMA foreign_keys = ON;
BEGIN;

CREATE TABLE customers (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  city TEXT NOT NULL,
  tier TEXT NOT NULL CHECK (tier IN ('basic', 'silver', 'gold')),
  email TEXT UNIQUE, -- NULL if none was given
  joined_on TEXT NOT NULL
);

CREATE TABLE products (
  id INTEGER PRIMARY KEY,
  name TEXT NOT NULL UNIQUE,
  category TEXT NOT NULL,
  price INTEGER NOT NULL CHECK (price > 0), -- list price, in cents
  stock INTEGER NOT NULL CHECK (stock >= 0),
  rating REAL CHECK (rating BETWEEN 1 AND 5) -- NULL if not rated
);

CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers (id),
  status TEXT NOT NULL CHECK (status IN ('pending', 'paid', 'shipped', 'cancelled', 'refunded')),
  coupon TEXT, -- NULL if none was used
  ordered_on TEXT NOT NULL,
  shipped_on TEXT CHECK (shipped_on >= ordered_on), -- NULL unless the status is 'shipped'
  CHECK ((status = 'shipped') = (shipped_on IS NOT NULL))
);

CREATE TABLE order_items (
  order_id INTEGER NOT NULL REFERENCES orders (id),
  product_id INTEGER NOT NULL REFERENCES products (id),
  quantity INTEGER NOT NULL CHECK (quantity > 0),
  unit_price INTEGER NOT NULL CHECK (unit_price > 0), -- as charged, after discounts, in cents
  PRIMARY KEY (order_id, product_id)
);

CREATE INDEX orders_by_customer ON orders (customer_id);
CREATE INDEX order_items_by_product ON order_items (product_id);
