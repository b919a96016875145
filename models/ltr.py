"""The ranker that combines every signal."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.arrays import Array
from models.config.funnel import LTRConfig
from models.weights import load_weights, silence, tower

PRIOR = "fusion.log_votes"
"""The feature that is the score until the network has learned a correction to it."""
_BLOCK = 1600


def pointwise(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Here and below, a row is one list, and `weights` is how many candidates an entry stands for: 0 for padding."""
    return F.binary_cross_entropy_with_logits(scores, labels, weights, reduction="none").sum(1)


def pairwise(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    better = (labels[:, :, None] > labels[:, None]) * weights[:, :, None] * weights[:, None]
    return (better * F.softplus(scores[:, None] - scores[:, :, None])).sum((1, 2))


def listwise(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return -(labels * (scores + weights.clamp(min=1e-20).log()).log_softmax(1)).sum(1)


LOSSES = {"pointwise": pointwise, "pairwise": pairwise, "listwise": listwise}


def aligned(values: Array, have: Sequence[str], want: Sequence[str]) -> Array:
    """Reorders the last axis by feature name; a feature that is missing is 0."""
    if list(have) == list(want):
        return values
    padded = np.concatenate((values, np.zeros_like(values[..., :1])), axis=-1)
    return padded[..., [have.index(name) if name in have else -1 for name in want]]


class Ranker(nn.Module):
    """score = log of the retrieval votes + a ReLU network over the candidate's features.

    Pasumarthi et al. 2019, TF-Ranking: Scalable TensorFlow Library for Learning-to-Rank.
    """

    def __init__(self, config: LTRConfig, features: Sequence[str]) -> None:
        super().__init__()
        self.config, self.features = config, tuple(features)
        self.network = silence(tower(len(features), *config.layers, 1))
        self.prior = self.features.index(PRIOR)

    def forward(self, features: Tensor) -> Tensor:
        scores: Tensor = self.network(features)[..., 0] + features[..., self.prior]
        return scores

    def score_columns(self, features: Tensor, exact: bool) -> Tensor:
        """Of [features, candidates], in blocks that stay in the CPU's cache. If `exact`, all have one shape."""
        blocks = list(features.split(_BLOCK, dim=1))
        if exact:
            blocks[-1] = F.pad(blocks[-1], (0, _BLOCK - blocks[-1].shape[1]))
        return torch.cat([self((block.contiguous() if exact else block).T) for block in blocks])[: features.shape[1]]

    def load(self, weights: Mapping[str, Array], features: Sequence[str]) -> Self:
        """`features` are those that `weights` were trained on."""
        first = "network.0.weight"
        load_weights(self, {**weights, first: aligned(weights[first], features, self.features)})
        return self
