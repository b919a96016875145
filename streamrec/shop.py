"""A simulated shop, for the demo."""

import random
from collections.abc import Iterator
from itertools import count
from typing import Any

_AISLES = {
    "Coffee": ("Grinder", "French Press", "Espresso Cup", "Milk Frother", "Kettle", "Bean Jar"),
    "Camping": ("Tent", "Sleeping Bag", "Lantern", "Camp Stove", "Hammock", "Water Flask"),
    "Running": ("Trail Shoes", "Rain Jacket", "Running Socks", "Head Torch", "Sports Watch", "Waist Pack"),
    "Baking": ("Loaf Tin", "Rolling Pin", "Mixing Bowl", "Whisk", "Cake Stand", "Oven Glove"),
    "Garden": ("Trowel", "Watering Can", "Plant Pot", "Pruning Shears", "Seed Tray", "Bird Feeder"),
    "Desk": ("Notebook", "Fountain Pen", "Desk Lamp", "Paper Tray", "Bookend", "Wall Calendar"),
}
_COLOURS = ("Black", "Copper", "Navy", "Olive")


class Shop:
    """Shoppers keep to an aisle and a colour, and mostly go on to the product that complements the last."""

    def __init__(self, seed: int, order_size: int = 1) -> None:
        """An order holds the last `order_size` products viewed."""
        self._random, self._order_size = random.Random(seed), order_size
        self.items: dict[str, dict[str, Any]] = {}
        self._ids: dict[tuple[str, int, str], str] = {}
        for aisle, products in _AISLES.items():
            for place, product in enumerate(products):
                for colour in _COLOURS:
                    self._ids[aisle, place, colour] = item_id = f"sku-{len(self.items) + 1}"
                    fields = {"title": f"{colour} {product}", "category": aisle, "price": self._random.randint(6, 90)}
                    self.items[item_id] = {"item_id": item_id, **fields}

    def visit(self, user_id: str) -> Iterator[dict[str, Any]]:
        chance = self._random
        aisle, colour, place = chance.choice(list(_AISLES)), chance.choice(_COLOURS), chance.randrange(6)
        viewed = {}
        for _ in range(chance.randint(3, 8)):
            shade = colour if chance.random() < 0.85 else chance.choice(_COLOURS)
            event = {"user_id": user_id, "item_id": self._ids[aisle, place, shade]}
            viewed[event["item_id"]] = {"item_id": event["item_id"], "price": self.items[event["item_id"]]["price"]}
            yield event | {"type": "click"}
            place = (place + (1 if chance.random() < 0.7 else chance.randint(2, 5))) % 6
        if chance.random() < 0.3:
            lines = list(viewed.values())[-self._order_size :]
            order = {"items": lines} if self._order_size > 1 else viewed[event["item_id"]]
            yield {"user_id": user_id, **order, "type": "purchase"}

    def crowd(self, at_once: int) -> Iterator[dict[str, Any]]:
        """The events of `at_once` shoppers, interleaved, without end."""
        visits = (self.visit(f"shopper-{number}") for number in count(1))
        active = [next(visits) for _ in range(at_once)]
        while True:
            turn = self._random.randrange(at_once)
            if event := next(active[turn], None):
                yield event
            else:
                active[turn] = next(visits)
