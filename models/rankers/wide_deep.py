"""Wide & Deep."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from models.config.rankers import WideDeepConfig
from models.rankers.base import CorrectingModel, Step, descent
from models.rankers.deep import Deep
from models.rankers.ftrl import FTRL
from models.rankers.inputs import Field, crossed, rows_of
from models.slates import Slates


class Wide(nn.Module):
    """Linear in the numbers, the candidate, its category, and their crosses with what is known of the user."""

    def __init__(self, features: int, buckets: int) -> None:
        super().__init__()
        self.numbers = nn.Parameter(torch.zeros(features))
        self.crosses = nn.Parameter(torch.zeros(buckets))
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, slates: Slates, numbers: Tensor) -> Tensor:
        items, categories, owned = slates.items[..., None], slates.categories[..., None], np.sort(slates.history)
        owned[:, 1:] *= owned[:, 1:] != owned[:, :-1]
        keys = {
            Field.ITEM: items,
            Field.CATEGORY: categories,
            Field.LAST_ITEM: crossed(slates.history[:, None, :1], items),
            Field.OWNED_ITEM: crossed(owned[:, None], items),
            Field.PROFILE: crossed(slates.profile[:, None], categories),
            Field.USER: crossed(slates.user[:, None, None], categories),
        }
        rows = torch.cat([rows_of(some, field, len(self.crosses)) for field, some in keys.items()], -1)
        active = self.crosses.index_select(0, rows.flatten()).view_as(rows) * (rows > 0)
        return active.sum(-1) + (numbers * self.numbers).sum(-1) + self.bias


class WideDeep(CorrectingModel):
    """logit = w·[x; crosses] + a ReLU tower. One log loss trains both: FTRL the wide part, AdaGrad the deep one.

    Cheng et al. 2016, Wide & Deep Learning for Recommender Systems.
    """

    config: WideDeepConfig
    by_feature = (*CorrectingModel.by_feature, "wide.numbers", "deep.numbers")

    def __init__(self, config: WideDeepConfig, features: Sequence[str]) -> None:
        super().__init__(config, features)
        self.wide, self.deep = Wide(len(features), config.cross_buckets), Deep(config, config.layers, len(features))
        self._parts = [name for name in ("wide", "deep") if config.parts in (name, "both")]

    def forward(self, slates: Slates) -> Tensor:
        numbers = self.quantiles.centred(slates.features)
        return sum((self.get_submodule(name)(slates, numbers) for name in self._parts), self.prior(slates))

    def phases(self, seed: int) -> list[Step]:
        config = self.config
        optimizers = {
            "wide": FTRL(self.wide.parameters(), config.wide_lr, config.l1, config.l2),
            "deep": torch.optim.Adagrad(self.deep.parameters(), config.lr, initial_accumulator_value=1, fused=True),
        }
        return [descent(self.loss, *(optimizers[name] for name in self._parts))]
