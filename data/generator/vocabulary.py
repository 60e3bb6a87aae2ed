"""The shop's words. A mapping gives a stored value and what a Chinese question calls it."""

CITIES = {
    "Beijing": "北京",
    "Berlin": "柏林",
    "Boston": "波士顿",
    "Cairo": "开罗",
    "Chengdu": "成都",
    "Chicago": "芝加哥",
    "Hangzhou": "杭州",
    "London": "伦敦",
    "Madrid": "马德里",
    "Mumbai": "孟买",
    "New York": "纽约",
    "Paris": "巴黎",
    "Rome": "罗马",
    "Seoul": "首尔",
    "Shanghai": "上海",
    "Shenzhen": "深圳",
    "Singapore": "新加坡",
    "Sydney": "悉尼",
    "Tokyo": "东京",
    "Toronto": "多伦多",
}
CHINESE_CITIES = ("Beijing", "Chengdu", "Hangzhou", "Shanghai", "Shenzhen")

TIERS = {"basic": "普通", "silver": "银卡", "gold": "金卡"}

STATUSES = {
    "pending": "待付款",
    "paid": "已付款",
    "shipped": "已发货",
    "cancelled": "已取消",
    "refunded": "已退款",
}
SALE_STATUSES = ("paid", "shipped")

CATEGORIES = {
    "beauty": "美妆",
    "books": "图书",
    "clothing": "服装",
    "electronics": "电子",
    "furniture": "家具",
    "garden": "园艺",
    "grocery": "食品",
    "kitchen": "厨具",
    "office": "办公",
    "pets": "宠物",
    "sports": "运动",
    "toys": "玩具",
}

_PRODUCT_NAMES = {
    "beauty": "Face Cream, Lip Balm, Hair Dryer, Rose Perfume, Nail Kit, Body Lotion, "
    "Clay Mask, Shaving Set, Makeup Mirror, 檀木梳",
    "books": "World Atlas, Bread Cookbook, Star Guide, Poetry Collection, Chess Manual, "
    "Pocket Dictionary, Bird Handbook, Art Album, 红楼梦, 唐诗三百首",
    "clothing": "Wool Scarf, Rain Jacket, Linen Shirt, Denim Jeans, Leather Belt, Winter Coat, "
    "Straw Hat, Hiking Socks, Summer Dress, 真丝旗袍",
    "electronics": "Wireless Mouse, Travel Charger, Web Camera, Smart Watch, Mini Speaker, "
    "Power Bank, Gaming Keyboard, Pocket Radio, Memory Card, 蓝牙耳机",
    "furniture": "Oak Stool, Corner Shelf, Coffee Table, Floor Lamp, Shoe Rack, Folding Chair, "
    "Wall Clock, Bean Bag, Coat Stand, 竹屏风",
    "garden": "Watering Can, Steel Spade, Garden Hose, Flower Pot, Seed Tray, Leaf Rake, "
    "Bird Feeder, Solar Lantern, Compost Bin, 松树盆景",
    "grocery": "Olive Oil, Dark Chocolate, Wild Honey, Coffee Beans, Maple Syrup, Sea Salt, "
    "Mixed Nuts, Brown Rice, 龙井茶, 莲蓉月饼",
    "kitchen": "Steel Kettle, Frying Pan, Chef's Knife, Cutting Board, Salad Bowl, Rice Cooker, "
    "Pepper Mill, Baking Tray, 紫砂壶, 竹蒸笼",
    "office": "Desk Lamp, Fountain Pen, Paper Shredder, Weekly Planner, Label Maker, "
    "Metal Stapler, Cork Board, File Cabinet, Laptop Stand, 毛笔套装",
    "pets": "Dog Leash, Cat Tower, Fish Tank, Chew Bone, Pet Carrier, Hamster Wheel, "
    "Grooming Brush, Dog Bed, Litter Box, 猫抓板",
    "sports": "Yoga Mat, Tennis Racket, Jump Rope, Bike Helmet, Swim Goggles, Camping Tent, "
    "Boxing Gloves, Soccer Ball, Water Bottle, 乒乓球拍",
    "toys": "Wooden Train, Teddy Bear, Jigsaw Puzzle, Racing Car, Building Blocks, Doll House, "
    "Magic Set, Toy Robot, Spinning Top, 熊猫风筝",
}
PRODUCT_NAMES = {category: names.split(", ") for category, names in _PRODUCT_NAMES.items()}

COUPONS = ("WELCOME", "FRIEND", "LOYAL", "FLASH")

FIRST_NAMES = (
    *("Alice", "Amir", "Anna", "Ben", "Carlos", "Chloe", "David", "Elena", "Emma", "Felix"),
    *("Grace", "Hana", "Henry", "Ivan", "Jack", "Julia", "Kenji", "Laura", "Leo", "Lucas"),
    *("Maria", "Maya", "Nina", "Noah", "Omar", "Priya", "Rosa", "Sara", "Victor", "Zoe"),
)
LAST_NAMES = (
    *("Adams", "Baker", "Brown", "Clark", "Costa", "Evans", "Fischer", "Garcia", "Hassan"),
    *("Kim", "Lopez", "Martin", "Miller", "Novak", "O'Brien", "Patel", "Rossi", "Sato"),
    *("Silva", "Singh", "Smith", "Taylor", "Weber", "Wilson"),
)
CHINESE_FAMILY_NAMES = "王李张刘陈杨黄赵周吴"
CHINESE_GIVEN_NAMES = (
    "伟",
    "芳",
    "娜",
    "敏",
    "静",
    "磊",
    "洋",
    "婷",
    "子涵",
    "雨桐",
    "浩然",
    "欣怡",
)
