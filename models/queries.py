"""What a list is asked for: histories, with their items as indices."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel
from models.history import Histories
from models.vocabulary import Vocabulary

SESSION_ITEMS = 8
EARLIER_ITEMS = 6
RECENCY = 0.7 ** np.arange(SESSION_ITEMS)
"""The weight of each of a query's session items."""


class Queries(NamedTuple):
    histories: Histories
    items: Array
    """The index of each line's item."""
    session: Array
    """Per query, the session's latest distinct items, newest first, padded with 0."""
    earlier: Array
    """The same for the long-term history."""
    now: float
    known: int


def ask(histories: Histories, vocabulary: Vocabulary, now: float) -> Queries:
    items = vocabulary.find(histories.lines["item"])
    session, earlier = (np.zeros((len(histories.user), width), np.int32) for width in (SESSION_ITEMS, EARLIER_ITEMS))
    latest_distinct(items, histories.start, histories.end, session)
    latest_distinct(items, long_term_begin(histories), histories.start, earlier)
    return Queries(histories, items, session, earlier, now, len(vocabulary))


def long_term_begin(histories: Histories) -> Array:
    """Where each long-term history begins. It is measured from the session's start, so it holds for a whole session."""
    begin = histories.start.copy()
    _reach_back(histories, begin)
    return begin


@kernel
def _reach_back(histories: Histories, begin: Array) -> None:
    for i in range(len(begin)):
        oldest = histories.lines[histories.start[i]]["time"] - histories.long_term_ms
        while begin[i] > histories.begin[i] and histories.lines[begin[i] - 1]["time"] > oldest:
            begin[i] -= 1


@kernel
def latest_distinct(items: Array, begin: Array, end: Array, out: Array) -> None:
    for i in range(len(out)):
        count = 0
        for line in range(end[i] - 1, begin[i] - 1, -1):
            slot = 0
            while slot < count and out[i, slot] != items[line]:
                slot += 1
            if slot == count:
                out[i, count] = items[line]
                count += 1
                if count == out.shape[1]:
                    break
