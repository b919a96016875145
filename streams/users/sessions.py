"""A user's state, and the rules that cut a history into sessions."""

import struct
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from connectors.formats import Format
from connectors.records import Event
from models.history import LINE, NO_PROFILE, PROFILE_BUCKETS, PROFILE_FIELDS, PURCHASE, RATED, Moment
from models.vocabulary import key_of, token_of
from streams.config import SessionConfig

KEPT_LINES = 300
"""Of earlier sessions."""
MAX_LINES = 3000
KEPT_IDS = 2000
KEPT_IMPRESSIONS = 64
KEPT_RATINGS = 1000
KEPT_SEARCHES = 10
KEPT_CREDITS = 100
MAX_PROFILE_BYTES = 64 * 1024

_LINE = struct.Struct("<qQQQIHH")
_SIZE = LINE.itemsize
_TIME, _ITEM, _EVENT, _SESSION, _LABEL, _POSITION = range(6)

Line = tuple[int, ...]


class Login(msgspec.Struct, array_like=True):
    """Who last logged in as a visitor. The visitor's events of `after` < time ≤ `until` are theirs."""

    user: str
    """Empty once they are no longer known."""
    after: int
    until: int


class Credit(msgspec.Struct, array_like=True):
    """An item that was chosen from a list, or bought, or both."""

    item: int
    time: int
    list_id: int
    order: int = 0
    paid: float = 0


