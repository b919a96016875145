"""Picking the best few of many scores."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel, unsigned

_BUCKETS = 256


class Shortlist(NamedTuple):
    """Per query, item indices best first, padded with 0, and their scores."""

    items: Array
    scores: Array


def empty_shortlist(queries: int, depth: int) -> Shortlist:
    return Shortlist(np.zeros((queries, depth), np.int32), np.zeros((queries, depth), np.float32))


def best_of(scores: Array, depth: int) -> Shortlist:
    """The exact shortlist of a matrix of scores with one column per item index."""
    count = min(depth, scores.shape[1] - 1)
    shortlist = empty_shortlist(len(scores), depth)
    if count:
        items = np.argpartition(-scores[:, 1:], count - 1, axis=1)[:, :count] + 1
        best = np.take_along_axis(scores, items, 1)
        order = np.argsort(-best, axis=1, kind="stable")
        shortlist.items[:, :count] = np.take_along_axis(items, order, 1)
        shortlist.scores[:, :count] = np.take_along_axis(best, order, 1)
    return shortlist


@kernel
def order_best(scores: Array, depth: int, order: Array) -> int:
    """Writes the positions of the `depth` highest non-negative float32 scores to `order`, and returns how many.

    Ties keep their order. `order` needs room for every score. A float's bits grow with its logarithm, so a counting
    sort on them leaves little for the insertion sort, with none of a heap's unpredictable branches.
    """
    bits = scores.view(np.int32)
    highest = 0
    for i in range(len(bits)):
        highest = max(highest, bits[i])
    starts = np.zeros(_BUCKETS, np.int32)
    for i in range(len(bits)):
        starts[unsigned(min((highest - bits[i]) >> 19, _BUCKETS - 1))] += 1
    buckets, count = 0, 0
    while buckets < _BUCKETS and count < depth:
        size = starts[buckets]
        starts[buckets] = count
        count += size
        buckets += 1
    for i in range(len(bits)):
        bucket = min((highest - bits[i]) >> 19, _BUCKETS - 1)
        if bucket < buckets:
            order[unsigned(starts[unsigned(bucket)])] = i
            starts[unsigned(bucket)] += 1
    for i in range(1, count):
        moved, at = order[i], min(i, depth)
        while at and bits[unsigned(order[unsigned(at - 1)])] < bits[unsigned(moved)]:
            order[unsigned(at)] = order[unsigned(at - 1)]
            at -= 1
        order[at] = moved
    return min(count, depth)
