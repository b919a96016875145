"""Next-item losses over sampled scores, and the sampler that draws the negatives."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from models.arrays import Array

MASKED = -1e4
"""The score of a negative that must not count, such as one equal to the target."""


def log_uniform(counts: Array) -> Array:
    """The item of frequency rank k, from 0, has probability ln((k + 2) / (k + 1)) / ln(K + 1)."""
    ranks = np.empty(len(counts))
    ranks[np.argsort(-counts, kind="stable")] = np.arange(len(counts))
    probabilities: Array = np.log((ranks + 2) / (ranks + 1)) / np.log(len(counts) + 1)
    return probabilities


def sqrt_popularity(counts: Array) -> Array:
    roots = np.sqrt(counts + 0.1)
    probabilities: Array = roots / roots.sum()
    return probabilities


class NegativeSampler:
    """Draws about `draws` distinct items, each independently of the others; a small catalogue is taken whole."""

    def __init__(self, probabilities: Array, draws: int) -> None:
        """`probabilities` starts with item 1."""
        chance = -np.expm1(-draws * probabilities) if len(probabilities) > draws else np.ones(len(probabilities))
        self._chance = np.concatenate(([0], chance)).astype(np.float32)
        self.log_expected = np.log(np.maximum(self._chance, 1e-12))
        """ln of each item's expected count in a sample: sampled softmax subtracts it from every score."""

    def draw(self, rng: np.random.Generator) -> Array:
        """In ascending order."""
        return np.flatnonzero(rng.random(len(self._chance), np.float32) < self._chance)


def cross_entropy(scores: Tensor) -> Tensor:
    """Here and below, column 0 is the target and the others are negatives."""
    return F.cross_entropy(scores, scores.new_zeros(len(scores), dtype=torch.long))


def top1(scores: Tensor) -> Tensor:
    return (_evenly(scores) * _top1_terms(scores)).sum(1).mean()


def bpr(scores: Tensor) -> Tensor:
    return -(_evenly(scores) * F.logsigmoid(scores[:, :1] - scores[:, 1:])).sum(1).mean()


def top1_max(scores: Tensor) -> Tensor:
    return (scores[:, 1:].softmax(1) * _top1_terms(scores)).sum(1).mean()


def bpr_max(scores: Tensor, penalty: float = 0.01) -> Tensor:
    negatives = scores[:, 1:]
    weights = negatives.softmax(1)
    wins = (weights * torch.sigmoid(scores[:, :1] - negatives)).sum(1)
    return (penalty * (weights * negatives.square()).sum(1) - torch.log(wins + 1e-12)).mean()


def _top1_terms(scores: Tensor) -> Tensor:
    return torch.sigmoid(scores[:, 1:] - scores[:, :1]) + torch.sigmoid(scores[:, 1:].square())


def _evenly(scores: Tensor) -> Tensor:
    counted = scores[:, 1:] > MASKED
    return counted / counted.sum(1, keepdim=True).clamp(min=1)


LOSSES: dict[str, Callable[[Tensor], Tensor]] = {
    "cross-entropy": cross_entropy,
    "top1": top1,
    "bpr": bpr,
    "top1-max": top1_max,
    "bpr-max": bpr_max,
}
SAMPLERS = {"log-uniform": log_uniform, "sqrt-popularity": sqrt_popularity}
