"""The ranking network of YouTube's recommender."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from models.arrays import Array
from models.config.rankers import YouTubeRankerConfig
from models.rankers.base import CorrectingModel, Step, descent
from models.rankers.deep import Deep
from models.slates import Responses, Slates

_MOST_WEIGHT = 1e7


class YouTubeRanker(CorrectingModel):
    """Weighted logistic regression: a click costs −T·ln σ(z), and an entry passed over −ln(1 − σ(z)).

    T is the order value or the dwell time, and exp(z) approaches its expectation where clicks are rare.

    Covington et al. 2016, Deep Neural Networks for YouTube Recommendations.
    """

    config: YouTubeRankerConfig
    by_feature = (*CorrectingModel.by_feature, "deep.numbers")

    def __init__(self, config: YouTubeRankerConfig, features: Sequence[str]) -> None:
        super().__init__(config, features)
        self.deep = Deep(config, config.layers, len(features), forms=3)

    def forward(self, slates: Slates) -> Tensor:
        x, mean = self.quantiles(slates.features), self.quantiles.mean
        forms = torch.cat((x - mean, x.square() - mean.square(), x.sqrt() - mean.sqrt()), -1)
        logits: Tensor = self.deep(slates, forms)
        return logits + self.prior(slates)

    def weights(self, slates: Slates, responses: Responses) -> Array:
        worth = np.nan_to_num(getattr(responses, self.config.weight)).clip(self.config.least_weight, _MOST_WEIGHT)
        return np.asarray(super().weights(slates, responses) * np.where(responses.clicked, worth, 1), np.float32)

    def phases(self, seed: int) -> list[Step]:
        return [descent(self.loss, torch.optim.AdamW(self.parameters(), self.config.lr, weight_decay=0.02, fused=True))]
