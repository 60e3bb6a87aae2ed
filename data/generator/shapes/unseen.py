"""Shapes kept out of training. Each joins parts that the seen shapes teach apart."""

from data.generator.shape import DOLLARS, IS_SALE, JOIN_CUSTOMERS, JOIN_ORDERS, JOIN_PRODUCTS, Shape

SHAPES = (
    Shape(
        "product_revenue",
        f"SELECT {DOLLARS} FROM order_items {JOIN_ORDERS} {JOIN_PRODUCTS} "
        f"WHERE {IS_SALE} AND name = {{product}}",
        en=(
            'What is the total revenue from the product "{product}", in dollars?',
            'How many dollars have sales of "{product}" brought in?',
            'Give the total dollar value of sales of the product "{product}".',
        ),
        zh=(
            "商品“{product}”的销售额是多少美元？",
            "计算商品“{product}”的总营收，以美元为单位。",
            "请以美元给出商品“{product}”的成交总额。",
        ),
    ),
    Shape(
        "count_city_sales",
        f"SELECT COUNT(*) FROM orders {JOIN_CUSTOMERS} WHERE {IS_SALE} AND city = {{city}}",
        en=(
            "How many sales have we made to customers in {city}?",
            "Count the orders from {city} customers that are sales.",
            "How many orders placed by customers who live in {city} count as sales?",
        ),
        zh=(
            "{city}的客户一共成交了多少笔订单？",
            "统计住在{city}的客户的成交订单数。",
            "来自{city}的客户有几笔订单算作成交？",
        ),
    ),
    Shape(
        "newest_customers",
        "SELECT name FROM customers WHERE city = {city} ORDER BY joined_on DESC LIMIT {few}",
        en=(
            "Name the {few} customers in {city} who joined most recently, newest first.",
            (
                "Sort the customers in {city} by join date, latest first, and give the "
                "first {few} names."
            ),
            (
                "Which {few} customers from {city} signed up last? List their names, "
                "most recent first."
            ),
        ),
        zh=(
            "列出{city}最晚注册的{few}位客户的姓名，最晚的排在前面。",
            "将{city}的客户按注册日期降序排列，给出前{few}个姓名。",
            "{city}哪{few}位客户加入得最晚？请按加入日期从晚到早给出姓名。",
        ),
    ),
    Shape(
        "products_never_sold",
        "SELECT name FROM products WHERE category = {category} AND id NOT IN "
        f"(SELECT product_id FROM order_items {JOIN_ORDERS} WHERE {IS_SALE})",
        en=(
            "List the names of products in the {category} category that have never been sold.",
            "Which products in the {category} category have no sales? Give their names.",
            "Name every product in the {category} category that no customer has bought.",
        ),
        zh=(
            "列出{category}类中从未售出的商品名称。",
            "哪些{category}类商品没有任何成交记录？请给出名称。",
            "一件都没卖出过的{category}类商品叫什么名字？",
        ),
    ),
    Shape(
        "categories_by_price_count",
        "SELECT category FROM products WHERE price {compared} {amount} "
        "GROUP BY category HAVING COUNT(*) >= {few}",
        en=(
            "List the categories with at least {few} products that cost {compared} {amount}.",
            "Which categories have {few} or more products priced at {compared} {amount}?",
            (
                "Find every category in which no fewer than {few} products have a price "
                "of {compared} {amount}."
            ),
        ),
        zh=(
            "列出至少有{few}种商品价格{compared}{amount}的类别。",
            "哪些类别中标价{compared}{amount}的商品不少于{few}种？",
            "查询售价{compared}{amount}的商品达到{few}种或更多的类别。",
        ),
    ),
    Shape(
        "customer_orders_per_status",
        f"SELECT status, COUNT(*) FROM orders {JOIN_CUSTOMERS} WHERE name = {{customer}} "
        "GROUP BY status",
        en=(
            "For the orders placed by {customer}, show each status and its number of orders.",
            "Break down {customer}'s orders by status, giving the status and the count.",
            (
                "List each status among the orders of the customer named {customer}, "
                "with its order count."
            ),
        ),
        zh=(
            "按状态统计{customer}的订单，给出状态和订单数。",
            "把客户{customer}的订单按状态分组，显示状态和订单数。",
            "列出{customer}的订单的各个状态及对应的订单数量。",
        ),
    ),
)
