"""Shoppers with hidden tastes. Nothing of them reaches the engine but their events."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from connectors.records import ItemUpdate
from models.arrays import Array
from streams.simulation.populations import Population

PAGE = 10
_TASTES = 8
_PEOPLE = 20_000
_COHERENCE = 2.0
"""How much an item gains by resembling the one being viewed."""
_INDIFFERENCE = 2.8
"""The appeal of taking nothing from a list."""
_IMPATIENCE = 0.15
"""What that gains with each page."""
_CAUTION = 2.0
"""What the log-odds of buying lack on the page where a session lands."""


class Moves(NamedTuple):
    """What each shopper did on their page."""

    bought: Array
    chose: Array
    """The place in the list that they clicked, or -1."""
    worth: Array
    """The chance that they would buy, times the price: the mean of their revenue, without its noise."""
    left: Array


class Crowd:
    """A fixed number of sessions at a time. Each views an item with a list beside it, then buys, clicks or leaves."""

    def __init__(self, population: Population, at_once: int, seed: int) -> None:
        self.population, self._rng = population, np.random.default_rng(seed)
        rng, count = self._rng, population.items
        self.category, centres = (
            np.arange(count) % population.categories,
            rng.normal(size=(population.categories, _TASTES)),
        )
        self._vectors = _unit(centres[self.category] + 0.7 * rng.normal(size=(count, _TASTES)))
        self._quality, self._log_price = 0.5 * rng.normal(size=count), population.price_spread * rng.normal(size=count)
        self.price = (30 * np.exp(self._log_price)).round(2)
        self._tastes = 2 * _unit(
            centres[rng.integers(len(centres), size=_PEOPLE)] + rng.normal(size=(_PEOPLE, _TASTES))
        )
        self._sensitivity = rng.choice(population.sensitivities, _PEOPLE)
        self._arrivals = self._in_turn()
        self.person, self.item, self._depth = np.zeros((3, at_once), np.int64)
        self._passed = np.zeros((at_once, count))
        self._arrive(np.arange(at_once))

    def catalogue(self) -> list[ItemUpdate]:
        fields = zip(self.category.tolist(), self.price.tolist(), strict=True)
        return [
            ItemUpdate(str(i), {"category": f"c{aisle}", "price": price}) for i, (aisle, price) in enumerate(fields)
        ]

    def respond(self, pages: Array) -> Moves:
        """`pages` is [shopper, place], padded with -1. Whoever buys or leaves is replaced by a new arrival."""
        population, rng, everyone = self.population, self._rng, np.arange(len(self.item))
        liking, appeal = self._appeal(everyone)
        odds = population.buying + 0.4 * liking[everyone, self.item] - _CAUTION * (self._depth == 0)
        chance = 1 / (1 + np.exp(self._sensitivity[self.person] * self._log_price[self.item] - odds))
        bought, worth = rng.random(len(chance)) < chance, chance * self.price[self.item]

        appeal += _COHERENCE * self._vectors[self.item] @ self._vectors.T - population.fatigue * self._passed
        appeal[everyone, self.item] = -np.inf
        listed = np.where(pages >= 0, appeal[everyone[:, None], pages], -np.inf)
        listed -= population.position_bias * np.log(np.arange(1, PAGE + 1))
        chose = self._draw(np.column_stack((_INDIFFERENCE + _IMPATIENCE * self._depth, listed))) - 1
        chose[bought] = -1
        left = bought | ((chose < 0) & (rng.random(len(chance)) >= population.wandering))

        self._passed[everyone[:, None], pages] += pages >= 0
        self._passed[everyone, self.item] += 5
        self.item, self._depth = np.where(chose >= 0, pages[everyone, chose], self._draw(appeal)), self._depth + 1
        self._arrive(np.flatnonzero(left))
        return Moves(bought, chose, worth, left)

    def _arrive(self, places: Array) -> None:
        self.person[places] = [next(self._arrivals) for _ in places]
        self._depth[places], self._passed[places] = 0, 0
        self.item[places] = self._draw(self._appeal(places)[1])

    def _appeal(self, places: Array) -> tuple[Array, Array]:
        """How much each shopper likes each item, and the same with its price in view."""
        people = self.person[places]
        liking = self._tastes[people] @ self._vectors.T + self._quality
        return liking, liking - self.population.price_deters_clicks * np.outer(
            self._sensitivity[people], self._log_price
        )

    def _draw(self, logits: Array) -> Array:
        drawn: Array = (logits + self._rng.gumbel(size=logits.shape)).argmax(1)
        return drawn

    def _in_turn(self) -> Iterator[int]:
        """People come back, but not while they are still here."""
        while True:
            for group in np.split(np.arange(_PEOPLE), 4):
                yield from self._rng.permutation(group).tolist()


def _unit(vectors: Array) -> Array:
    unit: Array = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    return unit
