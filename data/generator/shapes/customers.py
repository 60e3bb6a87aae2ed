"""Questions about customers."""

from data.generator.shape import Shape

SHAPES = (
    Shape(
        "customer_contact",
        "SELECT city, email FROM customers WHERE name = {customer}",
        en=(
            "What are the city and email address of {customer}?",
            "Show the city and email of the customer named {customer}.",
            "Which city does {customer} live in, and what is their email address?",
            "Look up {customer}'s city and email.",
        ),
        zh=(
            "客户{customer}所在的城市和邮箱是什么？",
            "查询{customer}的城市和电子邮箱。",
            "{customer}住在哪个城市，邮箱地址是什么？",
            "请给出名叫{customer}的客户的城市和邮箱。",
        ),
    ),
    Shape(
        "customers_by_city_and_tier",
        "SELECT name FROM customers WHERE city = {city} AND tier = {tier}",
        en=(
            "List the names of the {tier} tier customers in {city}.",
            "Which customers in {city} are in the {tier} tier? Give their names.",
            "What are the names of our {tier} members who live in {city}?",
            "Name every customer from {city} whose tier is {tier}.",
        ),
        zh=(
            "列出{city}所有{tier}会员的姓名。",
            "{city}有哪些{tier}会员？请给出姓名。",
            "住在{city}的{tier}会员都叫什么名字？",
            "查询城市为{city}、会员等级为{tier}的客户姓名。",
        ),
    ),
    Shape(
        "customers_by_name_prefix",
        "SELECT name, city FROM customers WHERE name LIKE {prefix}",
        en=(
            'List the name and city of each customer whose name starts with "{prefix}".',
            'Which customers have a name beginning with "{prefix}"? Give their names and cities.',
            'Find the customers whose names begin with "{prefix}" and show each name and city.',
            'Show the names and cities of customers with a name that starts with "{prefix}".',
        ),
        zh=(
            "列出姓名以“{prefix}”开头的客户的姓名和城市。",
            "哪些客户的姓名以“{prefix}”开头？请给出姓名和所在城市。",
            "查找姓名开头是“{prefix}”的客户，显示姓名和城市。",
            "姓名以“{prefix}”开头的客户分别叫什么，住在哪个城市？",
        ),
    ),
    Shape(
        "customers_by_email_presence",
        "SELECT name FROM customers WHERE city = {city} AND email {with_or_without}",
        en=(
            "List the names of customers in {city} {with_or_without} an email address.",
            (
                "Who are the customers in {city} {with_or_without} an email on file? "
                "Give their names."
            ),
            "What are the names of the {city} customers {with_or_without} an email address?",
            "Name the customers {with_or_without} a recorded email who live in {city}.",
        ),
        zh=(
            "列出{city}{with_or_without}邮箱的客户姓名。",
            "{city}的哪些客户{with_or_without}电子邮箱？请给出姓名。",
            "住在{city}且{with_or_without}邮箱地址的客户叫什么名字？",
            "查询{city}客户中{with_or_without}邮箱记录的人的姓名。",
        ),
    ),
    Shape(
        "count_customers_by_join_date",
        "SELECT COUNT(*) FROM customers WHERE joined_on {before_or_after} {day}",
        en=(
            "How many customers joined {before_or_after} {day}?",
            "Count the customers who signed up {before_or_after} {day}.",
            "What is the number of customers with a join date {before_or_after} {day}?",
            "How many of our customers registered {before_or_after} {day}?",
        ),
        zh=(
            "有多少位客户的注册日期{before_or_after}{day}？",
            "统计注册日期{before_or_after}{day}的客户人数。",
            "加入日期{before_or_after}{day}的客户有几位？",
            "注册日期{before_or_after}{day}的客户一共有多少人？",
        ),
    ),
    Shape(
        "customers_without_orders",
        "SELECT name FROM customers WHERE city = {city} AND id NOT IN "
        "(SELECT customer_id FROM orders WHERE ordered_on LIKE {year})",
        en=(
            "List the names of customers in {city} who placed no orders in {year}.",
            "Which customers from {city} did not place an order in {year}? Give their names.",
            "Name every customer in {city} with no order dated {year}.",
            "What are the names of the {city} customers who ordered nothing in {year}?",
        ),
        zh=(
            "列出{city}在{year}没有下过单的客户姓名。",
            "{city}的哪些客户在{year}没有任何订单？请给出姓名。",
            "{year}一单都没下的{city}客户叫什么名字？",
            "查询住在{city}且{year}未下单的客户的姓名。",
        ),
    ),
)
