"""Live sessions as the policy's episodes: after each page, the user buys, continues or leaves."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from models.arrays import Array
from models.dpg_fbe import BUY, CONTINUE, LEAVE
from models.history import Moment
from models.pages import CANDIDATES, LEAST_RELEVANCE, LEVERS, MOST_SHOWN, STATES
from streams.sessions import session_of
from streams.steering import EXPLORING, Steering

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
_LEAST_LOGGED_SHARE = 0.2

Episode = tuple[int, float, bytes]
"""A finished session's arm, its revenue and, if it was logged, its pages."""


@dataclass(slots=True)
class _Page:
    list_id: int
    keys: Array
    row: Array
    reported: bool = False


@dataclass(slots=True)
class _Session:
    id: int
    arm: int
    logged: bool
    time: int = 0
    revenue: float = 0
    pages: list[_Page] = field(default_factory=list)


class Episodes:
    """Its memory is not saved: losing it costs a few episodes."""

    def __init__(self, gap_ms: float) -> None:
        self._gap_ms, self._reports = gap_ms, False
        self._open: OrderedDict[int, _Session] = OrderedDict()
        self._finished: list[_Session] = []
        self._paid: dict[tuple[int, int], float] = {}

    def paid(self, moment: Moment, revenue: float) -> None:
        """Comes before `add` for the same moment."""
        if revenue and self._open:
            self._paid[moment.user, moment.end] = revenue + self._paid.get((moment.user, moment.end), 0)

    def add(self, moment: Moment, time: int, steering: Steering, row: int, share: float) -> _Session | None:
        """Takes a live event, and returns its session if the list made for it is wanted as a page."""
        session, identity = self._open.pop(moment.user, None), session_of(moment)
        if session and session.id != identity:
            self._finished.append(session)
        if not session or session.id != identity:
            arm, lot = int(steering.arms[row]), identity % 1000 / 1000
            session = _Session(identity, arm, arm == EXPLORING or lot < max(share, _LEAST_LOGGED_SHARE))
        self._open[moment.user], session.time = session, time
        session.revenue += (revenue := self._paid.pop((moment.user, moment.end), 0))
        if session.pages and (last := session.pages[-1].row)["outcome"] != BUY:
            last["outcome"], last["next_state"] = BUY if revenue else CONTINUE, steering.state[row]
        if session.pages and revenue:
            session.pages[-1].row["price"] += revenue
        return session if session.logged and not revenue else None

    def finished(self, now: int) -> Iterator[Episode]:
        self._paid.clear()
        while self._open and (
            len(self._open) > _MAX_SESSIONS or now - next(iter(self._open.values())).time > self._gap_ms
        ):
            self._finished.append(self._open.popitem(last=False)[1])
        sessions, self._finished = self._finished, []
        for session in sessions:
            for page in session.pages:
                page.row["shown"] *= page.reported or not self._reports
            yield session.arm, session.revenue, b"".join([page.row.tobytes() for page in session.pages])

    def shown(self, user: int, list_id: int, items: list[int]) -> None:
        session = self._open.get(user)
        if page := session and next((page for page in session.pages if page.list_id == list_id), None):
            match = np.array(items[:MOST_SHOWN], np.uint64)[:, None] == page.keys
            first = match.argmax(1)[match.any(1)]
            order = np.concatenate((first, np.flatnonzero(~match.any(0))))
            page.keys, page.row["shown"], page.reported, self._reports = page.keys[order], len(first), True, True
            for name in ("relevance", "levers"):
                page.row[name][: len(order)] = page.row[name][order]

    def forget(self, user: int) -> None:
        self._open.pop(user, None)


def page_of(list_id: int, user: int, steering: Steering, row: int, columns: Array, keys: Array, size: int) -> _Page:
    """`columns` and `keys` are the candidates' in their final order."""
    page, columns = np.zeros((), PAGE), columns[:CANDIDATES]
    page["user"], page["state"], page["action"] = user, steering.state[row], steering.action[row]
    page["relevance"], page["shown"], page["outcome"] = LEAST_RELEVANCE, min(size, MOST_SHOWN), LEAVE
    page["relevance"][: len(columns)] = steering.relevance[row, columns]
    page["levers"][: len(columns)] = steering.levers[row, columns]
    return _Page(list_id, keys[:CANDIDATES].copy(), page)
