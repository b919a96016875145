"""What a shop might do with the engine's lists. Like a shop, a policy knows the catalogue and sees what shoppers do."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import rel_entr

from models.arrays import Array
from streams.config import EngineConfig
from streams.simulation.shoppers import PAGE, Crowd, Moves

_CANDIDATES = 100


class Default:
    """Shows the lists as they come."""

    size: ClassVar[int] = PAGE
    without: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, crowd: Crowd, seed: int) -> None:
        self.category, self.price = crowd.category, crowd.price

    def settings(self, config: EngineConfig) -> dict[str, Any]:
        return {"size": self.size, "without": config.without | self.without}

    def pages(self, viewed: Array, items: Array, scores: Array) -> Array:
        """`items` is [shopper, place], padded with -1."""
        return items

    def learn(self, viewed: Array, pages: Array, moves: Moves) -> None:
        pass


class Relevance(Default):
    without = frozenset({"dpg-fbe"})


class DDPG(Default):
    """The same policy and trial, learning from each sampled reward and transition."""

    def settings(self, config: EngineConfig) -> dict[str, Any]:
        return super().settings(config) | {"models": with_policy(config, backup="sampled").models}


class PriceWeighted(Relevance):
    """The chance of a click, times the item's purchases per view, times its price to a tuned power."""

    size = _CANDIDATES

    def __init__(self, crowd: Crowd, seed: int) -> None:
        super().__init__(crowd, seed)
        self._weights = self.price**crowd.population.price_exponent
        self._views, self._sales = np.zeros((2, len(self.price)))

    def pages(self, viewed: Array, items: Array, scores: Array) -> Array:
        conversion = (self._sales + 5) / (self._views + 5 * (1 + self._views.sum()) / (1 + self._sales.sum()))
        return _best(items, (scores + 1e-6) * (conversion * self._weights)[items])

    def learn(self, viewed: Array, pages: Array, moves: Moves) -> None:
        np.add.at(self._views, viewed, 1)
        np.add.at(self._sales, viewed, moves.bought)


class CascadingBandit(Relevance):
    """CascadeKL-UCB over the engine's candidates, with counts for each category of the page's own item.

    Kveton et al. 2015, Cascading Bandits: Learning to Rank in the Cascade Model.
    """

    size = _CANDIDATES

    def __init__(self, crowd: Crowd, seed: int) -> None:
        super().__init__(crowd, seed)
        self._looks, self._clicks = np.zeros((2, self.category.max() + 1, len(self.price)))

    def pages(self, viewed: Array, items: Array, scores: Array) -> Array:
        rate, budget = self._clicks / np.maximum(self._looks, 1), np.log(1 + self._looks.sum(1, keepdims=True) / PAGE)
        low, step = rate.copy(), 1 - rate
        for _ in range(12):  # Bisection for the highest rate that the counts do not rule out.
            step /= 2
            middle = np.minimum(low + step, 1 - 1e-9)
            low += step * (self._looks * (rel_entr(rate, middle) + rel_entr(1 - rate, 1 - middle)) <= budget)
        return _best(items, low[self.category[viewed][:, None], items])

    def learn(self, viewed: Array, pages: Array, moves: Moves) -> None:
        """Places down to the click count as looked at."""
        last, places = np.where(moves.chose < 0, PAGE, moves.chose)[:, None], np.arange(PAGE)
        cells, browsing = (self.category[viewed][:, None], pages), (pages >= 0) & ~moves.bought[:, None]
        np.add.at(self._looks, cells, browsing & (places <= last))
        np.add.at(self._clicks, cells, browsing & (places == last))


class Random(Relevance):
    def __init__(self, crowd: Crowd, seed: int) -> None:
        super().__init__(crowd, seed)
        self._rng = np.random.default_rng([seed, 1])

    def settings(self, config: EngineConfig) -> dict[str, Any]:
        return super().settings(config) | {"model": "popular"}

    def pages(self, viewed: Array, items: Array, scores: Array) -> Array:
        return self._rng.random((len(items), len(self.price))).argpartition(PAGE)[:, :PAGE]


def with_policy(config: EngineConfig, **settings: Any) -> EngineConfig:
    models = config.models.model_copy(update={"dpg_fbe": config.models.dpg_fbe.model_copy(update=settings)})
    return config.model_copy(update={"models": models})


def _best(items: Array, scores: Array) -> Array:
    return np.take_along_axis(items, np.argsort(np.where(items < 0, 1, -scores), kind="stable")[:, :PAGE], 1)


POLICIES: dict[str, type[Default]] = {
    "default": Default,
    "relevance": Relevance,
    "price-weighted": PriceWeighted,
    "ddpg": DDPG,
    "cascading-bandit": CascadingBandit,
    "random": Random,
}
