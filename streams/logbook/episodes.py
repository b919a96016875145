"""Live sessions as the policy's episodes: after each page, the user buys, continues or leaves."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from models.arrays import Array
from models.dpg_fbe import BUY, CONTINUE, LEAVE
from models.history import Moment
from models.pages import CANDIDATES, LEAST_RELEVANCE, LEVERS, MOST_SHOWN, STATES
from models.weights import halved
from streams.ranking.steering import EXPLORING, Steering
from streams.users.sessions import session_of

PAGE = np.dtype(
    [
        ("user", "<u8"),
        ("state", "<f4", len(STATES)),
        ("next_state", "<f4", len(STATES)),
        ("action", "<f4", len(LEVERS)),
        ("relevance", "<f2", CANDIDATES),
        ("levers", "<f2", (CANDIDATES, len(LEVERS))),
        ("shown", "u1"),  # The candidates that were shown come first.
        ("outcome", "u1"),
        ("price", "<f4"),
    ]
)
"""This is a stored format."""

_MAX_SESSIONS = 10_000
_MAX_PAGES = 100
_LEAST_LOGGED_SHARE = 0.2

Episode = tuple[int, float, bytes]
"""A finished session's arm, its revenue and, if it was logged, its pages."""


@dataclass(slots=True)
class _Page:
    list_id: int
    keys: Array
    """Of the candidates."""
    row: np.void
    reported: bool = False


@dataclass(slots=True)
class _Session:
    arm: int
    logged: bool
    time: int = 0
    revenue: float = 0
    pages: list[_Page] = field(default_factory=list)


class Listing(NamedTuple):
    """A live event's list."""

    id: int
    arm: int
    page: np.void
    keys: Array
    """Of the candidates, in their final order."""


class Episodes:
    """Its memory is not saved: losing it costs a few episodes."""

    def __init__(self, gap_ms: float) -> None:
        self._gap_ms, self._reports = gap_ms, False
        self._open: OrderedDict[int, _Session] = OrderedDict()
        """By session and not by user, so that one goes on through a login."""
        self._pages: dict[int, _Page] = {}

    def add(self, moment: Moment, time: int, revenue: float, listing: Listing, logged_share: float) -> None:
        """The event is the outcome of the session's last page, and its list the next page, unless it was a purchase."""
        session = self._open.pop(identity := session_of(moment), None)
        if session is None:
            arm, lot = listing.arm, identity % 1000 / 1000
            session = _Session(arm, arm == EXPLORING or lot < max(logged_share, _LEAST_LOGGED_SHARE))
        self._open[identity], session.time, session.revenue = session, time, session.revenue + revenue
        if session.pages and (last := session.pages[-1].row)["outcome"] != BUY:
            last["outcome"], last["next_state"] = BUY if revenue else CONTINUE, listing.page["state"]
        if session.pages and revenue:
            session.pages[-1].row["price"] += revenue
        elif session.logged and not revenue and len(session.pages) < _MAX_PAGES:
            self._pages[listing.id] = page = _Page(listing.id, listing.keys[:CANDIDATES].copy(), _copy(listing.page))
            session.pages.append(page)

    def shown(self, list_id: int, items: list[int]) -> None:
        if page := self._pages.get(list_id):
            match = np.array(items[:MOST_SHOWN], np.uint64)[:, None] == page.keys
            first = match.argmax(1)[match.any(1)]
            order = np.concatenate((first, np.flatnonzero(~match.any(0))))
            page.keys, page.row["shown"], page.reported, self._reports = page.keys[order], len(first), True, True
            for name in ("relevance", "levers"):
                page.row[name][: len(order)] = page.row[name][order]

    def finished(self, now: int) -> Iterator[Episode]:
        while self._open:
            if len(self._open) <= _MAX_SESSIONS and now - next(iter(self._open.values())).time <= self._gap_ms:
                return
            session = self._close(next(iter(self._open)))
            for page in session.pages:
                page.row["shown"] *= page.reported or not self._reports
            yield session.arm, session.revenue, b"".join([page.row.tobytes() for page in session.pages])

    def forget(self, users: set[int]) -> None:
        for identity, session in list(self._open.items()):
            if any(int(page.row["user"]) in users for page in session.pages):
                self._close(identity)

    def _close(self, identity: int) -> _Session:
        session = self._open.pop(identity)
        for page in session.pages:
            self._pages.pop(page.list_id, None)
        return session


def _copy(page: np.void) -> np.void:
    """numpy's own `copy` goes field by field."""
    row: np.void = np.frombuffer(bytearray(page.data), PAGE)[0]
    return row


def pages_of(users: Array, steering: Steering, columns: Array, size: int) -> Array:
    """Of a batch of lists, as they are if the user leaves. `columns` holds the candidates' final order."""
    pages, width = np.zeros(len(users), PAGE), min(columns.shape[1], CANDIDATES)
    cells = columns[:, :width] + np.arange(0, columns.size, columns.shape[1])[:, None]
    pages["user"], pages["state"], pages["action"] = users, steering.state, steering.action
    pages["relevance"], pages["shown"], pages["outcome"] = LEAST_RELEVANCE, min(size, MOST_SHOWN), LEAVE
    pages["relevance"][:, :width] = halved(steering.relevance.take(cells))
    pages["levers"][:, :width] = halved(steering.levers.reshape(-1, len(LEVERS)).take(cells, axis=0))
    return pages
