"""Questions about the catalogue."""

from data.generator.shape import Shape

SHAPES = (
    Shape(
        "product_price",
        "SELECT price / 100.0 FROM products WHERE name = {product}",
        en=(
            'What is the price of "{product}" in dollars?',
            'How many dollars does the product "{product}" cost?',
            'Show the list price of "{product}", in dollars.',
            'Look up the dollar price of the product named "{product}".',
        ),
        zh=(
            "“{product}”的价格是多少美元？",
            "商品“{product}”卖多少美元？",
            "查询“{product}”的标价，以美元为单位。",
            "请给出名为“{product}”的商品的美元价格。",
        ),
    ),
    Shape(
        "products_by_price",
        "SELECT name FROM products WHERE price {compared} {amount}",
        en=(
            "List the names of products that cost {compared} {amount}.",
            "Which products have a price of {compared} {amount}? Give their names.",
            "What are the names of the products priced at {compared} {amount}?",
            "Name every product whose list price is {compared} {amount}.",
        ),
        zh=(
            "列出价格{compared}{amount}的商品名称。",
            "哪些商品的价格{compared}{amount}？请给出名称。",
            "标价{compared}{amount}的商品都叫什么名字？",
            "查询所有售价{compared}{amount}的商品的名称。",
        ),
    ),
    Shape(
        "count_products_in_price_range",
        "SELECT COUNT(*) FROM products WHERE price BETWEEN {low_amount} AND {high_amount}",
        en=(
            "How many products cost between {low_amount} and {high_amount}, inclusive?",
            "Count the products priced from {low_amount} to {high_amount}, both ends included.",
            "How many products have a price of at least {low_amount} and at most {high_amount}?",
            (
                "What is the number of products in the inclusive price range "
                "{low_amount} to {high_amount}?"
            ),
        ),
        zh=(
            "价格在{low_amount}到{high_amount}之间（含两端）的商品有多少种？",
            "统计价格不低于{low_amount}且不超过{high_amount}的商品种数。",
            "有几种商品的标价介于{low_amount}和{high_amount}之间（含边界）？",
            "售价至少{low_amount}、至多{high_amount}的商品一共有多少种？",
        ),
    ),
    Shape(
        "low_stock_in_category",
        "SELECT name, stock FROM products WHERE category = {category} AND stock < {units}",
        en=(
            (
                "List the name and stock of products in the {category} category with "
                "fewer than {units} units in stock."
            ),
            (
                "Which products in the {category} category have stock below {units}? "
                "Give the name and stock."
            ),
            (
                "In the {category} category, show the name and stock of everything with "
                "under {units} units left."
            ),
            (
                "What are the names and stock levels of products in the {category} "
                "category with stock under {units}?"
            ),
        ),
        zh=(
            "列出{category}类中库存少于{units}件的商品名称和库存。",
            "哪些{category}类商品的库存低于{units}件？请给出名称和库存量。",
            "查询库存不足{units}件的{category}类商品，显示名称和库存。",
            "{category}类里库存不到{units}件的商品叫什么，各剩多少件？",
        ),
    ),
    Shape(
        "category_price_statistic",
        "SELECT {statistic}(price) / 100.0 FROM products WHERE category = {category}",
        en=(
            "What is the {statistic} price in the {category} category, in dollars?",
            "Give the {statistic} dollar price of products in the {category} category.",
            (
                "In dollars, what is the {statistic} list price among products in the "
                "{category} category?"
            ),
            "For the {category} category, find the {statistic} product price in dollars.",
        ),
        zh=(
            "{category}类商品的{statistic}价格是多少美元？",
            "查询{category}类商品的{statistic}标价，以美元为单位。",
            "在{category}类中，商品的{statistic}售价为多少美元？",
            "请以美元给出{category}类商品的{statistic}价格。",
        ),
    ),
    Shape(
        "top_products_by_price",
        "SELECT name FROM products WHERE category = {category} "
        "ORDER BY price{highest_or_lowest} LIMIT {few}",
        en=(
            (
                "Name the {few} {highest_or_lowest}-priced products in the {category} "
                "category, {highest_or_lowest} first."
            ),
            (
                "Which {few} products in the {category} category have the "
                "{highest_or_lowest} prices? List their names, {highest_or_lowest} first."
            ),
            (
                "Sort the {category} category by price, {highest_or_lowest} first, and "
                "give the first {few} product names."
            ),
            (
                "List the names of the first {few} products in the {category} category "
                "when the {highest_or_lowest} price comes first."
            ),
        ),
        zh=(
            "按名次列出{category}类中价格{highest_or_lowest}的{few}种商品的名称。",
            "{category}类里哪{few}种商品价格{highest_or_lowest}？请按名次给出名称。",
            "将{category}类商品按价格排序，{highest_or_lowest}的在前，给出前{few}个名称。",
            "从标价{highest_or_lowest}的开始，依次列出{few}种{category}类商品的名称。",
        ),
    ),
    Shape(
        "lowest_rated_products",
        "SELECT name FROM products WHERE category = {category} AND rating IS NOT NULL "
        "ORDER BY rating LIMIT {few}",
        en=(
            (
                "Name the {few} lowest-rated products in the {category} category, worst "
                "first, skipping unrated ones."
            ),
            (
                "Among rated products in the {category} category, which {few} score "
                "lowest? List their names, worst first."
            ),
            (
                "Ignoring unrated products, list the names of the {few} worst rated in "
                "the {category} category, lowest first."
            ),
            (
                "Sort the rated products in the {category} category by ascending rating "
                "and give the first {few} names."
            ),
        ),
        zh=(
            "列出{category}类中评分最低的{few}种商品的名称，从低到高，不含未评分的商品。",
            "在有评分的{category}类商品中，哪{few}种评分最低？请按评分升序给出名称。",
            "忽略未评分的商品，从低到高列出{category}类评分最差的{few}种商品的名称。",
            "将有评分的{category}类商品按评分升序排列，给出前{few}个名称。",
        ),
    ),
    Shape(
        "count_products_priced_against_another",
        "SELECT COUNT(*) FROM products WHERE price {more_or_less} "
        "(SELECT price FROM products WHERE name = {product})",
        en=(
            'How many products cost {more_or_less} than "{product}"?',
            'Count the products that are {more_or_less} expensive than "{product}".',
            (
                "What is the number of products listed for {more_or_less} than the price "
                'of "{product}"?'
            ),
            'Compared with "{product}", how many products cost {more_or_less}?',
        ),
        zh=(
            "有多少种商品的价格比“{product}”{more_or_less}？",
            "统计标价{more_or_less}于“{product}”的商品种数。",
            "售价比“{product}”更{more_or_less}的商品有几种？",
            "与“{product}”相比，价格更{more_or_less}的商品一共有多少种？",
        ),
    ),
)
