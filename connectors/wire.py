"""Decoding and validation of the JSON that shops send."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from connectors.records import (
    IDENTIFY,
    IMPRESSION,
    PURCHASE,
    TRIGGERS,
    USER,
    VISITOR,
    Event,
    ItemUpdate,
    Kind,
    Record,
    Rejected,
    Skipped,
    UserUpdate,
    id_of,
)

MAX_RECORD_BYTES = 512 * 1024
MAX_ID_LENGTH = 256
MAX_ITEMS = 2000
MAX_NESTING = 32
NATIVE_MARK = "streamrec"
"""A record with this key is in the native format, whatever the settings say of the others."""

_USUAL_NAMES = {
    Kind.CLICK: "view, viewed, clicked, pv, detail, view item, item view, product view, product viewed",
    Kind.CART: "add to cart, added to cart, add cart, cart add, add to basket, product added",
    Kind.PURCHASE: "buy, bought, purchased, order, ordered, sale, transaction, order completed",
    Kind.RATING: "rate, rated",
    Kind.UNCART: "remove from cart, removed from cart, cart remove, product removed",
    Kind.REFUND: "refunded, return, returned, cancel, canceled, cancelled, cancellation, order refunded",
    Kind.SEARCH: "view search results, products searched",
    Kind.IMPRESSION: "view item list, product list viewed",
}
KINDS = {kind.name.lower(): kind for kind in Kind} | {
    name.replace(" ", joint): kind
    for kind, names in _USUAL_NAMES.items()
    for name in names.split(", ")
    for joint in (" ", "_", "-", "")
}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)

Id = str | int | float | None


class Invalid(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class WireLine(msgspec.Struct, omit_defaults=True, gc=False):
    item_id: Id = None
    price: float | None = None
    quantity: float | None = None


class WireEvent(msgspec.Struct, omit_defaults=True, gc=False):
    """An event as the shop writes it."""

    event_id: Id = None
    user_id: Id = None
    anonymous_id: Id = None
    session_id: Id = None
    type: str | None = None
    timestamp: str | int | float | None = None
    item_id: Id = None
    items: list[WireLine | str | int] | None = None
    order_id: Id = None
    price: float | None = None
    quantity: float | None = None
    rating: float | None = None
    dwell_ms: float | None = None
    query: str | None = None
    recommendation_id: Id = None
    traits: Any = None
    """Read on an identify event only."""


_decode_event = msgspec.json.Decoder(WireEvent, strict=False).decode
decode_fields = msgspec.json.Decoder(dict[str, Any]).decode
_encode = msgspec.json.Encoder().encode
_MARKED = _encode({NATIVE_MARK: 1})[:-1]


def decode_event(key: bytes | None, value: bytes | None, default: Kind, received: int, position: str) -> Record:
    """`received` and `position` stand in for a missing timestamp and id.

    >>> decode_event(None, b'{"user_id": 7, "item_id": "007"}', Kind.CLICK, 1000, "clicks-0-5").items
    ['007']
    """
    try:
        return to_event(_decode_event(bounded(value)), default, received, position)
    except BAD_INPUT as error:
        return rejection(error, key, value)


def decode_item(key: bytes | None, value: bytes | None) -> Record:
    return _decode_update(key, value, "item_id", ItemUpdate)


def decode_user(key: bytes | None, value: bytes | None) -> Record:
    return _decode_update(key, value, "user_id", lambda user_id, fields: UserUpdate(USER + user_id, fields))


def to_event(wire: WireEvent, default: Kind, received: int, position: str) -> Event | Skipped:
    """Raises `Invalid`."""
    order_id, session_id = _text(wire.order_id, "order_id"), _text(wire.session_id, "session_id")
    kind = KINDS.get(wire.type.strip().lower()) if wire.type else Kind.PURCHASE if order_id else default
    if kind is None:
        return Skipped()

    user_id, anonymous_id = _text(wire.user_id, "user_id"), _text(wire.anonymous_id, "anonymous_id")
    if user_id:
        user = USER + user_id
    elif visitor := anonymous_id or session_id or order_id:
        user, anonymous_id = VISITOR + visitor, None
    else:
        raise Invalid("no_user", "the event needs a user_id, anonymous_id, session_id or order_id")

    traits = None
    if kind is IDENTIFY:
        if not isinstance(wire.traits, dict | None):
            raise Invalid("bad_field", "traits must be an object")
        traits = _storable(wire.traits or None)
        if not user_id and not traits:  # Trackers send these for every visitor, and they say nothing.
            return Skipped()

    items, prices, quantities = ([], None, None) if kind is IDENTIFY else _lines(wire)
    if not items and kind in TRIGGERS:
        raise Invalid("no_item", f"a {kind.name.lower()} event needs an item_id or items")
    if kind is PURCHASE and quantities and all(count is not None and count < 0 for count in quantities):
        kind = Kind.REFUND

    timed = wire.timestamp is not None and wire.timestamp != ""
    time = parse_time(wire.timestamp) if wire.timestamp is not None and timed else received
    event_id = _text(wire.event_id, "event_id")
    if event_id is None:
        more = wire.recommendation_id if kind is IMPRESSION else wire.query
        content = (user, kind, time, items, order_id, (anonymous_id, traits) if kind is IDENTIFY else more)
        event_id = xxh3_64_hexdigest(msgspec.msgpack.encode(content)) if timed else position
    return Event(
        user, event_id, kind, time, items, False, session_id, order_id, prices, quantities, anonymous_id,
        wire.rating, wire.dwell_ms, wire.query, _text(wire.recommendation_id, "recommendation_id"), traits,
    )  # fmt: skip


def to_wire(event: Event) -> WireEvent:
    """The inverse of `to_event`."""
    known = event.user.startswith(USER)
    blank: list[float | None] = [None] * len(event.items)
    lines = zip(event.items, event.prices or blank, event.quantities or blank, strict=True)
    wire = WireEvent(
        event_id=event.event_id,
        user_id=id_of(event.user) if known else None,
        anonymous_id=event.anonymous_id if known else id_of(event.user),
        session_id=event.session_id,
        type=event.kind.name.lower(),
        # A number this small would be read as seconds.
        timestamp=event.time if event.time >= 10**11 else (_EPOCH + event.time * _MILLISECOND).isoformat(),
        order_id=event.order_id,
        rating=event.rating,
        dwell_ms=event.dwell_ms,
        query=event.query,
        recommendation_id=event.recommendation_id,
        traits=event.traits,
    )
    if len(event.items) == 1:
        wire.item_id, wire.price, wire.quantity = next(lines)
    else:
        wire.items = [WireLine(*line) for line in lines]
    return wire


def native(fields: WireEvent | dict[str, Any]) -> bytes:
    """
    >>> native({"user_id": "u1"})
    b'{"streamrec":1,"user_id":"u1"}'
    """
    rest = _encode(fields)[1:]
    return _MARKED + (b"" if rest == b"}" else b",") + rest


def parse_time(value: str | float) -> int:
    """Unix milliseconds, from ISO 8601 or from Unix time in s, ms, µs or ns.

    >>> parse_time("2026-03-01T12:00:00"), parse_time(1772366400), parse_time("1772366400000000")
    (1772366400000, 1772366400000, 1772366400000)
    """
    try:
        if isinstance(value, str):
            text = value.strip()
            if len(text) == 8 or not text.replace(".", "", 1).isdigit():  # Eight digits are a date: 20260301.
                time = datetime.fromisoformat(text)
                return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND
            value = int(text) if text.isdigit() else float(text)
        if 0 <= value < 1e11:
            return round(value * 1000)
        for limit, divisor in ((1e14, 1), (1e17, 1000), (1e20, 1_000_000)):
            if 0 <= value < limit:
                return int(value // divisor)
    except ValueError:
        pass
    raise Invalid("bad_timestamp", f"{str(value)[:40]!r} is neither ISO 8601 nor Unix time")


def _text(value: Id, field: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        if isinstance(value, float) and abs(value) >= 2**53:
            raise Invalid("bad_field", f"{field} is a number too large to be exact: send it as text")
        value = str(int(value) if value == int(value) else value)
    if len(value) > MAX_ID_LENGTH:
        raise Invalid("id_too_long", f"{field} is longer than {MAX_ID_LENGTH} characters")
    return value or None


def _lines(wire: WireEvent) -> tuple[list[str], list[float | None] | None, list[float | None] | None]:
    if not wire.items:
        item = _text(wire.item_id, "item_id")
        if item is None:
            return [], None, None
        if wire.price is None and wire.quantity is None:
            return [item], None, None
        return [item], [_finite(wire.price, "price")], [_finite(wire.quantity, "quantity")]
    if len(wire.items) > MAX_ITEMS:
        raise Invalid("too_many_items", f"the event has {len(wire.items)} items; the limit is {MAX_ITEMS}")
    lines = [line if isinstance(line, WireLine) else WireLine(line) for line in wire.items]
    items = [item for line in lines if (item := _text(line.item_id, "item_id"))]
    if len(items) < len(lines):
        raise Invalid("no_item", "an entry of items has no item_id")
    prices = [_finite(line.price, "price") for line in lines]
    return items, prices, [_finite(line.quantity, "quantity") for line in lines]


def _finite(value: float | None, field: str) -> float | None:
    if value is not None and not math.isfinite(value):
        raise Invalid("bad_field", f"{field} is {value}")
    return value


def bounded(value: bytes | None) -> bytes:
    if not value:
        raise Invalid("bad_json", "the record is empty")
    if len(value) > MAX_RECORD_BYTES:
        raise Invalid("too_large", f"the record has {len(value)} bytes; the limit is {MAX_RECORD_BYTES}")
    return value


def _decode_update(
    key: bytes | None, value: bytes | None, id_field: str, build: Callable[[str, dict[str, Any] | None], Record]
) -> Record:
    try:
        fields = None if value is None else decode_fields(bounded(value))
        given = fields.pop(id_field, None) if fields else None
        if fields:
            fields.pop(NATIVE_MARK, None)
        if given is None and key:
            given = key.decode()
        name = _text(msgspec.convert(given, Id), id_field)
        if name is None:
            raise Invalid("no_id", f"the record needs {id_field} or a key")
        return build(name, _storable(fields))
    except BAD_INPUT as error:
        return rejection(error, key, value)


def _storable(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    if _nested_beyond(fields, MAX_NESTING):
        raise Invalid("bad_field", f"the record is nested more than {MAX_NESTING} deep")
    try:
        msgspec.msgpack.encode(fields)
    except OverflowError as error:  # Such as a 70-bit integer.
        raise Invalid("bad_field", str(error)) from None
    return fields


def _nested_beyond(value: Any, depth: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value or ()
    return depth == 0 or any(_nested_beyond(part, depth - 1) for part in inner if isinstance(part, dict | list))


BAD_INPUT = (Invalid, msgspec.DecodeError, UnicodeError, RecursionError, OverflowError)


def rejection(error: Exception, key: bytes | None, value: bytes | None) -> Rejected:
    if isinstance(error, Invalid):
        reason = error.reason
    else:
        reason = "bad_field" if isinstance(error, msgspec.ValidationError | OverflowError) else "bad_json"
    return Rejected(reason, str(error)[:300], key, value)
