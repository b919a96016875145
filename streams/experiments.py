"""Dividing users among variants, and counting what each variant earns."""

from bisect import bisect_right
from itertools import accumulate, chain

import numpy as np
from msgspec import Struct

from models.history import Moment
from models.vocabulary import key_of
from streams.config import EngineConfig
from streams.estimates import Estimate, ratio
from streams.messages import Learning
from streams.users.sessions import User, opens_session, session_of

_USERS, _SESSIONS, _CONVERTED, _REVENUE, _LISTS, _SHOWN, _CLICKS = range(_TOTALS := 7)
_NOTHING = (0.0,) * _TOTALS

Step = tuple[str, tuple[float, ...], tuple[float, ...]]
"""An arm, and one of its users' totals before and after an event."""


class VariantResults(Struct):
    name: str
    sessions: int
    click_rate: Estimate
    conversion: Estimate
    revenue_per_session: Estimate


def experiment_of(config: EngineConfig) -> str:
    """Any change to the variants starts a new experiment."""
    return f"{key_of(repr([(name, _settings(config, name)) for name in sorted(config.variants)])) >> 40:06x}"


def _settings(config: EngineConfig, name: str) -> list[tuple[str, object]]:
    given = config.variants[name].model_dump(exclude_unset=True)
    return [(field, sorted(value) if isinstance(value, frozenset) else value) for field, value in sorted(given.items())]


class Experiment:
    def __init__(self, config: EngineConfig) -> None:
        self._id, self._names = experiment_of(config), [*sorted(config.variants), "default"]
        self._bounds = list(accumulate(config.variants[name].share for name in self._names[:-1]))

    def variant_of(self, user: str) -> str:
        return self._names[bisect_right(self._bounds, key_of(f"variant of {user}") / 2**64) if self._bounds else 0]

    def count(
        self, user: User, variant: str, moment: Moment | None, bought: bool, revenue: float, shown: bool, clicked: bool
    ) -> Step:
        """`moment` is given for an event that triggers a list. A refund takes back no more than was counted."""
        arm = f"{self._id}:{variant}"
        _, last, before = user.tally if user.tally and user.tally[0] == arm else (arm, 0, _NOTHING)
        converted = session_of(moment) if moment and bought else last
        after = (
            1.0,
            before[_SESSIONS] + bool(moment and opens_session(moment)),
            before[_CONVERTED] + (converted != last),
            max(before[_REVENUE] + revenue, 0),
            before[_LISTS] + (moment is not None),
            before[_SHOWN] + shown,
            before[_CLICKS] + clicked,
        )
        user.tally = (arm, converted, after)
        return arm, before, after


def sums_of(steps: list[Step]) -> dict[str, list[float]]:
    """By arm, the change in Σ v vᵀ over its users' totals v."""
    sums = {}
    for arm in dict.fromkeys(arm for arm, _, _ in steps):
        totals = chain.from_iterable([before + after for own, before, after in steps if own == arm])
        before, after = np.hsplit(np.fromiter(totals, np.float64).reshape(-1, 2 * _TOTALS), 2)
        sums[arm] = (after.T @ after - before.T @ before).ravel().tolist()
    return sums


class Tally(Struct):
    """The whole deployment's."""

    experiment: str
    hits: int = 0
    judged: int = 0
    """Logged lists whose user acted again."""
    sums: dict[str, list[float]] = {}

    def add(self, message: Learning) -> None:
        if message.samples:
            self.hits += sum(message.samples.hits)
            self.judged += len(message.samples.hits)
        for arm, change in message.tallies.items():
            self.sums[arm] = np.add(self.sums.get(arm, 0), change).tolist()

    def variants(self) -> list[VariantResults]:
        arms = {arm.partition(":")[2]: sums for arm, sums in self.sums.items() if arm.startswith(self.experiment)}
        return [_results(name, np.reshape(sums, (_TOTALS, _TOTALS))) for name, sums in sorted(arms.items())]


def _results(name: str, products: np.ndarray) -> VariantResults:
    click_rate = ratio(products, _CLICKS, _SHOWN if products[_USERS, _SHOWN] else _LISTS)
    per_session = (ratio(products, total, _SESSIONS) for total in (_CONVERTED, _REVENUE))
    return VariantResults(name, round(products[_USERS, _SESSIONS]), click_rate, *per_session)
