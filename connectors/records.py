"""What an input record turns out to be, once decoded. The field order is a stored format: only append to it."""

from enum import IntEnum
from typing import Any

from msgspec import Struct

USER = "u:"
VISITOR = "a:"


class Kind(IntEnum):
    CLICK = 0
    CART = 1
    PURCHASE = 2
    RATING = 3
    UNCART = 4
    REFUND = 5
    SEARCH = 6
    IMPRESSION = 7
    FORGET = 8
    IDENTIFY = 9


# For code that runs on every event: looking up an enum's member is slow.
CLICK, CART, PURCHASE, RATING, UNCART, REFUND, SEARCH, IMPRESSION, FORGET, IDENTIFY = Kind
TRIGGERS = frozenset({CLICK, CART, PURCHASE, RATING})


class Event(Struct, array_like=True, omit_defaults=True, gc=False, tag=0):
    user: str
    """`USER` or `VISITOR`, then the id: the two are separate namespaces."""
    event_id: str
    kind: Kind
    time: int
    """Unix milliseconds."""
    items: list[str]
    silent: bool = False
    """Learn from it, and emit no list."""
    session_id: str | None = None
    order_id: str | None = None
    prices: list[float | None] | None = None
    quantities: list[float | None] | None = None
    anonymous_id: str | None = None
    """Set when the event names a visitor as well as a user."""
    rating: float | None = None
    dwell_ms: float | None = None
    query: str | None = None
    recommendation_id: str | None = None
    traits: dict[str, Any] | None = None
    """Merged into the user's profile."""


class ItemUpdate(Struct, array_like=True, tag=1):
    item_id: str
    fields: dict[str, Any] | None
    """Merged into the item; a None value clears its field, and None itself deletes the item."""


class UserUpdate(Struct, array_like=True, tag=2):
    user: str
    fields: dict[str, Any] | None


class Skipped(Struct, array_like=True, tag=3):
    """A kind of event that is no concern of ours."""


class Rejected(Struct, array_like=True, tag=4):
    reason: str
    """One of a few fixed words, fit to be a metric's label."""
    detail: str
    key: bytes | None = None
    value: bytes | None = None


class Claim(Struct, array_like=True, tag=5):
    """Between partitions: `claimant` has logged in as the visitor `user`."""

    user: str
    claimant: str
    time: int
    event: Event | None = None
    """The login's own event, which waits for the visitor's history by travelling with it."""


class Handover(Struct, array_like=True, tag=6):
    """Between partitions: the answer to a `Claim`, with the visitor's encoded state."""

    user: str
    visitor: str
    time: int
    state: bytes
    event: Event | None = None


class Erasure(Struct, array_like=True, tag=7):
    """Between partitions: the visitor `user` belongs to someone who is forgotten."""

    user: str
    time: int


Forwarded = Claim | Handover | Erasure
Record = Event | ItemUpdate | UserUpdate | Skipped | Rejected | Forwarded


def id_of(user: str) -> str:
    """The shop's own id, without `USER` or `VISITOR`."""
    return user[len(USER) :]


def merged(fields: dict[str, Any] | None, update: dict[str, Any] | None) -> dict[str, Any] | None:
    """An item's or a user's fields after an update."""
    if update is None:
        return None
    return {name: value for name, value in ((fields or {}) | update).items() if value is not None}
