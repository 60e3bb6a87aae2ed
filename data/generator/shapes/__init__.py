"""Every query shape. The phrasings are model-written."""

from data.generator.shapes import customers, orders, products, sales, unseen

SEEN = (*customers.SHAPES, *products.SHAPES, *orders.SHAPES, *sales.SHAPES)
UNSEEN = unseen.SHAPES
