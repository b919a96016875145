"""The simulated shop as the dashboard shows it."""

from connectors.http.panels import Product
from streamrec.shop import Shop

_PAINTS = {"Black": "#3d4245", "Copper": "#b56a38", "Navy": "#31518f", "Olive": "#6d7b39"}
_DRAWINGS = {
    "Grinder": "M5 12h14v9H5zM7 8h10l-2 4H9zM12 8V4h7V2M10 17h4",
    "French Press": "M6 7h10v14H6zM11 3v10M6 13h10M9 3h4M16 10h4v7h-4",
    "Espresso Cup": "M5 10h11v3a5.5 5.5 0 0 1-11 0zM16 11h1a2.5 2.5 0 0 1 0 5h-2M4 21h14M9 4v3M12 4v3",
    "Milk Frother": "M10 2h4v9h-4zM12 11v7M8 20a4 2 0 1 0 8 0a4 2 0 1 0-8 0",
    "Kettle": "M7 10h11l2 10H5zM8 10a4.5 6 0 0 1 9 0M6 16l-4-6",
    "Bean Jar": "M7 3h10v4H7zM7 7l-2 3v11h14V10l-2-3M9 14.5a3 3 0 1 0 6 0a3 3 0 1 0-6 0M11 17l2-5",
    "Tent": "M2 20L13 3M22 20L11 3M2 20h20M8 20l4-7l4 7",
    "Sleeping Bag": "M6 8a6 6 0 0 1 12 0l-2 14H8zM9.5 7a2.5 2.5 0 1 0 5 0a2.5 2.5 0 1 0-5 0M12 13v6",
    "Lantern": "M9 6a3 4 0 0 1 6 0M7 6h10M8 6l-2 12h12L16 6M6 21h12M12 11v4",
    "Camp Stove": "M6 21v-4a6 4 0 0 1 12 0v4zM12 13V9M5 7l2 2h10l2-2M9 5V3M12 6V2M15 5V3",
    "Hammock": "M3 4v17M21 4v17M3 8q9 18 18 0M3 8q9 8 18 0",
    "Water Flask": "M10 2h4v4h-4zM10 6l-3 4v12h10V10l-3-4M7 14h10",
    "Trail Shoes": "M2 18V7q4 3 7-1l4 5l7 2q2 1 2 5zM2 15h19M11 9l-2 2",
    "Rain Jacket": "M9 6a3 4 0 0 1 6 0l4 2l3 9l-3 1l-2-5v8H7v-8l-2 5l-3-1l3-9zM12 8v13",
    "Running Socks": "M10 2h8v12l-8 7a3 3 0 0 1-4-5l4-4zM10 6h8",
    "Head Torch": "M8 9h8v8H8zM8 15q-6-1-6-3t6-2M16 15q6-1 6-3t-6-2M12 13h0M12 3v3M7 4l1 2M17 4l-1 2",
    "Sports Watch": "M6 12a6 6 0 1 0 12 0a6 6 0 1 0-12 0M9 7V2h6v5M9 17v5h6v-5M12 9v3l2 1",
    "Waist Pack": "M5 8h14v5a5 5 0 0 1-5 5h-4a5 5 0 0 1-5-5zM1 10h4M19 10h4M9 12h6v2",
    "Loaf Tin": "M2 12h20M4 12l2 8h12l2-8M5 12q0-6 7-6t7 6M10 8l1 2M14 8l1 2",
    "Rolling Pin": "M4 15L15 4l5 5L9 20zM6.5 17.5L2 22M17.5 6.5L22 2",
    "Mixing Bowl": "M3 11h18a9 9 0 0 1-18 0zM8 21h8M13 11l6-8",
    "Whisk": "M12 15v7M12 15C0 1 24 1 12 15M12 15V4.5",
    "Cake Stand": "M3 14h18M6 14V7h12v7M6 10q3 2 6 0t6 0M12 14v7M8 21h8M12 3v4",
    "Oven Glove": "M9 21v-5l-5-4a2 2 0 0 1 4-2V8a5.5 5.5 0 0 1 11 0v13zM9 17h10",
    "Trowel": "M12 2Q6 7 7 13h10q1-6-5-11M12 9v8M10.5 17h3v5h-3z",
    "Watering Can": "M8 9h10v11H8zM8 17L3 9M1 10l4-3M18 11a4 3.5 0 0 1 0 7M10 9a3 4 0 0 1 6 0",
    "Plant Pot": "M6 13h12l-2 9H8zM12 13V8M12 9Q6 9 6 4q6 0 6 5M12 8q0-5 6-5q0 5-6 5",
    "Pruning Shears": "M7 22l7-13q2-4 0-7l-3 7M17 22L10 9Q8 6 8 3l5 6",
    "Seed Tray": "M2 15h20l-2 5H4zM7 15v-5M17 15v-5M4 7l3 3l3-3M14 7l3 3l3-3M12 15v5",
    "Bird Feeder": "M3 11l9-7l9 7M6 9v11M18 9v11M3 20h18M12 1v3M10 13a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
    "Notebook": "M6 3h13v18H6zM4 7h4M4 12h4M4 17h4M11 8h5",
    "Fountain Pen": "M3 21l2-10l7-3l4 4l-3 7zM3 21l7-7M12 8l5-5l4 4l-5 5",
    "Desk Lamp": "M4 21h10M9 21l-5-9l7-6M10 4l3-2l8 4l-7 7z",
    "Paper Tray": "M3 13h5l1 3h6l1-3h5v7H3zM6 13V4h12v9M9 8h6",
    "Bookend": "M3 4v16h19M6 20V6h4v14M12 9l4-1l4 11l-4 1z",
    "Wall Calendar": "M4 5h16v16H4zM4 10h16M8 3v4M16 3v4M8 14h1M12 14h1M16 14h0M8 17h1M12 17h1",
}


def products_of(shop: Shop) -> list[Product]:
    products = []
    for item_id, item in shop.items.items():
        colour, _, name = item["title"].partition(" ")
        products.append(
            Product(item_id, item["title"], name, item["category"], item["price"], _PAINTS[colour], _DRAWINGS[name])
        )
    return sorted(products, key=lambda product: product.colour)
