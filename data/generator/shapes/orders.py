"""Questions about orders of any status. None of them says "sale", "sold" or "bought"."""

from data.generator.shape import DOLLARS, JOIN_CUSTOMERS, JOIN_PRODUCTS, Shape

SHAPES = (
    Shape(
        "count_orders_by_status",
        "SELECT COUNT(*) FROM orders WHERE status = {status} AND ordered_on LIKE {period}",
        en=(
            'How many orders placed in {period} have the status "{status}"?',
            "Count the orders from {period} whose status is {status}.",
            "Of the orders placed in {period}, how many are marked as {status}?",
            "What is the number of orders with status {status} that were placed in {period}?",
        ),
        zh=(
            "{period}下的订单中，状态为“{status}”的有多少笔？",
            "统计{period}下单且状态为{status}的订单数。",
            "{period}的订单里有几笔处于{status}状态？",
            "状态是{status}、下单时间在{period}的订单共有多少笔？",
        ),
    ),
    Shape(
        "orders_per_status",
        "SELECT status, COUNT(*) FROM orders WHERE ordered_on LIKE {period} GROUP BY status",
        en=(
            "For orders placed in {period}, show each status and its number of orders.",
            "Break down the orders of {period} by status, giving the status and the count.",
            "How many orders from {period} are in each status? Give the status and the count.",
            "List each status with its order count for {period}.",
        ),
        zh=(
            "按状态统计{period}的订单，给出状态和订单数。",
            "{period}下的订单中，每种状态各有多少笔？请给出状态和笔数。",
            "列出{period}订单的各个状态及对应的订单数量。",
            "把{period}的订单按状态分组，显示状态和订单数。",
        ),
    ),
    Shape(
        "orders_per_coupon",
        "SELECT coupon, COUNT(*) FROM orders "
        "WHERE coupon IS NOT NULL AND ordered_on LIKE {period} GROUP BY coupon",
        en=(
            "List each coupon used in {period} with the number of orders that used it.",
            "For orders placed in {period} with a coupon, show each coupon and its order count.",
            "Which coupons were used in {period}, and on how many orders each?",
            (
                "Count the orders of {period} by coupon, leaving out those with none. "
                "Give the coupon and the count."
            ),
        ),
        zh=(
            "列出{period}用过的每种优惠券及使用它的订单数。",
            "{period}的订单用了哪些优惠券，各有多少笔？",
            "按优惠券统计{period}的订单，不含未用券的订单，给出优惠券和订单数。",
            "对{period}使用了优惠券的订单，显示每种优惠券及其订单数量。",
        ),
    ),
    Shape(
        "repeat_customers",
        "SELECT customer_id FROM orders WHERE ordered_on LIKE {period} "
        "GROUP BY customer_id HAVING COUNT(*) >= {few}",
        en=(
            "List the IDs of customers who placed at least {few} orders in {period}.",
            "Which customers ordered {few} or more times in {period}? Give their IDs.",
            "What are the IDs of the customers with no fewer than {few} orders in {period}?",
            "For {period}, find the ID of every customer who placed {few} or more orders.",
        ),
        zh=(
            "列出{period}至少下了{few}笔订单的客户编号。",
            "哪些客户在{period}下单不少于{few}次？请给出客户编号。",
            "{period}订单数达到{few}笔或更多的客户，编号是什么？",
            "查询在{period}至少下单{few}次的客户的编号。",
        ),
    ),
    Shape(
        "average_days_to_ship",
        "SELECT AVG(julianday(shipped_on) - julianday(ordered_on)) FROM orders "
        "WHERE ordered_on LIKE {period}",
        en=(
            "On average, how many days did orders placed in {period} take to ship?",
            (
                "What is the average number of days from order to shipment for orders "
                "placed in {period}?"
            ),
            (
                "For orders placed in {period} that have shipped, give the mean shipping "
                "delay in days."
            ),
            (
                "Find the average gap in days between the order date and the ship date "
                "for orders placed in {period}."
            ),
        ),
        zh=(
            "{period}下的订单平均多少天后发货？",
            "对于{period}下的订单，从下单到发货平均需要几天？",
            "计算{period}下单且已发货的订单从下单到发货的平均天数。",
            "{period}下的订单，发货日期与下单日期平均相隔多少天？",
        ),
    ),
    Shape(
        "customer_order_count",
        f"SELECT COUNT(*) FROM orders {JOIN_CUSTOMERS} WHERE name = {{customer}}",
        en=(
            "How many orders has {customer} placed?",
            "Count all the orders placed by {customer}.",
            "What is the total number of orders from the customer named {customer}?",
            "How many times has {customer} placed an order?",
        ),
        zh=(
            "{customer}一共下过多少笔订单？",
            "统计客户{customer}的全部订单数。",
            "名叫{customer}的客户下过几次单？",
            "客户{customer}名下共有多少笔订单？",
        ),
    ),
    Shape(
        "customer_order_date",
        f"SELECT {{first_or_last}}(ordered_on) FROM orders {JOIN_CUSTOMERS} "
        "WHERE name = {customer}",
        en=(
            "On what date did {customer} place their {first_or_last} order?",
            "What is the date of {customer}'s {first_or_last} order?",
            "Find the date on which {customer} {first_or_last} placed an order.",
            "Give the order date of the {first_or_last} order from the customer named {customer}.",
        ),
        zh=(
            "{customer}{first_or_last}次下单是哪一天？",
            "查询客户{customer}{first_or_last}笔订单的下单日期。",
            "名叫{customer}的客户在哪天下了{first_or_last}笔订单？",
            "请给出{customer}{first_or_last}次下单的日期。",
        ),
    ),
    Shape(
        "count_city_orders_by_status",
        f"SELECT COUNT(*) FROM orders {JOIN_CUSTOMERS} "
        "WHERE city = {city} AND status = {status}",
        en=(
            'How many orders from customers in {city} have the status "{status}"?',
            "Count the orders with status {status} placed by customers who live in {city}.",
            "Of the orders placed by {city} customers, how many are marked as {status}?",
            (
                "What is the number of orders whose status is {status} and whose "
                "customer is in {city}?"
            ),
        ),
        zh=(
            "{city}客户的订单中，状态为“{status}”的有多少笔？",
            "统计住在{city}的客户所下的、状态为{status}的订单数。",
            "来自{city}的客户有几笔订单处于{status}状态？",
            "状态是{status}且客户在{city}的订单共有多少笔？",
        ),
    ),
    Shape(
        "order_contents",
        f"SELECT name, quantity FROM order_items {JOIN_PRODUCTS} WHERE order_id = {{order}}",
        en=(
            "List the product names and quantities in order {order}.",
            "What is in order {order}? Give each product's name and quantity.",
            "For order number {order}, show the name and quantity of every product.",
            "Name the products in order #{order}, with the quantity of each.",
        ),
        zh=(
            "列出订单{order}中的商品名称和数量。",
            "{order}号订单里有哪些商品？请给出名称和数量。",
            "查询编号为{order}的订单中每种商品的名称及件数。",
            "订单{order}包含的商品叫什么，各有几件？",
        ),
    ),
    Shape(
        "order_total",
        f"SELECT {DOLLARS} FROM order_items WHERE order_id = {{order}}",
        en=(
            "What is the total of order {order} in dollars?",
            "How many dollars do the items in order {order} add up to?",
            "Give the total value of order number {order}, in dollars.",
            "In dollars, how much does order #{order} come to?",
        ),
        zh=(
            "订单{order}的总金额是多少美元？",
            "{order}号订单的商品合计多少美元？",
            "计算编号为{order}的订单的总价，以美元为单位。",
            "请以美元给出订单{order}的总额。",
        ),
    ),
)