class User(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    touched: int = 0
    """When it was last written, in Unix ms."""
    lines: bytes = b""
    seen: bytes = b""
    """Eight bytes for each of the latest event ids."""
    profile: dict[str, Any] | None = None
    tokens: bytes = NO_PROFILE
    forgotten: int | None = None
    """Events up to this time are not wanted."""
    visitors: dict[str, int] = {}
    """The visitors that this user has logged in as, and when last."""
    login: Login | None = None
    ratings: bytes = b""
    searches: tuple[str, ...] = ()
    ignored: bytes = b""
    impressions: bytes = b""
    """Like `seen`. They are so many that they would crowd the other ids out of it."""
    credits: list[Credit] = []
    tally: tuple[str, int, tuple[float, ...]] | None = None
    """Their variant, the latest session in which they bought, and their totals."""
    orders: bytes = b""
    cart: bytes = b""

    def remember(self, event_id: str) -> bool:
        """False if the id was already known."""
        known, self.seen = self.seen, _with_id(self.seen, event_id, KEPT_IDS)
        return self.seen is not known

    def remember_impression(self, event_id: str) -> bool:
        known, self.impressions = self.impressions, _with_id(self.impressions, event_id, KEPT_IMPRESSIONS)
        return self.impressions is not known

    def rate(self, items: list[str], rating: float) -> None:
        self.add_ratings(np.array([(key_of(item), min(max(rating, -1e6), 1e6)) for item in items], RATED).tobytes())

    def add_ratings(self, ratings: bytes) -> None:
        old, new = np.frombuffer(self.ratings, RATED), np.frombuffer(ratings, RATED)
        self.ratings = np.concatenate((old[~np.isin(old["item"], new["item"])], new))[-KEPT_RATINGS:].tobytes()

    def moment(self, key: int, lines: bytes, start: int, first: int, end: int) -> Moment:
        return Moment(
            key, lines, start, first, end, self.tokens, self.ratings, self.searches, self.ignored, self.orders
        )

    def set_profile(self, profile: dict[str, Any] | None) -> bool:
        """False, with nothing changed, if it is too large."""
        if len(msgspec.msgpack.encode(profile)) > MAX_PROFILE_BYTES:
            return False
        fields = [item for item in sorted((profile or {}).items()) if isinstance(item[1], str | int | float)]
        tokens = [token_of(f"{name}={value}", PROFILE_BUCKETS) for name, value in fields[:PROFILE_FIELDS]]
        self.profile, self.tokens = profile, np.array(tokens, "<u2").tobytes().ljust(len(NO_PROFILE), b"\0")
        return True


USER_FORMAT = Format("user state", 2, User)


def _with_id(known: bytes, event_id: str, kept: int) -> bytes:
    fingerprint = key_of(event_id).to_bytes(8, "little")
    return known if fingerprint in known else known[-8 * (kept - 1) :] + fingerprint


def last_line(moment: Moment) -> Line:
    return _LINE.unpack_from(moment.lines, (moment.end - 1) * _SIZE)


def lines_from(moment: Moment, first: int) -> list[Line]:
    """Up to the event's last, each with the fields of `LINE`."""
    return list(_LINE.iter_unpack(moment.lines[first * _SIZE : moment.end * _SIZE]))


def session_of(moment: Moment) -> int:
    return last_line(moment)[_SESSION]


def opens_session(moment: Moment) -> bool:
    """A late event that comes just before a known session does not."""
    if not moment.start == moment.first < moment.end:
        return False
    later = moment.lines[moment.end * _SIZE :][:_SIZE]
    return not later or _LINE.unpack(later)[_SESSION] != session_of(moment)


def current_items(moment: Moment) -> list[int]:
    """The keys of the latest event's items."""
    lines = np.frombuffer(moment.lines, LINE, moment.end)[moment.start :]
    keys: list[int] = lines["item"][lines["event"] == lines["event"][-1]].tolist()
    return keys


def session_and_position(moment: Moment) -> tuple[str, int]:
    line = last_line(moment)
    return line[_SESSION].to_bytes(8).hex(), line[_POSITION]


class Sessionizer:
    """Keeps a history in event-time order, so that its sessions do not depend on the order of arrival."""

    def __init__(self, config: SessionConfig) -> None:
        self._gap_ms, self._max_events = config.gap_ms, config.max_events

    def add(self, user: User, event: Event) -> Moment:
        user_key, lines, time = key_of(event.user), user.lines, event.time
        items = [key_of(event.items[0])] if len(event.items) == 1 else [*map(key_of, dict.fromkeys(event.items))]
        label = key_of(event.session_id) >> 32 or 1 if event.session_id else 0
        at = len(lines) // _SIZE

        if event.kind == PURCHASE:
            identity = xxh3_64_intdigest(f"o{event.order_id}".encode() if event.order_id else b"t%d" % time, user_key)
            history = np.frombuffer(lines, LINE)
            if len(basket := np.flatnonzero(history["event"] == identity)):
                known = set(history["item"][basket].tolist())
                items, at = [item for item in items if item not in known], int(basket[-1]) + 1
                time, label = history[["time", "label"]][at - 1].tolist()
        else:
            identity = xxh3_64_intdigest(f"e{event.event_id}".encode(), user_key)

        previous = None
        while at and (previous := _LINE.unpack_from(lines, (at - 1) * _SIZE))[_TIME] > time:
            at, previous = at - 1, None
        session, position = self._place(previous, time, identity, label)
        added = bytearray()
        for item in items:
            added += _LINE.pack(time, item, identity, session, label, position, event.kind)
        before, after = lines[: at * _SIZE] + added, lines[at * _SIZE :]
        if after:
            after = self._renumbered(_LINE.unpack_from(before, len(before) - _SIZE), after)

        # Trimming only as a session starts keeps each history an extension of the last, which cached states rely on.
        if at + len(items) > KEPT_LINES:
            opens = position == 1 and not (previous and previous[_EVENT] == identity)
            dropped = max(0, at - KEPT_LINES if opens else 0, min(at - 1, at + len(items) - MAX_LINES))
            before = before[dropped * _SIZE :]
        user.lines = (before + after)[-MAX_LINES * _SIZE :]
        end = len(before) // _SIZE
        start = before.find(session.to_bytes(8, "little")) // _SIZE
        return user.moment(user_key, before + after, start, end - len(items), end)

    def merge(self, lines: bytes, others: bytes) -> bytes:
        """One history, with the sessions that it would have had if the events had all come from one user."""
        both = np.frombuffer(lines + others, LINE)
        return self._renumbered(None, both[np.argsort(both["time"], kind="stable")][-MAX_LINES:].tobytes())

    def _place(self, previous: Line | None, time: int, identity: int, label: int) -> tuple[int, int]:
        """The session and position of an event that comes after `previous`."""
        if previous is not None:
            if previous[_EVENT] == identity:
                return previous[_SESSION], previous[_POSITION]
            continues = time - previous[_TIME] < self._gap_ms or (label and label == previous[_LABEL])
            if continues and previous[_POSITION] < self._max_events:
                return previous[_SESSION], previous[_POSITION] + 1
        return identity, 1

    def _renumbered(self, previous: Line | None, later: bytes) -> bytes:
        """After a `previous` line, it stops at the first that is right already."""
        renumbered, whole = [], previous is None
        for time, item, identity, *was, kind in _LINE.iter_unpack(later):
            label = was[1]
            session, position = self._place(previous, time, identity, label)
            if was == [session, label, position] and not whole:
                break
            previous = (time, item, identity, session, label, position, kind)
            renumbered.append(_LINE.pack(*previous))
        return b"".join(renumbered) + later[len(renumbered) * _SIZE :]
