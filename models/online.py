"""The base of the models that learn from every event: River's verbs on top of a batch path."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
from river.reco.base import Ranker

from models.arrays import Array, ArrayState, kernel
from models.clock import Clock
from models.history import CART, CLICK, DAY_MS, LINE, PURCHASE, Histories, Moment, stack
from models.observations import Lessons, Observations, observe
from models.queries import Queries, ask
from models.selection import Shortlist
from models.vocabulary import Vocabulary, key_of

Context = Mapping[Hashable, Any] | None

_ROOT_HALF_BITS = int(np.float32(0.5**0.5).view(np.int32))


def lessons_from(observations: Observations, vocabulary: Vocabulary, clock: Clock, latest: float = np.inf) -> Lessons:
    """Adds the rows' items to `vocabulary`, and shows `clock` the rows that are not dated after `latest`."""
    rows, partners = observations
    credible = rows["time"] <= latest
    clock.advance(rows["user"][credible], rows["time"][credible])
    items = vocabulary.add(rows["item"])
    partner_items = vocabulary.find(partners["item"])
    owners, known = np.repeat(np.arange(len(rows)), rows["partners"]), partner_items > 0
    if not known.all():
        partners, partner_items, owners = partners[known], partner_items[known], owners[known]
    ages = clock.ages(rows["time"])
    return Lessons(rows, items, ages, partners, partner_items, owners, clock.elapsed, len(vocabulary))


def compress(values: Array, unit: float) -> None:
    """Turns counts or shares into features of order 1, in place: 0.3 ln(1 + value / unit), to float32's precision."""
    _compress(values.reshape(-1, copy=False), np.float32(1 / unit))


@kernel
def _compress(values: Array, scale: np.float32) -> None:
    """ln(m 2ᵉ) = e ln 2 + 2 artanh((m − 1) / (m + 1)), as a series that the compiler can vectorize, unlike `log`."""
    one = np.float32(1)
    for i in range(len(values)):
        bits = np.float32(values[i] * scale + one).view(np.int32)
        exponent = np.int32((bits - _ROOT_HALF_BITS) >> 23)
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        ratio = (mantissa - one) / (mantissa + one)
        square = ratio * ratio
        series = np.float32(0.6) + square * (np.float32(0.6 / 3) + square * np.float32(0.6 / 5))
        values[i] = np.float32(exponent) * np.float32(0.3 * np.log(2)) + ratio * series


class OnlineModel(ArrayState, Ranker):
    """Subclasses write the batch path; `learn_one` and `predict_one` run it on a batch of one.

    There, `y` is the event's weight (1 a click, 2 a cart event, 3 a purchase), and `x` may give `session`, the
    clicks before this event, oldest first, and `time`, in Unix seconds.
    """

    features: ClassVar[tuple[str, ...]]
    """What `describe` writes."""

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(seed)
        # The engine shares its own vocabulary and clock between models; these serve River's verbs only.
        self._vocabulary = Vocabulary()
        self._clock = Clock()

    @abstractmethod
    def learn_many(self, lessons: Lessons) -> None:
        """The caller has reserved `lessons.known` items."""

    @abstractmethod
    def retrieve(self, queries: Queries, depth: int) -> Shortlist: ...

    @abstractmethod
    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        """Writes each feature of each query's candidates to `out[feature, query, candidate]`, which is all zeros."""

    @property
    def is_contextual(self) -> bool:
        return True

    def learn_one(self, user: Hashable, item: Hashable, y: Any = 1, x: Context = None) -> None:
        if y > 0:
            self.learn_many(self._lesson(user, item, y, x))

    def predict_one(self, user: Hashable, item: Hashable, x: Context = None) -> float:
        index = self._index(item)
        queries = ask(self._history(user, [*(x or {}).get("session", ())] or [""], x), self._vocabulary, 0)
        items, scores = self.retrieve(queries._replace(now=self._clock.elapsed), len(self._vocabulary))
        return float(scores[items == index].sum()) if index else 0.0

    def _index(self, item: Hashable) -> int:
        return int(self._vocabulary.find(np.array([key_of(repr(item))], np.uint64))[0])

    def _lesson(self, user: Hashable, item: Hashable, y: float, x: Context) -> Lessons:
        histories = self._history(user, [*(x or {}).get("session", ()), item], x)
        histories.lines["kind"][-1] = PURCHASE if y >= 3 else CART if y >= 2 else CLICK
        self._vocabulary.add(histories.lines["item"])
        lessons = lessons_from(observe(histories), self._vocabulary, self._clock)
        self.reserve(lessons.known)
        return lessons

    @staticmethod
    def _history(user: Hashable, items: list[Hashable], x: Context) -> Histories:
        lines = np.zeros(len(items), LINE)
        lines["item"] = [key_of(repr(item)) for item in items]
        lines["event"] = lines["position"] = np.arange(1, len(items) + 1)
        lines["time"] = 1000 * (x or {}).get("time", 0)
        return stack([Moment(key_of(repr(user)), lines.tobytes(), 0, len(items) - 1, len(items))], 7 * DAY_MS)
