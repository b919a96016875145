"""How good a model is on lists that it has not trained on."""

from typing import NamedTuple

import numpy as np
import torch

from models.arrays import Array
from models.ltr import pointwise
from models.rankers.base import SlateModel, evidence
from models.rankers.metrics import ndcg, ranked, standard_error
from models.slates import Responses, Slates

_WINDOW = 10_000
_LEAST_USERS = 30
_LEAST_TO_LOSE = 500


def likelihood(scores: Array | None, clicked: Array, weights: Array) -> float:
    """exp(−mean log loss). Without `scores`, that of the best constant.

    Shoppers click what stands first, so NDCG on logged clicks would favour the model that ordered the lists for ever.
    """
    if scores is None:
        rate = np.clip(np.average(clicked, weights=weights), 1e-6, 1 - 1e-6)
        scores = np.full(clicked.shape, np.log(rate / (1 - rate)))
    loss = pointwise(*(torch.from_numpy(array).double() for array in (scores, clicked, weights))).sum()
    return float(np.exp(-float(loss) / weights.sum()))


class Comparison(NamedTuple):
    """The NDCG of each list as re-ranked and as given, and whose list it was."""

    reranked: Array
    given: Array
    users: Array

    @property
    def means(self) -> tuple[float, float]:
        return float(self.reranked.mean()), float(self.given.mean())

    @property
    def certainty(self) -> float:
        """The mean gain in standard errors; 0 if there are too few users to tell."""
        if len(np.unique(self.users)) < _LEAST_USERS:
            return 0.0
        gains = self.reranked - self.given
        return float(gains.mean()) / (standard_error(gains, self.users) + 1e-12)


def compare(model: SlateModel, slates: Slates, responses: Responses) -> Comparison:
    """Among the entries that are evidence. Every list must have a click."""
    counted, labels = evidence(slates, responses), responses.clicked
    orders = (ranked(labels, np.where(counted, scores, -np.inf)) for scores in (model.score(slates), slates.scores))
    reranked, given = map(ndcg, orders)
    return Comparison(reranked, given, slates.user)


class Trial:
    """How a re-ranker has fared on the latest lists."""

    def __init__(self) -> None:
        self._held = Comparison(np.zeros(0), np.zeros(0), np.zeros(0, np.uint64))

    def add(self, comparison: Comparison) -> None:
        self._held = Comparison(*(np.append(*pair)[-_WINDOW:] for pair in zip(self._held, comparison, strict=True)))

    def forget(self, users: Array) -> None:
        kept = ~np.isin(self._held.users, users)
        self._held = Comparison(*(array[kept] for array in self._held))

    @property
    def certainty(self) -> float:
        return self._held.certainty

    @property
    def lost(self) -> bool:
        return len(self._held.users) >= _LEAST_TO_LOSE and bool(self._held.reranked.sum() <= self._held.given.sum())
