"""Skip-gram with negative sampling, over items or words."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from models.arrays import Array, ArrayState
from models.config.family import SkipGramConfig
from models.family.neural import Table, train

_PARTNERS = 12
_SHARED_NEGATIVES = 64


class SkipGram(ArrayState):
    parts = ("targets", "contexts")

    def __init__(self, config: SkipGramConfig) -> None:
        self.config, self.targets, self.contexts = config, Table(config.width), Table(config.width, spread=0)

    def fit(
        self, pairs: Callable[[Array], tuple[Array, Array]], counts: Array, fresh: Array, rng: np.random.Generator
    ) -> None:
        """`pairs` gives some examples' rows of `targets`, and for each a row of contexts, padded with 0."""
        odds = np.cumsum(counts**0.75)

        def loss(examples: Array) -> Tensor:
            targets, contexts = pairs(examples)
            noise = np.searchsorted(odds, rng.random(_SHARED_NEGATIVES) * odds[-1], side="right")
            vectors, real = self.targets(targets), torch.from_numpy(contexts > 0)
            positive = (self.contexts(contexts) * vectors[:, None]).sum(2)
            return skipgram_loss(positive, real, vectors @ self.contexts(noise).T, self.config.negatives)

        train(loss, self, fresh, self.config, rng)


def skipgram_loss(positive: Tensor, real: Tensor, negative: Tensor, negatives: int) -> Tensor:
    """−ln σ(u·v) − Σ ln σ(−u·v′) for each real pair. A batch shares its noise, weighted to count as `negatives`."""
    return (real * (F.softplus(-positive) + negatives * F.softplus(negative).mean(1, keepdim=True))).sum()


def partners(tokens: Array, at: Array, begin: Array, end: Array, rng: np.random.Generator) -> Array:
    """For each position, the other tokens from `begin` to `end`, padded with 0: all of a few, and a sample of many."""
    others = (end - begin - 1)[:, None]
    steps = np.arange(np.clip(others.max(), 1, _PARTNERS))
    offsets = np.where(others > _PARTNERS, rng.integers(np.maximum(others, 1), size=(len(at), len(steps))), steps)
    found = tokens[begin[:, None] + ((at - begin)[:, None] + 1 + offsets) % (others + 1)]
    return np.where((steps < others) & (found != tokens[at, None]), found, 0)
