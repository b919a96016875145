"""Listing association rules."""

from collections.abc import Iterator
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from models.arrays import Array
from models.baskets.orders import Orders

MAX_CANDIDATES = 10_000_000
"""Rules of enough support, whatever their confidence."""
_BLOCK = 256


class Thresholds(NamedTuple):
    support: float = 0.01
    confidence: float = 0.2
    items: int = 3
    """On both sides together."""


class Rule(NamedTuple):
    antecedent: tuple[str, ...]
    consequent: tuple[str, ...]
    baskets: int
    support: float
    confidence: float
    lift: float


class TooManyRules(ValueError):
    pass


def mine(orders: Orders, names: Array, least: Thresholds) -> tuple[int, Iterator[Rule]]:
    """How many rules X → Y reach the thresholds, and the rules by lift. Of N baskets, n(X) hold all of X.

        support = n(X ∪ Y) / N      confidence = n(X ∪ Y) / n(X)      lift = confidence / (n(Y) / N)

    Agrawal and Srikant 1994, Fast Algorithms for Mining Association Rules.

    >>> items, starts = np.array([1, 2, 3, 1, 2, 3, 1, 2, 1, 3]), np.array([0, 3, 6, 8, 9, 10])
    >>> next(mine(Orders(items, np.ones(10), starts, np.ones(5)), np.array([*"_abc"]), Thresholds(confidence=0.9))[1])
    Rule(antecedent=('a', 'c'), consequent=('b',), baskets=2, support=0.4, confidence=1.0, lift=1.6666666666666667)
    """
    total, levels = len(orders.times), _itemsets(orders, len(names), least)
    sides, figures = [np.zeros((0, 2, least.items - 1), np.int32)], [np.zeros((0, 3))]
    for sets, counts in levels[1:]:
        columns = range(sets.shape[1])
        for left in (list(chosen) for size in columns[1:] for chosen in combinations(columns, size)):
            confidence = counts / _counts_of(sets[:, left], levels)
            sure = confidence >= least.confidence
            halves = sets[sure][:, left], np.delete(sets[sure], left, axis=1)
            lift = confidence[sure] * total / _counts_of(halves[1], levels)
            sides.append(np.stack([np.pad(h, ((0, 0), (0, least.items - 1 - h.shape[1]))) for h in halves], axis=1))
            figures.append(np.column_stack((counts[sure], confidence[sure], lift)))
    items, table = np.concatenate(sides), np.concatenate(figures)

    def rule(at: int) -> Rule:
        left, right = (tuple(sorted(names[side[side > 0]].tolist())) for side in items[at])
        count, confidence, lift = table[at].tolist()
        return Rule(left, right, int(count), count / total, confidence, lift)

    return len(table), map(rule, np.lexsort((-table[:, 1], -table[:, 0], -table[:, 2].round(9))))


def _itemsets(orders: Orders, items: int, least: Thresholds) -> list[tuple[Array, Array]]:
    """By size: the frequent itemsets in ascending order, and their counts. Only a frequent set is ever extended."""
    total, counts = max(1, len(orders.times)), np.bincount(orders.items, minlength=items)
    frequent = counts / total >= least.support
    levels, candidates = [(np.flatnonzero(frequent)[:, None], counts[frequent])], 0
    held = frequent[orders.items].astype(np.int32)
    by_basket = sparse.csr_array((held, orders.items, orders.starts), (len(orders.times), items), copy=True)
    by_basket.eliminate_zeros()
    by_item = by_basket.T.tocsr()
    while len(levels) < least.items and len(shorter := levels[-1][0]):
        longer = []
        for sets in np.split(shorter, range(_BLOCK, len(shorter), _BLOCK)):
            holders = reduce(sparse.csr_array.multiply, (by_item[column] for column in sets.T))
            found = (holders @ by_basket).tocoo()
            kept = np.flatnonzero((found.data / total >= least.support) & (found.col > sets[found.row, -1]))
            kept = kept[np.lexsort((found.col[kept], found.row[kept]))]
            longer.append(np.column_stack((sets[found.row[kept]], found.col[kept], found.data[kept])))
            if (candidates := candidates + len(kept) * (2 ** (len(levels) + 1) - 2)) > MAX_CANDIDATES:
                raise TooManyRules(f"more than {MAX_CANDIDATES:,} rules have a support of {least.support:g}")
        level = np.concatenate(longer)
        levels.append((level[:, :-1], level[:, -1]))
    return levels


def _counts_of(sets: Array, levels: list[tuple[Array, Array]]) -> Array:
    known, counts = levels[sets.shape[1] - 1]
    # Big-endian bytes sort as the numbers do.
    rows = [np.ascontiguousarray(array, ">u4").view(f"S{4 * sets.shape[1]}")[:, 0] for array in (known, sets)]
    found: Array = counts[np.searchsorted(rows[0], rows[1])]
    return found
