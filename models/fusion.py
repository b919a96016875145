"""Merging the sources' shortlists into one set of candidates, by reciprocal rank."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel, unsigned, zeroed_slots
from models.queries import Queries
from models.selection import Shortlist, order_best

_DAMPING = 4


class Candidates(NamedTuple):
    items: Array
    """Per query, best first, padded with 0."""
    votes: Array
    sources: Array
    """The position of the shortlist that gave each item most of its votes."""


class Fusion:
    def __init__(self, count: int, exclude_current: bool) -> None:
        self.count, self.exclude_current = count, exclude_current

    def merge(
        self, queries: Queries, shortlists: Sequence[Shortlist], weights: Sequence[float], withdrawn: Array
    ) -> Candidates:
        depths = [shortlist.items.shape[1] for shortlist in shortlists]
        votes = np.concatenate([w / (_DAMPING + np.arange(n)) for w, n in zip(weights, depths, strict=True)])
        sources = np.repeat(np.arange(len(depths)), depths)
        proposed = np.concatenate([shortlist.items for shortlist in shortlists], axis=1)
        shape = (len(proposed), self.count)
        merged = Candidates(np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(shape, np.int32))
        _merge(queries, proposed, votes, sources, withdrawn, self.exclude_current, zeroed_slots(queries.known), merged)
        return merged


@kernel
def _merge(
    queries: Queries,
    proposed: Array,
    votes: Array,
    sources: Array,
    withdrawn: Array,
    exclude_current: bool,
    slots: Array,
    merged: Candidates,
) -> None:
    histories, most = queries.histories, proposed.shape[1] + 2
    items, order, backer = np.zeros(most, np.int32), np.zeros(most, np.int32), np.zeros(most, np.int32)
    totals, largest = np.zeros(most, np.float32), np.zeros(most, np.float32)
    for query in range(len(proposed)):
        count = 1
        for column in range(proposed.shape[1]):
            item = unsigned(proposed[query, column])
            if not withdrawn[item]:
                new = slots[item] == 0
                slots[item] += count * new
                items[unsigned(count)] = item
                count += new
                own, vote = unsigned(slots[item]), votes[column]
                totals[own] += vote
                backer[own] = sources[column] if vote > largest[own] else backer[own]
                largest[own] = max(largest[own], vote)
        at = last = histories.end[query] - 1
        while exclude_current and at >= histories.start[query]:
            if histories.lines[at]["event"] != histories.lines[last]["event"]:
                break
            totals[slots[queries.items[at]]] = 0
            at -= 1
        for rank in range(order_best(totals[:count], merged.items.shape[1], order)):
            slot = order[rank]
            if totals[slot] > 0:
                merged.items[query, rank], merged.votes[query, rank] = items[slot], totals[slot]
                merged.sources[query, rank] = backer[slot]
        for slot in range(1, count):
            slots[items[slot]], totals[slot], largest[slot] = 0, 0, 0
