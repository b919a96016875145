"""Users' orders as the models see them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.arrays import Array
from models.vocabulary import Vocabulary

ORDER_LINE = np.dtype([("time", "<i8"), ("order", "<u8"), ("item", "<u8"), ("quantity", "<f4")])
"""One item of one order. A user's lines are in event-time order, each order's together. This is a stored format."""


class Orders(NamedTuple):
    """Many orders in flat arrays: order o owns the lines from `starts[o]` to `starts[o + 1]`."""

    items: Array
    quantities: Array
    starts: Array
    times: Array


class Pasts(NamedTuple):
    """Past i is the orders from `first[i]` up to `end[i]`, oldest first. Pasts may overlap."""

    orders: Orders
    first: Array
    end: Array

    def take(self, which: Array | slice) -> "Pasts":
        return Pasts(self.orders, self.first[which], self.end[which])


def orders_in(items: Array, quantities: Array, opens: Array, times: Array) -> Orders:
    """`opens` marks each order's first line."""
    starts = np.flatnonzero(np.append(opens, True))
    return Orders(items, np.ascontiguousarray(quantities), starts, times[starts[:-1]])


def pasts_of(histories: Sequence[bytes], vocabulary: Vocabulary) -> Pasts:
    lines = np.frombuffer(b"".join(histories), ORDER_LINE)
    bounds = np.cumsum([0, *map(len, histories)]) // ORDER_LINE.itemsize
    opens = np.ones(len(lines) + 1, np.bool_)
    opens[1:-1] = lines["order"][1:] != lines["order"][:-1]
    opens[bounds] = True
    orders = orders_in(vocabulary.find(lines["item"]), lines["quantity"].copy(), opens[:-1], lines["time"])
    bounds = np.searchsorted(orders.starts, bounds)
    return Pasts(orders, bounds[:-1], bounds[1:])


def lines_of(orders: Orders, which: Array) -> tuple[Array, Array]:
    """The lines of these orders, one order after another, and how many each has."""
    sizes = orders.starts[which + 1] - orders.starts[which]
    return np.arange(sizes.sum()) + np.repeat(orders.starts[which] - np.cumsum(sizes) + sizes, sizes), sizes
