"""Scoring lists against what each user did next."""

from collections import OrderedDict
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from connectors.errors import StreamrecError
from models.arrays import Array
from streams.engine import Engine, Trigger

_PERIODS = 20


class Estimate(Struct):
    value: float | None
    ci95: float | None
    """Half the width of the 95% interval."""


class Accuracy(Struct):
    cases: int
    hr: Estimate
    mrr: Estimate
    ndcg: Estimate
    arp: Estimate
    """The mean position of the next item, in the lists that hold it."""


class ModelResults(Struct):
    all: Accuracy
    new_users: Accuracy
    returning_users: Accuracy
    coverage: float
    """The share of known items that some scored list holds."""
    diversity: float
    """The share of a list that was not in the user's previous one."""
    hr_by_period: list[float]


class Results(Struct):
    size: int
    periods: list[datetime]
    """When each period starts. They hold equal numbers of cases."""
    models: dict[str, ModelResults]


class _Shown(NamedTuple):
    trigger: Trigger
    lists: tuple[list[str], ...]


class Evaluation:
    """A case is an event whose user acts again, later but within the session gap, on an item that may be listed."""

    def __init__(self, engine: Engine, models: list[str]) -> None:
        self._engine, self._models = engine, models
        self._shown: OrderedDict[str, _Shown] = OrderedDict()
        self._cases: list[tuple[int, int, bool]] = []
        self._ranks: list[list[int]] = []
        self._listed: list[set[str]] = [set() for _ in models]
        self._novelty = np.zeros(len(models))

    def add(self, triggers: list[Trigger]) -> None:
        engine, size = self._engine, self._engine.config.size
        gap_ms = engine.config.sessions.gap_minutes * 60_000
        scored = [trigger for trigger in triggers if not trigger.event.silent]
        engine.recommend(triggers[: len(triggers) - len(scored)])
        if not scored:
            return
        rankings = engine.funnel.rank_by_each([trigger.moment for trigger in scored], size, self._models)
        lists = [
            [made.items for made in engine.recommend(scored, ranked)]
            if model == "default"
            else [[name for name in row if name] for row in engine.replica.names.take(ranked.items[:, :size]).tolist()]
            for model, ranked in zip(self._models, rankings, strict=True)
        ]
        for trigger, own in zip(scored, zip(*lists, strict=True), strict=True):
            before = self._shown.pop(trigger.event.user, None)
            if before and 0 < trigger.event.time - before.trigger.event.time < gap_ms:
                self._score(before, trigger.event.items[0], own)
            self._shown[trigger.event.user] = _Shown(trigger, own)
        while next(iter(self._shown.values())).trigger.event.time < scored[-1].event.time - gap_ms:
            self._shown.popitem(last=False)

    def results(self) -> Results:
        if not self._cases:
            raise StreamrecError("nothing to score: from --since on, no user acts twice within the session gap")
        users, times, returning = (np.array(column) for column in zip(*self._cases, strict=True))
        periods = np.array_split(np.argsort(times, kind="stable"), max(1, min(_PERIODS, len(times) // 100)))
        known, models = max(1, len(self._engine.replica.vocabulary) - 1), {}
        for i, ranks in enumerate(np.array(self._ranks).T):
            models[self._models[i]] = ModelResults(
                _accuracy(ranks, users),
                _accuracy(ranks[~returning], users[~returning]),
                _accuracy(ranks[returning], users[returning]),
                coverage=round(min(1, len(self._listed[i]) / known), 4),
                diversity=round(float(self._novelty[i]) / len(ranks), 4),
                hr_by_period=[round(float((ranks[period] > 0).mean()), 4) for period in periods],
            )
        starts = [datetime.fromtimestamp(int(times[period[0]]) // 1000, UTC) for period in periods]
        return Results(self._engine.config.size, starts, models)

    def _score(self, before: _Shown, target: str, following: tuple[list[str], ...]) -> None:
        _, event, moment = before.trigger
        if target == event.items[-1] and self._engine.config.exclude_current:
            return
        self._cases.append((moment.user >> 1, event.time, moment.start > 0))
        self._ranks.append([items.index(target) + 1 if target in items else 0 for items in before.lists])
        for i, (items, later) in enumerate(zip(before.lists, following, strict=True)):
            self._listed[i].update(items)
            self._novelty[i] += len(set(later).difference(items)) / max(1, len(later))


def gains(ranks: Array) -> tuple[Array, Array, Array]:
    """Each case's hit, reciprocal rank and NDCG; rank 0 is a miss."""
    hit, rank = ranks > 0, np.maximum(ranks, 1)
    return hit.astype(np.float64), hit / rank, hit / np.log2(1 + rank)


def _accuracy(ranks: Array, users: Array) -> Accuracy:
    hr, mrr, ndcg = (_estimate(values, users) for values in gains(ranks))
    return Accuracy(len(ranks), hr, mrr, ndcg, _estimate(ranks[ranks > 0], users[ranks > 0]))


def _estimate(values: Array, users: Array) -> Estimate:
    """One user's cases are alike, so the interval takes users, not cases, as independent."""
    if not len(values):
        return Estimate(None, None)
    mean = float(values.mean())
    residuals = np.bincount(np.unique(users, return_inverse=True)[1], values - mean)
    if (count := len(residuals)) < 2:
        return Estimate(round(mean, 4), None)
    error = np.sqrt(count / (count - 1) * np.square(residuals).sum()) / len(values)
    return Estimate(round(mean, 4), round(1.96 * float(error), 4))
