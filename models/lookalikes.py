"""Items that resemble the current one by category and title, among them those that nobody has clicked yet."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel
from models.catalogue import SIDE_BUCKETS, Catalogue, title_overlap
from models.queries import Queries
from models.selection import Shortlist, empty_shortlist, order_best

NEW_UNTIL_EVENTS = 3
_SCANNED = 40
_LEAF, _TOP = range(2)
_LEAST_LIKENESS = 0.25


class Aisles(NamedTuple):
    """The items of leaf category c are `items[start[c]:start[c + 1]]`."""

    items: Array
    start: Array


class Attributes(NamedTuple):
    side: Array
    title: Array
    barred: Array


class Lookalikes:
    """likeness = ½ for the same category, or ¼ for the same top category, + the share of title words in common."""

    def __init__(self, catalogue: Catalogue, by_popularity: Array, events: Array) -> None:
        self.by_popularity = by_popularity
        described = by_popularity[_described(catalogue, by_popularity)]
        new = events[described] < NEW_UNTIL_EVENTS
        self._known, self._new = (_aisles(items, catalogue) for items in (described[~new], described[new]))

    def known(self, queries: Queries, catalogue: Catalogue, barred: Array, depth: int) -> Shortlist:
        """Among the most popular items of the category."""
        return self._alike(queries, catalogue, barred, self._known, self._known.items[:0], False, depth)

    def new(self, queries: Queries, catalogue: Catalogue, barred: Array, events: Array, depth: int) -> Shortlist:
        """Among the latest arrivals, and some of the category's unclicked items, which differ from user to user."""
        latest = np.arange(max(1, queries.known - _SCANNED - queries.known // 500), queries.known, dtype=np.int32)
        latest = latest[_described(catalogue, latest) & (events[latest] < NEW_UNTIL_EVENTS)]
        return self._alike(queries, catalogue, barred, self._new, latest, True, depth)

    @staticmethod
    def _alike(
        queries: Queries, catalogue: Catalogue, barred: Array, aisles: Aisles, latest: Array, rotate: bool, depth: int
    ) -> Shortlist:
        shortlist = empty_shortlist(len(queries.session), depth if len(aisles.items) or len(latest) else 0)
        if shortlist.items.size:
            turns = (queries.histories.user >> np.uint64(40)).astype(np.int64) * rotate
            attributes = Attributes(catalogue.side, catalogue.title, barred)
            _alike(attributes, aisles, latest, queries.session[:, 0].copy(), turns, shortlist)
        return shortlist


def _described(catalogue: Catalogue, items: Array) -> Array:
    described: Array = (catalogue.side[items, _LEAF] > 0) | catalogue.title[items].any(1)
    return described


def _aisles(items: Array, catalogue: Catalogue) -> Aisles:
    items = items[np.argsort(catalogue.side[items, _LEAF], kind="stable")]
    return Aisles(items, np.searchsorted(catalogue.side[items, _LEAF], np.arange(SIDE_BUCKETS + 1)))


@kernel
def _alike(
    attributes: Attributes, aisles: Aisles, latest: Array, current: Array, turns: Array, shortlist: Shortlist
) -> None:
    side, most = attributes.side, 2 * _SCANNED
    items, scores, order = np.zeros(most, np.int32), np.zeros(most, np.float32), np.zeros(most, np.int32)
    for query in range(len(current)):
        own, count = current[query], 0
        first, size = (
            aisles.start[side[own, _LEAF]],
            aisles.start[side[own, _LEAF] + 1] - aisles.start[side[own, _LEAF]],
        )
        for source in (latest, aisles.items[first : first + size]):
            at = turns[query] % max(1, len(source))
            for _ in range(min(len(source), _SCANNED)):
                item, at = source[at], at + 1 if at + 1 < len(source) else 0
                likeness = title_overlap(attributes.title, own, item)
                for field in (_LEAF, _TOP):
                    likeness += 0.25 * (side[own, field] > 0 and side[own, field] == side[item, field])
                if likeness >= _LEAST_LIKENESS and item != own and not attributes.barred[item]:
                    items[count], scores[count] = item, likeness
                    count += 1
        for rank in range(order_best(scores[:count], shortlist.items.shape[1], order)):
            shortlist.items[query, rank], shortlist.scores[query, rank] = items[order[rank]], scores[order[rank]]
