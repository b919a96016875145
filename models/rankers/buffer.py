"""Logged lists, kept for training."""

from collections.abc import Iterable

import numpy as np
import torch

from models.arrays import Array
from models.slates import Amendment, Responses, Slates

_LEAST_REPORTED = 0.01


class SlateBuffer:
    """A ring of the latest lists. Age 0 is the newest."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.added = capacity, 0
        self._held: tuple[Slates, Responses] | None = None

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, slates: Slates, responses: Responses) -> None:
        if self._held is None:
            self._held = Slates(*self._room_for(slates)), Responses(*self._room_for(responses))
        at = (self.added + np.arange(len(slates.user))) % self.capacity
        for held, new in zip(self._arrays, (*slates, *responses), strict=True):
            held[at] = new
        self.added += len(at)

    def amend(self, amendment: Amendment) -> None:
        """A late purchase also counts as a click. A refund takes the value back, and leaves the click."""
        if self._held is not None:
            slates, responses = self._held
            for row in np.flatnonzero(responses.ids[: len(self)] == np.uint64(amendment.id)):
                entry = slates.items[row] == np.uint64(amendment.item)
                responses.value[row, entry] = np.maximum(responses.value[row, entry] + amendment.value, 0)
                responses.clicked[row, entry] |= amendment.value > 0

    def forget(self, users: Array) -> None:
        if self._held is not None:
            at = np.flatnonzero(np.isin(self._held[0].user[: len(self)], users))
            for held in self._arrays:
                held[at] = 0

    def ages(self, with_click: bool = False) -> Array:
        """The lists to learn from, newest first: the reported ones, or the others if the shop reports next to none."""
        if self._held is None:
            return np.zeros(0, np.int64)
        (slates, responses), at = self._held, self._rows(np.arange(len(self)))
        usable, reported = slates.items[at, 0] > 0, responses.reported[at]
        usable &= reported if reported.mean() >= _LEAST_REPORTED else ~reported
        return np.flatnonzero(usable & responses.clicked[at].any(1) if with_click else usable)

    def take(self, ages: Array) -> tuple[Slates, Responses]:
        assert self._held is not None
        at = self._rows(ages)
        slates, responses = Slates(*(a[at] for a in self._held[0])), Responses(*(a[at] for a in self._held[1]))
        # torch converts from float16 ten times as fast as NumPy. A value may have overflowed on its way there.
        features = torch.from_numpy(slates.features).float().nan_to_num_(0, 0, 0)
        return slates._replace(features=features.numpy()), responses

    @property
    def _arrays(self) -> list[Array]:
        return [array for part in self._held or () for array in part]

    def _rows(self, ages: Array) -> Array:
        return np.asarray((self.added - 1 - ages) % self.capacity)

    def _room_for(self, arrays: Iterable[Array]) -> list[Array]:
        return [np.zeros((self.capacity, *array.shape[1:]), array.dtype) for array in arrays]
