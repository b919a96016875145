"""Weighted co-occurrence within groups of events: the counts under both `rules` and `item-knn`."""

import numpy as np

from models.arrays import Array, ArrayState
from models.observations import Lessons
from models.pairs import PairTable


class Cooccurrence(ArrayState):
    """With w(a) the greatest weight of item a in a group, n(a) = Σ w(a) and n(a, b) = Σ min(w(a), w(b)).

    So an item counts once per group, a purchase tops up its earlier click, and n(a, b) never exceeds n(a).
    """

    item_arrays = ("singles",)
    parts = ("pairs",)

    def __init__(self, half_lives: tuple[float, ...]) -> None:
        self.pairs = PairTable(half_lives)
        self.singles = np.zeros((1, len(half_lives)), np.float32)

    def learn(self, lessons: Lessons, had: Array, partner_weights: Array, *totals: Array) -> Array:
        """`had` is each row's earlier weight in its group. Decays `totals` too, and returns each row's inflation."""
        self.pairs.advance(lessons.now, self.singles, *totals)
        inflation = self.pairs.decay.inflation(lessons.ages)
        old = had.astype(np.int32)
        new = np.maximum(old, lessons.rows["weight"])
        np.add.at(self.singles, lessons.items, (inflation * (new - old)[:, None]).astype(np.float32))

        rows = lessons.partner_rows
        gains = np.minimum(new[rows], partner_weights) - np.minimum(old[rows], partner_weights)
        gained = np.flatnonzero(gains)
        items, partners = lessons.items[rows[gained]], lessons.partner_items[gained]
        amounts = inflation[rows[gained]] * gains[gained, None]
        self.pairs.add(items, partners, amounts)
        self.pairs.add(partners, items, amounts)
        return inflation

    def count(self, items: Array) -> Array:
        """n(a), with the channels last."""
        counts: Array = self.singles.take(items, axis=0) * self.pairs.decay.scale.astype(np.float32)
        return counts
