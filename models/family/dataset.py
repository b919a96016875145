"""What the family is fitted to: buffered events sorted by user and time, searches, and the catalogue."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array
from models.config.family import MatrixConfig, MemberConfig
from models.family.tastes import SEARCHES, Lines, Tastes, latest
from models.vocabulary import Vocabulary, key_of

FIELDS = ("user", "session", "time", "item", "profile", "opens_event", "rating")
_MOST_ITEMS = 3000
"""Of one user. The cost of comparing items grows with its square."""

Fields = Mapping[str, Any]


class Dataset:
    def __init__(
        self,
        lines: Mapping[str, Array],
        catalogue: Mapping[str, Fields | None],
        searches: Iterable[tuple[int, int, str]] = (),
    ) -> None:
        """`lines` holds `FIELDS` in order of arrival. A search is a user's key, a time and a text."""
        self._catalogue = catalogue
        self.users, self.consumed = Vocabulary(), Vocabulary()
        users = self.users.add(lines["user"])
        self.arrival = np.lexsort((lines["time"], users))
        """Where each line stands in `lines`."""
        self.user, self.items = users[self.arrival], self.consumed.add(lines["item"])[self.arrival]
        self.times, self.ratings, self.sessions, self.profile, opens = (
            lines[field][self.arrival] for field in ("time", "rating", "session", "profile", "opens_event")
        )
        self.bounds = np.searchsorted(self.user, np.arange(len(self.users) + 1))
        """User u owns the lines `bounds[u]:bounds[u + 1]`."""
        opens[self.bounds[1:-1]] = True
        self.event_start = np.maximum.accumulate(np.arange(len(opens)) * opens)
        self.searches: dict[int, list[tuple[int, str]]] = defaultdict(list)
        for user, time, text in sorted(searches):
            self.searches[user].append((time, text))

    @cached_property
    def listed(self) -> tuple[Vocabulary, list[Fields]]:
        """The consumed items under the same numbers, then the rest of the catalogue; and the fields of each."""
        present = {key_of(name): fields for name, fields in self._catalogue.items() if fields is not None}
        vocabulary = Vocabulary(self.consumed.keys)
        vocabulary.add(np.fromiter(present, np.uint64, len(present)))
        return vocabulary, [present.get(key, {}) for key in vocabulary.keys.tolist()]

    def matrix(self, known: int, rated: bool) -> tuple[csr_array, Array]:
        """Every user's ratings, or a one for each item that they chose; and the times of the entries."""
        config = MatrixConfig(history=_MOST_ITEMS, recency=0, feedback="ratings" if rated else "implicit")
        return latest(Lines(self.items, self.ratings, self.times), self.bounds[:-1], self.bounds[1:], known, config)

    def before(self, lines: Array, items: Array, known: int, config: MemberConfig) -> Tastes:
        """Each line's user, just before its event. `items` is `self.items`, or the same in another vocabulary."""
        begin, end = self.bounds[self.user[lines]], self.event_start[lines]
        users = self.users.keys[self.user[lines]]
        searches: list[list[str]] = [[]] * len(lines)
        if self.searches:
            searches = [self._searched(*pair) for pair in zip(users.tolist(), self.times[lines].tolist(), strict=True)]
        matrix, times = latest(Lines(items, self.ratings, self.times), begin, end, known, config)
        return Tastes(users, matrix, times, self.profile[lines], searches)

    def _searched(self, user: int, until: int) -> list[str]:
        searches = self.searches.get(user, [])
        end = bisect_right(searches, until, key=lambda search: search[0])
        return [text for _, text in searches[max(0, end - SEARCHES) : end]]
