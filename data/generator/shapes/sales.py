"""Questions that need the sales rule, which no phrasing spells out."""

from data.generator.shape import DOLLARS, IS_SALE, JOIN_CUSTOMERS, JOIN_ORDERS, JOIN_PRODUCTS, Shape

SHAPES = (
    Shape(
        "count_sales",
        f"SELECT COUNT(*) FROM orders WHERE {IS_SALE} AND ordered_on LIKE {{period}}",
        en=(
            "How many sales did we make in {period}?",
            "Count the orders from {period} that are sales.",
            "What was the number of sales in {period}?",
            "How many orders placed in {period} count as sales?",
        ),
        zh=(
            "{period}成交了多少笔订单？",
            "统计{period}的成交订单数。",
            "{period}的订单中有几笔算作成交？",
            "我们在{period}一共完成了多少笔销售？",
        ),
    ),
    Shape(
        "count_buyers",
        "SELECT COUNT(DISTINCT customer_id) FROM orders "
        f"WHERE {IS_SALE} AND ordered_on LIKE {{period}}",
        en=(
            "How many different customers bought something in {period}?",
            "Count the distinct customers we made a sale to in {period}.",
            "What was the number of unique buyers in {period}?",
            "How many customers made at least one purchase in {period}?",
        ),
        zh=(
            "{period}有多少位不同的客户购买过商品？",
            "统计{period}有成交订单的客户人数。",
            "{period}的成交客户去重后有几位？",
            "在{period}至少成交过一笔的客户有多少人？",
        ),
    ),
    Shape(
        "revenue",
        f"SELECT {DOLLARS} FROM order_items {JOIN_ORDERS} "
        f"WHERE {IS_SALE} AND ordered_on LIKE {{period}}",
        en=(
            "What was the revenue in {period}, in dollars?",
            "How many dollars did sales bring in during {period}?",
            "Give the total dollar value of sales for {period}.",
            "In dollars, how much revenue did we earn in {period}?",
        ),
        zh=(
            "{period}的销售额是多少美元？",
            "计算{period}的总营收，以美元为单位。",
            "{period}的成交金额一共有多少美元？",
            "请以美元给出{period}的销售收入。",
        ),
    ),
    Shape(
        "product_units_sold",
        f"SELECT SUM(quantity) FROM order_items {JOIN_ORDERS} {JOIN_PRODUCTS} "
        f"WHERE {IS_SALE} AND name = {{product}}",
        en=(
            'How many units of "{product}" have been sold?',
            'What is the total quantity sold of the product "{product}"?',
            'Give the number of units we have sold of "{product}".',
            'In total, how many units of "{product}" have customers bought?',
        ),
        zh=(
            "“{product}”一共卖出了多少件？",
            "商品“{product}”的总销量是多少？",
            "统计“{product}”累计售出的件数。",
            "“{product}”总共成交了多少件？",
        ),
    ),
    Shape(
        "customer_spending",
        f"SELECT {DOLLARS} FROM order_items {JOIN_ORDERS} {JOIN_CUSTOMERS} "
        f"WHERE {IS_SALE} AND name = {{customer}}",
        en=(
            "How much has {customer} spent in total, in dollars?",
            "What is the total revenue from the customer {customer}, in dollars?",
            "How many dollars have sales to {customer} brought in?",
            "Give the dollar value of everything {customer} has bought.",
        ),
        zh=(
            "{customer}一共消费了多少美元？",
            "客户{customer}带来的销售额是多少美元？",
            "计算{customer}的累计消费金额，以美元为单位。",
            "请以美元给出客户{customer}的成交总额。",
        ),
    ),
    Shape(
        "best_sellers",
        f"SELECT product_id FROM order_items {JOIN_ORDERS} "
        f"WHERE {IS_SALE} AND ordered_on LIKE {{period}} GROUP BY product_id "
        "ORDER BY SUM(quantity) DESC LIMIT {few}",
        en=(
            "List the IDs of the {few} products that sold the most units in {period}, best first.",
            "Which {few} products led {period} in units sold? Give their IDs, highest first.",
            "Rank products by units sold in {period}, descending, and give the first {few} IDs.",
            (
                "What are the IDs of the top {few} products by quantity sold in "
                "{period}, from most to least?"
            ),
        ),
        zh=(
            "列出{period}销量最高的{few}种商品的编号，从高到低排列。",
            "{period}哪{few}种商品卖出的件数最多？请按销量降序给出商品编号。",
            "将商品按{period}的销量从高到低排序，给出前{few}名的编号。",
            "{period}销量前{few}名的商品编号是什么？销量高的排在前面。",
        ),
    ),
)
