"""Scoring lists against what each user did next."""

from collections import OrderedDict
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from connectors.errors import StreamrecError
from models.arrays import Array
from streams.engine import Engine
from streams.estimates import Estimate, mean
from streams.users.intake import Trigger

_PERIODS = 20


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
        """Each of `models` is a variant of the engine."""
        self._engine, self._models = engine, models
        self._shown: OrderedDict[str, _Shown] = OrderedDict()
        self._cases: list[tuple[int, int, bool]] = []
        self._ranks: list[list[int]] = []
        self._listed: list[set[str]] = [set() for _ in models]
        self._novelty = np.zeros(len(models))

    def add(self, triggers: list[Trigger]) -> None:
        engine, size = self._engine, self._engine.config.size
        gap_ms = engine.config.sessions.gap_ms
        scored = [trigger for trigger in triggers if not trigger.event.silent]
        engine.recommend(triggers[: len(triggers) - len(scored)])
        if not scored:
            return
        moments, plans = [trigger.moment for trigger in scored], [*dict.fromkeys(("default", *self._models))]
        ranked = dict(
            zip(plans, engine.funnel.rank_by_each(moments, size, [engine.funnel.plans[p] for p in plans]), strict=True)
        )
        served = [made.items for made in engine.recommend(scored, ranked["default"])]
        brief = engine.brief_for(moments)
        lists = [
            served
            if model == "default"
            else [items for items, _, _ in engine.curator.curate(ranked[model].proposal, brief)]
            for model in self._models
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
        event, moment = before.trigger.event, before.trigger.moment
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
    hr, mrr, ndcg = (mean(values, users) for values in gains(ranks))
    return Accuracy(len(ranks), hr, mrr, ndcg, mean(ranks[ranks > 0], users[ranks > 0]))
