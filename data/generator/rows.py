"""Invents the shop's rows, with the gaps and edge values that tell right queries from wrong."""

from datetime import date, timedelta
from random import Random
from typing import NamedTuple

from data.generator import vocabulary

CUSTOMERS_PER_CITY = 15
ORDER_COUNT = 1500
FIRST_SIGN_UP = date(2021, 1, 1)
FIRST_ORDER = date(2023, 1, 1)
LAST_ORDER = date(2025, 12, 31)


class Customer(NamedTuple):
    id: int
    name: str
    city: str
    tier: str
    email: str | None
    joined_on: date


class Product(NamedTuple):
    id: int
    name: str
    category: str
    price: int
    stock: int
    rating: float | None


class Order(NamedTuple):
    id: int
    customer_id: int
    status: str
    coupon: str | None
    ordered_on: date
    shipped_on: date | None


class OrderItem(NamedTuple):
    order_id: int
    product_id: int
    quantity: int
    unit_price: int


class Shop(NamedTuple):
    """One field per table, parents before children."""

    customers: list[Customer]
    products: list[Product]
    orders: list[Order]
    order_items: list[OrderItem]


def invent_shop(seed: int) -> Shop:
    rng = Random(seed)
    customers = _customers(rng)
    products = _products(rng)
    orders = _orders(rng, customers)
    return Shop(customers, products, orders, _order_items(rng, orders, products))


def _day_between(rng: Random, first: date, last: date) -> date:
    return first + timedelta(rng.randint(0, (last - first).days))


def _customers(rng: Random) -> list[Customer]:
    latin = [f"{a} {b}" for a in vocabulary.FIRST_NAMES for b in vocabulary.LAST_NAMES]
    chinese = [
        a + b for a in vocabulary.CHINESE_FAMILY_NAMES for b in vocabulary.CHINESE_GIVEN_NAMES
    ]
    cities = rng.choices(list(vocabulary.CITIES), k=CUSTOMERS_PER_CITY * len(vocabulary.CITIES))
    rng.shuffle(latin)
    rng.shuffle(chinese)
    customers = []
    for number, city in enumerate(cities, 1):
        has_chinese_name = city in vocabulary.CHINESE_CITIES and rng.random() < 0.7
        name = (chinese if has_chinese_name else latin).pop()
        mailbox = "user" if has_chinese_name else name.split()[0].lower()
        email = f"{mailbox}{number}@example.com" if rng.random() < 0.8 else None
        (tier,) = rng.choices(list(vocabulary.TIERS), weights=(5, 3, 2))
        # Not in id order, or ORDER BY id would pass for ORDER BY joined_on.
        joined_on = _day_between(rng, FIRST_SIGN_UP, date(2025, 6, 30))
        customers.append(Customer(number, name, city, tier, email, joined_on))
    return customers


def _products(rng: Random) -> list[Product]:
    products: list[Product] = []
    for category, names in vocabulary.PRODUCT_NAMES.items():
        unrated = rng.sample(names, 2)
        for name in names:
            # Round prices and stocks lie on the questions' thresholds, so that < is not <=.
            price = 500 * rng.randint(1, 24) - rng.choice((0, 0, 0, 1, 1, 50, 105))
            stock = 5 * rng.randint(0, 20) + rng.choice((0, 0, 0, 2, 3))
            rating = None if name in unrated else rng.randint(200, 500) / 100
            products.append(Product(len(products) + 1, name, category, price, stock, rating))
    return products


def _orders(rng: Random, customers: list[Customer]) -> list[Order]:
    # Weight 0 leaves customers who never ordered; the large weights make regulars.
    appetite = {customer.id: rng.choice((0, 1, 1, 2, 2, 3, 6, 14)) for customer in customers}
    days = sorted(_day_between(rng, FIRST_ORDER, LAST_ORDER) for _ in range(ORDER_COUNT))
    orders = []
    for number, day in enumerate(days, 1):
        members = [customer.id for customer in customers if customer.joined_on <= day]
        (customer_id,) = rng.choices(members, [appetite[member] for member in members])
        (status,) = rng.choices(list(vocabulary.STATUSES), weights=(11, 21, 46, 12, 10))
        coupon = rng.choice(vocabulary.COUPONS) if rng.random() < 0.3 else None
        shipped_on = day + timedelta(rng.randint(1, 9)) if status == "shipped" else None
        orders.append(Order(number, customer_id, status, coupon, day, shipped_on))
    return orders


def _order_items(rng: Random, orders: list[Order], products: list[Product]) -> list[OrderItem]:
    shelves = _shelves(rng, products)
    items = []
    for order in orders:
        for product in sorted(rng.sample(shelves[order.status], rng.choice((1, 1, 2, 2, 3, 4)))):
            # Bulk lines spread the totals out, so that fewer rankings end in a tie.
            quantity = rng.randint(5, 40) if rng.random() < 0.15 else rng.choice((1, 1, 2, 3, 4))
            percent = 85 if order.coupon else rng.choice((100, 100, 95, 90))
            items.append(OrderItem(order.id, product.id, quantity, product.price * percent // 100))
    return items


def _shelves(rng: Random, products: list[Product]) -> dict[str, list[Product]]:
    """The products that orders of each status may hold.

    In every category one product appears only in paid orders, one only in shipped ones and one
    only in refunded ones, so "never sold" changes with each misreading of the sales rule. Every
    other category also has a product that nobody has ordered.
    """
    only_in: dict[Product, str | None] = {}
    for position, category in enumerate(vocabulary.CATEGORIES):
        statuses = [*vocabulary.SALE_STATUSES, "refunded", None][: 3 + position % 2]
        chosen = rng.sample([p for p in products if p.category == category], len(statuses))
        only_in.update(zip(chosen, statuses, strict=True))
    return {
        status: [product for product in products if only_in.get(product, status) == status]
        for status in vocabulary.STATUSES
    }
