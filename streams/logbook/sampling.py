"""Logging a sample of served lists, and labelling each with what its user did next."""

from collections import OrderedDict
from typing import NamedTuple

import numpy as np

from models.arrays import Array
from models.history import Moment
from models.ltr import aligned
from models.ltr_training import KEPT, Examples, thin
from models.weights import halved
from streams.messages import Samples
from streams.users.sessions import lines_from

_LOGGED_IN_FULL = 80_000
"""Every list is logged up to this many events. From there on, the share falls as 1 / events."""
_LEAST_SHARE = 0.02
_MAX_WAITING = 2500


class JudgedList(NamedTuple):
    user: int
    hit: bool
    example: tuple[Array, Array, Array] | None
    """None if no candidate was the next item."""
    list_id: int
    following: list[int]
    """The keys of the next event's items."""


class _Logged(NamedTuple):
    id: int
    moment: Moment
    keys: Array
    columns: Array
    features: Array
    """[feature, column]"""


def logged_share(events_so_far: int) -> float:
    return max(_LEAST_SHARE, min(1, _LOGGED_IN_FULL / (1 + events_so_far)))


class ListSampler:
    """Its memory is not saved: losing it costs a few training examples."""

    def __init__(self, size: int, repeats: bool) -> None:
        self._size, self._repeats = size, repeats
        self._waiting: OrderedDict[int, _Logged] = OrderedDict()

    def log(self, list_id: int, moment: Moment, keys: Array, columns: Array, features: Array) -> None:
        """`keys` and `columns` are the candidates' in their final order."""
        self._waiting[moment.user] = _Logged(list_id, moment, keys, columns, features)
        if len(self._waiting) > _MAX_WAITING:
            self._waiting.popitem(last=False)

    def label(self, moment: Moment) -> JudgedList | None:
        """Settles the user's logged list, if this event directly follows it in its session."""
        logged = self._waiting.pop(moment.user, None)
        if logged is None or logged.moment.end != moment.first or not moment.start < moment.first < moment.end:
            return None
        (_, current, earlier, *_), *added = lines_from(moment, moment.first - 1)
        following, event = [line[1] for line in added], added[0][2]
        if event == earlier or (following == [current] and not self._repeats):
            return None
        labels = (
            logged.keys == following[0] if len(added) == 1 else np.isin(logged.keys, np.array(following, np.uint64))
        )
        if not labels[first := int(labels.argmax())]:
            return JudgedList(moment.user, False, None, logged.id, following)
        columns, labels, weights = thin(logged.columns, labels, event)
        return JudgedList(
            moment.user,
            first < self._size,
            (logged.features.take(columns, axis=1), labels, weights),
            logged.id,
            following,
        )

    def forget(self, users: set[int]) -> None:
        for user in users:
            self._waiting.pop(user, None)


def samples_of(outcomes: list[JudgedList], feature_names: list[str]) -> Samples:
    found = [(*outcome.example, outcome.user) for outcome in outcomes if outcome.example]
    arrays = [b""] * len(_DTYPES)
    if found:
        features, labels, weights, users = zip(*found, strict=True)
        columns = (halved(np.array(features)).transpose(0, 2, 1), labels, weights, users)
        arrays = [np.asarray(column, dtype).tobytes() for column, dtype in zip(columns, _DTYPES, strict=True)]
    return Samples(feature_names, arrays, [outcome.hit for outcome in outcomes])


def examples_in(samples: Samples, feature_names: list[str]) -> Examples:
    features, labels, weights, users = map(np.frombuffer, samples.arrays, _DTYPES)
    features = aligned(features.reshape(-1, KEPT, len(samples.feature_names)), samples.feature_names, feature_names)
    return Examples(features, labels.reshape(-1, KEPT), weights.reshape(-1, KEPT), users)


_DTYPES = ("<f2", "?", "<f2", "<u8")
