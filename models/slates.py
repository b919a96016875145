"""Lists as they were served, and what shoppers did with them."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel
from models.history import Histories

HISTORY_ITEMS = 16
LOGGED_WIDTH = 30


class Slates(NamedTuple):
    """One row per list, with its entries in the order of the stage before."""

    features: Array
    """float32 [lists, width, features]; float16 once logged"""
    items: Array
    """uint64 keys [lists, width], padded with 0"""
    categories: Array
    """uint16 tokens [lists, width]; 0 where unknown"""
    scores: Array
    """float32 logits of the stage before [lists, width]"""
    user: Array
    """uint64 [lists]"""
    profile: Array
    """uint16 tokens [lists, PROFILE_FIELDS]"""
    history: Array
    """uint64 keys [lists, HISTORY_ITEMS], newest first, padded with 0"""
    ages: Array
    """float32 seconds before the list [lists, HISTORY_ITEMS]"""


class Responses(NamedTuple):
    ids: Array
    """uint64 [lists]"""
    reported: Array
    """bool [lists]: the shop said that it was shown. Otherwise the user's next event stands for a click."""
    shown: Array
    """bool [lists, width]"""
    clicked: Array
    """bool [lists, width]"""
    value: Array
    """float32 [lists, width]: what was paid for the entry"""
    dwell: Array
    """float32 seconds [lists, width]"""


class Amendment(NamedTuple):
    """A late purchase, to be added to the value of a list's entry; a refund has a negative value."""

    id: int
    item: int
    value: float


def recent_history(histories: Histories) -> tuple[Array, Array]:
    """`Slates.history` and `Slates.ages`."""
    shape = (len(histories.user), HISTORY_ITEMS)
    items, ages = np.zeros(shape, np.uint64), np.zeros(shape, np.float32)
    _recent(histories, items, ages)
    return items, ages


@kernel
def _recent(histories: Histories, items: Array, ages: Array) -> None:
    lines = histories.lines
    for row in range(len(items)):
        last = histories.end[row] - 1
        for back in range(min(HISTORY_ITEMS, last + 1 - histories.begin[row])):
            items[row, back] = lines[last - back]["item"]
            ages[row, back] = (lines[last]["time"] - lines[last - back]["time"]) / 1000
