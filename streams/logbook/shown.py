"""Logged lists that wait for the shop to say what became of them."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from models.arrays import Array
from models.slates import LOGGED_WIDTH, Responses, Slates
from models.weights import halved

_MAX_WAITING = 5000
_MAX_OPEN = 5000

Logged = tuple[Slates, Responses]
"""Of a single list, so without the first axis."""


class _Open(NamedTuple):
    time: int
    slate: Slates
    response: Responses


class ShownLists:
    """A list that is never reported just drops out: it says nothing against its items."""

    def __init__(self, window_ms: float) -> None:
        self._window_ms = window_ms
        self._waiting: OrderedDict[int, tuple[Slates, int]] = OrderedDict()
        """Each as a row of its batch."""
        self._open: OrderedDict[int, _Open] = OrderedDict()
        self._since_impression = _MAX_WAITING
        """In logged lists."""

    def wants(self, list_id: int) -> bool:
        """Without impressions, these lists only repeat what `ltr` learns from, so a third of them will do."""
        return self._since_impression < _MAX_WAITING or list_id % 3 == 0

    def log(self, ids: list[int], slates: Slates) -> None:
        slates = slates._replace(features=halved(slates.features))
        if missing := LOGGED_WIDTH - slates.items.shape[1]:
            entries = [np.pad(a, [(0, 0), (0, missing), (0, 0)][: a.ndim]) for a in slates[:4]]
            slates = Slates._make([*entries, *slates[4:]])
        self._waiting.update((list_id, (slates, row)) for row, list_id in enumerate(ids))
        self._since_impression += len(ids)
        while len(self._waiting) > _MAX_WAITING:
            self._waiting.popitem(last=False)

    def infer(self, list_id: int, following: list[int]) -> Logged | None:
        """For a shop that sends no impressions, the user's next items stand for clicks."""
        if self._since_impression < _MAX_WAITING or not (waiting := self._waiting.get(list_id)):
            return None
        clicked = _among((slate := _single(*waiting)).items, following)
        return (slate, _response(list_id, False, slate.items > 0, clicked)) if clicked.any() else None

    def report(
        self, list_id: int, time: int, shown: Sequence[int] = (), clicked: Sequence[int] = (), dwell: float = 0
    ) -> None:
        self._since_impression *= not shown
        if waiting := self._waiting.pop(list_id, None):
            nothing = np.zeros(LOGGED_WIDTH, np.bool_)
            self._open[list_id] = _Open(time, _single(*waiting), _response(list_id, True, nothing, nothing.copy()))
        if opened := self._open.get(list_id):
            items, response = opened.slate.items, opened.response
            response.shown[_among(items, shown)] = True
            response.clicked[chosen := _among(items, clicked)] = True
            response.dwell[chosen] += dwell

    def add_value(self, list_id: int, item: int, value: float) -> bool:
        """False if the list is no longer here."""
        if opened := self._open.get(list_id):
            opened.response.value[opened.slate.items == item] += value
        return bool(opened)

    def settled(self, now: int) -> Iterator[Logged]:
        while self._open and (
            len(self._open) > _MAX_OPEN or now - next(iter(self._open.values())).time > self._window_ms
        ):
            _, slate, response = self._open.popitem(last=False)[1]
            if response.shown.any():
                yield slate, response._replace(shown=response.shown | response.clicked)
            elif response.clicked.any():
                # Taking the entries down to the click as shown would teach that the last one is always chosen.
                yield slate, response._replace(reported=np.array(False), shown=slate.items > 0)

    def forget(self, users: set[int]) -> None:
        for list_id in [key for key, (slates, row) in self._waiting.items() if int(slates.user[row]) in users]:
            del self._waiting[list_id]
        for list_id in [key for key, opened in self._open.items() if int(opened.slate.user) in users]:
            del self._open[list_id]


def _single(slates: Slates, row: int) -> Slates:
    return Slates(*(column[row].copy() for column in slates))


def _among(items: Array, wanted: Sequence[int]) -> Array:
    among: Array = (items[:, None] == np.asarray(wanted, np.uint64)).any(1)
    return among


def _response(list_id: int, reported: bool, shown: Array, clicked: Array) -> Responses:
    value, dwell = np.zeros((2, LOGGED_WIDTH), np.float32)
    return Responses(np.array(list_id, np.uint64), np.array(reported), shown, clicked, value, dwell)
