"""Merging partitions by time, without ever reordering one of them."""

import math
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Mapping
from itertools import accumulate
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

PATIENCE_SECONDS = 3.0
"""How long a partition that has more, and delivers nothing, may hold the others up."""


class Merger(Generic[K, T]):
    """Holds records back while a partition that is behind might still have earlier ones.

    >>> merger = Merger()
    >>> merger.add("clicks", [1, 2], ["c1", "c2"])
    >>> merger.add("purchases", [2, 9], ["p2", "p9"])
    >>> merger.release({"clicks": 100, "purchases": 0}, now=0)
    ['c1', 'c2', 'p2']
    """

    def __init__(self) -> None:
        self.held: dict[K, list[T]] = {}
        """A partition is fetched again only once it is not in here."""
        self._times: dict[K, list[int]] = {}
        self._awaited_since: dict[K, float] = {}

    def add(self, partition: K, times: Iterable[int], records: list[T]) -> None:
        if records:
            self.held[partition], self._times[partition] = records, list(accumulate(times, max))
            self._awaited_since.pop(partition, None)

    def release(self, lag: Mapping[K, int | None], now: float) -> list[T]:
        limit = math.inf
        for partition, more in lag.items():
            if more == 0:
                self._awaited_since.pop(partition, None)
            elif partition in self.held:
                limit = min(limit, self._times[partition][-1])
            elif now - self._awaited_since.setdefault(partition, now) < PATIENCE_SECONDS:
                limit = -math.inf
        times: list[int] = []
        records: list[T] = []
        for partition in list(self.held):
            count = bisect_right(self._times[partition], limit)
            times += self._times[partition][:count]
            records += self.held[partition][:count]
            del self._times[partition][:count], self.held[partition][:count]
            if not self.held[partition]:
                del self._times[partition], self.held[partition]
        return [records[i] for i in sorted(range(len(times)), key=times.__getitem__)]
