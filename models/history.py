"""Users' histories as the models see them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from models.arrays import Array

CLICK, CART, PURCHASE, RATING = range(4)
KIND_WEIGHTS = np.array([1, 2, 3, 1], np.uint8)

DAY_MS = 86_400_000

PROFILE_FIELDS = 8
PROFILE_BUCKETS = 1 << 12
NO_PROFILE = bytes(2 * PROFILE_FIELDS)

LINE = np.dtype(
    [
        ("time", "<i8"),
        ("item", "<u8"),
        ("event", "<u8"),  # Shared by the lines of an order.
        ("session", "<u8"),  # The `event` of the session's first line.
        ("label", "<u4"),  # A hash of the shop's own session id, or 0.
        ("position", "<u2"),
        ("kind", "<u2"),
    ]
)
"""One item of one event. A history is such lines in event-time order. This is a stored format."""

RATED = np.dtype([("item", "<u8"), ("rating", "<f4")])
"""A user's latest rating of an item. This is a stored format."""

IGNORED = np.dtype([("item", "<u8"), ("time", "<i8"), ("count", "<u2")])
"""How often an item was shown to a user since they last chose it, and when last. This is a stored format."""


class Moment(Struct, frozen=True, gc=False):
    """A user's history as an event left it. `start`, `first` and `end` count lines."""

    user: int
    lines: bytes
    start: int
    """Where the event's session starts."""
    first: int
    """Where the lines that the event added start."""
    end: int
    """Where they end. Only a late event has lines after its own."""
    profile: bytes = NO_PROFILE
    ratings: bytes = b""
    """`RATED`, oldest first."""
    searches: tuple[str, ...] = ()
    """The latest queries, oldest first."""
    ignored: bytes = b""
    """`IGNORED`, oldest first."""
    orders: bytes = b""


class Histories(NamedTuple):
    """Many moments in flat arrays: moment i owns `lines[begin[i]:stop[i]]`, and all bounds index `lines`."""

    lines: Array
    user: Array
    begin: Array
    start: Array
    first: Array
    end: Array
    stop: Array
    profile: Array
    long_term_ms: int


def stack(moments: Sequence[Moment], long_term_ms: int) -> Histories:
    users, lines, starts, firsts, ends, profiles, *_ = zip(*map(astuple, moments), strict=True)
    sizes = np.fromiter(map(len, lines), np.int64, len(lines)) // LINE.itemsize
    stop = np.cumsum(sizes)
    begin = stop - sizes
    start, first, end = np.array((starts, firsts, ends)) + begin
    profile = np.frombuffer(bytearray().join(profiles), "<u2").reshape(-1, PROFILE_FIELDS)
    flat = np.frombuffer(bytearray().join(lines), LINE)
    return Histories(flat, np.array(users, np.uint64), begin, start, first, end, stop, profile, long_term_ms)
