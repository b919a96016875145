"""Scoring `next_order` lists against each user's next few orders after a cut-off."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from msgspec import Struct

from connectors.errors import StreamrecError
from connectors.records import Event, Kind
from models.baskets.baselines import BuyerCosine, most_bought
from models.baskets.orders import ORDER_LINE
from models.history import DAY_MS
from streams.baskets.notes import Asker
from streams.baskets.surfaces import BasketSurfaces
from streams.engine import Engine
from streams.users.intake import Trigger

MODELS = ("default", "basket-lstm", "most-bought", "item-knn", "popular")
MODES = ("frozen", "updated", "rollout")
_STALENESS = 1.02
"""Item CF is built anew once the orders have grown by this factor."""

Keys = list[int]


class Figures(Struct):
    precision: float
    recall: float
    f1: float
    diversity: float | None
    """The share of a list that was not in the user's list for the period before."""


class Period(Struct):
    period: int
    cases: int
    modes: dict[str, dict[str, Figures]]
    """By mode, then by model."""


class Results(Struct):
    size: int
    periods: list[Period]


def figures_of(listed: Keys, before: Keys, bought: Iterable[int], size: int) -> tuple[float, float, float, float]:
    """Precision, recall, F1 and temporal diversity.

    >>> figures_of([1, 2, 3, 4, 5], [1, 2, 3, 8, 9], [1, 5, 7], 5)
    (0.4, 0.6666666666666666, 0.5, 0.4)
    """
    wanted = set(bought)
    hits = len(wanted.intersection(listed))
    return hits / size, hits / len(wanted), 2 * hits / (size + len(wanted)), len({*listed} - {*before}) / size


def orders_ahead(events: Iterable[list[Event]], since: int, periods: int) -> dict[str, int]:
    """How many periods each user will be scored in. It only saves making lists that nobody will need."""
    later = Counter(e.user for e in chain.from_iterable(events) if e.kind is Kind.PURCHASE and e.time >= since)
    return {user: min(count, periods) for user, count in later.items()}


class Evaluation:
    """Period p is a user's p-th order after the cut-off. Users who had not ordered before it are left out.

    `frozen` keeps the list made at the cut-off. `updated` makes one after each true order, with models that go on
    learning. `rollout` takes each list for the order that followed, with the models of the cut-off.
    """

    def __init__(self, engine: Engine, models: Sequence[str], ahead: dict[str, int]) -> None:
        self._engine, self._models, self._ahead = engine, models, ahead
        self._askers: dict[str, Asker] = {}
        self._lists: dict[str, dict[tuple[str, str], list[Keys]]] = defaultdict(lambda: defaultdict(list))
        """By user, then by mode and model: a list for each period."""
        self._period: Counter[str] = Counter()
        self._cases: Counter[int] = Counter()
        self._sums: dict[tuple[int, str, str], np.ndarray] = defaultdict(lambda: np.zeros(4))
        self._cosine: tuple[int, BuyerCosine] | None = None

    def remember(self, triggers: list[Trigger]) -> None:
        """Takes the events before the cut-off."""
        self._askers |= {user: asker for user, asker in _purchases(triggers) if user in self._ahead}

    def cut(self, time: int) -> None:
        for model in self._models:
            askers = {user: asker._replace(time=time) for user, asker in self._askers.items()}
            while askers:
                for (user, asker), listed in zip([*askers.items()], self._rank(model, [*askers.values()]), strict=True):
                    (rolled := self._lists[user]["rollout", model]).append(listed)
                    self._lists[user]["frozen", model].append(rolled[0])
                    self._lists[user]["updated", model] = rolled[:1]
                    askers[user] = _after_buying(asker, listed)
                    if len(rolled) == self._ahead[user]:
                        del askers[user]
        self._askers = {}

    def score(self, triggers: list[Trigger]) -> None:
        """Takes the events from the cut-off on."""
        orders = [(user, asker) for user, asker in _purchases(triggers) if user in self._lists]
        made = {model: self._rank(model, [asker for _, asker in orders]) for model in self._models}
        for i, (user, asker) in enumerate(orders):
            if (at := self._period[user]) < self._ahead[user] and asker.basket:
                self._period[user] += 1
                self._cases[at] += 1
                for (mode, model), lists in self._lists[user].items():
                    found = figures_of(lists[at], lists[max(0, at - 1)], asker.basket, self._engine.config.size)
                    self._sums[at, mode, model] += found
                    lists += made[model][i : i + 1] * (mode == "updated")
            if self._period[user] == self._ahead[user]:
                self._lists.pop(user, None)

    def results(self) -> Results:
        if not self._cases:
            raise StreamrecError("nothing to score: no user has an order before --since and another from then on")

        def means(at: int, mode: str, model: str) -> Figures:
            precision, recall, f1, diversity = (self._sums[at, mode, model] / self._cases[at]).round(4).tolist()
            return Figures(precision, recall, f1, diversity if at else None)

        periods = [
            Period(at + 1, cases, {mode: {model: means(at, mode, model) for model in self._models} for mode in MODES})
            for at, cases in sorted(self._cases.items())
        ]
        return Results(self._engine.config.size, periods)

    def _rank(self, model: str, askers: list[Asker]) -> list[Keys]:
        engine, replica = self._engine, self._engine.replica
        size, keys, window = engine.config.size, replica.vocabulary.keys, replica.baskets.window
        if not askers:
            return []
        if model == "popular":
            return [keys[replica.baskets.sales.pool[:size]].tolist()] * len(askers)
        if model == "most-bought":
            return [most_bought(asker.orders, size) for asker in askers]
        if model == "item-knn":
            if self._cosine is None or window.added > _STALENESS * self._cosine[0]:
                self._cosine = window.added, BuyerCosine(window, keys)
            return self._cosine[1].best([asker.orders for asker in askers], size)
        if model == "basket-lstm" and engine.funnel.served.baskets is None:
            return [[] for _ in askers]
        settings = engine.config.baskets.model_copy(update={"next_order": model})
        surfaces = BasketSurfaces(engine.config.model_copy(update={"baskets": settings}), replica)
        items = surfaces.propose("next_order", askers, engine.funnel.served.baskets, size).items
        return [keys[row[row > 0]].tolist() for row in items]


def _purchases(triggers: list[Trigger]) -> list[tuple[str, Asker]]:
    return [(t.event.user, t.asker) for t in triggers if t.asker and t.event.kind is Kind.PURCHASE]


def _after_buying(asker: Asker, items: Keys) -> Asker:
    """The order is dated by the user's usual gap, or else a month."""
    times = np.unique(np.frombuffer(asker.orders, ORDER_LINE)["time"]).tolist()
    time = asker.time + ((times[-1] - times[0]) // (len(times) - 1) if len(times) > 1 else 30 * DAY_MS)
    lines = np.array([(time, len(asker.orders), item, 1) for item in items], ORDER_LINE)
    return asker._replace(orders=asker.orders + lines.tobytes(), time=time)
