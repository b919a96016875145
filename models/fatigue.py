"""How often each user has been shown an item and passed it by."""

from collections.abc import Sequence

import numpy as np

from models.arrays import Array, kernel
from models.history import DAY_MS, IGNORED, Moment

KEPT_ITEMS = 128
MEMORY_MS = 7 * DAY_MS
"""An item that has not been shown for this long starts afresh."""


def after_showing(ignored: bytes, items: list[int], time: int) -> bytes:
    updated = np.zeros(len(ignored) // IGNORED.itemsize + len(items), IGNORED)
    count = _show(np.frombuffer(ignored, IGNORED), np.array(items, np.uint64), time, updated)
    return updated[:count][-KEPT_ITEMS:].tobytes()


def after_choosing(ignored: bytes, item: int) -> bytes:
    at = ignored.find(item.to_bytes(8, "little"))
    return ignored if at % IGNORED.itemsize else ignored[:at] + ignored[at + IGNORED.itemsize :]


def times_ignored(moments: Sequence[Moment], times: Array, candidates: Array, out: Array) -> None:
    """`candidates` are keys, and `out` is all zeros."""
    ends = np.cumsum([len(moment.ignored) // IGNORED.itemsize for moment in moments])
    _count(np.frombuffer(b"".join([moment.ignored for moment in moments]), IGNORED), ends, times, candidates, out)


@kernel
def _show(ignored: Array, items: Array, time: int, updated: Array) -> int:
    counts, kept = np.ones(len(items), np.int64), 0
    for entry in ignored:
        if entry["time"] > time - MEMORY_MS:
            at = _position(items, entry["item"])
            if at < len(items):
                counts[at] = min(entry["count"] + 1, 1000)
            else:
                updated[kept] = entry
                kept += 1
    for at in range(len(items)):
        entry = updated[kept + at]
        entry["item"], entry["time"], entry["count"] = items[at], time, counts[at]
    return kept + len(items)


@kernel
def _count(ignored: Array, ends: Array, times: Array, candidates: Array, out: Array) -> None:
    for query in range(len(ends)):
        for entry in ignored[ends[query - 1] if query else 0 : ends[query]]:
            at = _position(candidates[query], entry["item"])
            if at < candidates.shape[1] and entry["time"] > times[query] - MEMORY_MS:
                out[query, at] = entry["count"]


@kernel
def _position(items: Array, item: np.uint64) -> int:
    at = 0
    while at < len(items) and items[at] != item:
        at += 1
    return at
