"""One policy's run: shoppers' events go to the engine, and its lists go back to them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice

import numpy as np
from msgspec import Struct

from connectors.lists import Recommendations
from connectors.records import USER, Event, Kind
from models.arrays import Array
from streams.config import EngineConfig
from streams.estimates import mean
from streams.replay import Replay
from streams.simulation.policies import POLICIES, Default
from streams.simulation.populations import Population
from streams.simulation.shoppers import Crowd, Moves

AT_ONCE = 128
_CURVE_POINTS = 12
_START_MS, _STEP_MS = 1_750_000_000_000, 60_000

Exchange = Callable[[list[Event], list[Event]], list[Recommendations]]
"""Gives the engine the impressions and purchases since the last call, then new views, and returns the views' lists."""


class Earnings(Struct):
    revenue_per_session: float | None
    """Over the last third of the sessions."""
    ci95: float | None
    curve: list[float]
    """The same for each twelfth of the sessions."""
    policy_share: float
    """What the engine's own policy had won by the end."""


def simulate(
    config: EngineConfig, population: Population, name: str, sessions: int, advance: Callable[[int], None]
) -> Earnings:
    crowd, finished = Crowd(population, AT_ONCE, config.seed), []
    policy = POLICIES[name](crowd, config.seed)
    config = config.model_copy(update=policy.settings(config) | {"surfaces": frozenset({"next_item"})})
    with Replay(config, steers=True) as replay:
        replay.update(crowd.catalogue())
        for session in islice(play(crowd, policy, partial(_exchange, replay)), sessions):
            finished.append(session)
            advance(1)
        share = replay.engine.funnel.served.policy_share
    revenue, people = map(np.array, zip(*finished, strict=True))
    scored, curve = mean(revenue[-sessions // 3 :], people[-sessions // 3 :]), np.array_split(revenue, _CURVE_POINTS)
    return Earnings(scored.value, scored.ci95, [round(float(part.mean()), 4) for part in curve], share)


def play(crowd: Crowd, policy: Default, exchange: Exchange) -> Iterator[tuple[float, int]]:
    """Yields each finished session's revenue and shopper, without end."""
    earned, serial = np.zeros(len(crowd.item)), map(str, count())
    feedback: list[Event] = []
    sources: list[str | None] = [None] * len(earned)
    for time in count(_START_MS, _STEP_MS):
        people, viewed = crowd.person.copy(), crowd.item.copy()
        views = [
            Event(f"{USER}{person}", next(serial), Kind.CLICK, time, [str(item)], recommendation_id=source)
            for person, item, source in zip(people.tolist(), viewed.tolist(), sources, strict=True)
        ]
        lists = exchange(feedback, views)
        pages = policy.pages(viewed, *_as_arrays(lists, policy.size))
        policy.learn(viewed, pages, moves := crowd.respond(pages))

        ids = [made.id if crowd.population.reports else None for made in lists]
        feedback = list(_feedback(views, ids, pages, moves, crowd.price[viewed], serial))
        sources = [list_id if chose >= 0 else None for list_id, chose in zip(ids, moves.chose, strict=True)]
        earned += moves.worth
        yield from zip(earned[moves.left].tolist(), people[moves.left].tolist(), strict=True)
        earned[moves.left] = 0


def _exchange(replay: Replay, feedback: list[Event], views: list[Event]) -> list[Recommendations]:
    batches = replay.run([feedback, views], None, None)
    return [made for triggers in batches for made in replay.engine.recommend(triggers)][-len(views) :]


def _as_arrays(lists: list[Recommendations], size: int) -> tuple[Array, Array]:
    items, scores = np.full((len(lists), size), -1), np.zeros((len(lists), size))
    for row, made in enumerate(lists):
        items[row, : len(made.items)], scores[row, : len(made.items)] = [*map(int, made.items)], made.scores
    return items, scores


def _feedback(
    views: list[Event], ids: list[str | None], pages: Array, moves: Moves, prices: Array, serial: Iterator[str]
) -> Iterator[Event]:
    for view, list_id, page, bought, price in zip(views, ids, pages.tolist(), moves.bought, prices, strict=True):
        if list_id:
            shown = [str(item) for item in page if item >= 0]
            yield Event(view.user, next(serial), Kind.IMPRESSION, view.time + 1, shown, recommendation_id=list_id)
        if bought:
            yield Event(view.user, next(serial), Kind.PURCHASE, view.time + 2, view.items, prices=[float(price)])
