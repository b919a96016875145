"""River's factorization machine, on arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Array, kernel
from models.config.rankers import FMConfig
from models.rankers.base import PointwiseModel, Step
from models.rankers.inputs import Field, rows_of
from models.slates import Responses, Slates


class Terms(NamedTuple):
    """The inputs: numbers, and rows of the table for the one-hot ones. Row 0 stands for none, and stays zero."""

    numbers: Array
    """[lists, width, features]"""
    of_entry: Array
    """[lists, width, 2]: the item and its category"""
    of_list: Array
    """[lists, fields]: the user, their last item and their profile"""


class FactorizationMachine(PointwiseModel):
    """logit = b + Σ wᵢxᵢ + Σ_{i<j} ⟨vᵢ, vⱼ⟩ xᵢxⱼ, learned one entry at a time by the updates of River's `FMClassifier`.

    Each input has a vector [w; v].
    """

    config: FMConfig
    by_feature = (*PointwiseModel.by_feature, "numbers")

    def __init__(self, config: FMConfig, features: Sequence[str]) -> None:
        super().__init__(config, features)
        numbers, table = (0.05 * torch.randn(rows, 1 + config.embedding) for rows in (len(features), config.buckets))
        numbers[:, 0] = table[:, 0] = table[0] = 0
        self.numbers = nn.Parameter(numbers.T.contiguous(), requires_grad=False)
        self.table = nn.Parameter(table, requires_grad=False)
        self.intercept = nn.Parameter(torch.zeros(1), requires_grad=False)

    def terms(self, slates: Slates) -> Terms:
        def rows(keys: dict[Field, Array]) -> Array:
            return torch.cat([rows_of(some, field, len(self.table)) for field, some in keys.items()], -1).numpy()

        of_list = {Field.USER: slates.user[:, None], Field.LAST_ITEM: slates.history[:, :1]}
        return Terms(
            self.quantiles.centred(slates.features).numpy(),
            rows({Field.ITEM: slates.items[..., None], Field.CATEGORY: slates.categories[..., None]}),
            rows(of_list | {Field.PROFILE: slates.profile}),
        )

    def forward(self, slates: Slates) -> Tensor:
        x, of_entry, of_list = map(torch.from_numpy, self.terms(slates))
        entry, shared = nn.functional.embedding(of_entry, self.table), self.table[of_list][:, None]
        sums = x @ self.numbers.T + entry.sum(2) + shared.sum(2)
        squares = x.square() @ self.numbers.square().T + entry.square().sum(2) + shared.square().sum(2)
        return self.intercept + sums[..., 0] + (sums.square() - squares)[..., 1:].sum(-1) / 2

    def phases(self, seed: int) -> list[Step]:
        return [self._step]

    def _step(self, slates: Slates, responses: Responses, pace: float) -> None:
        config = self.config
        rates = np.float32(pace) * np.array([config.lr] + [config.latent_lr] * config.embedding, np.float32)
        machine = _Machine(self.numbers.numpy(), self.table.numpy(), self.intercept.numpy(), rates, config.l2)
        _learn(machine, self.terms(slates), responses.clicked, self.weights(slates, responses))


class _Machine(NamedTuple):
    numbers: Array
    table: Array
    intercept: Array
    rates: Array
    l2: float


@kernel
def _learn(machine: _Machine, terms: Terms, clicked: Array, weights: Array) -> None:
    numbers, table, intercept, rates, l2 = machine
    sums, decay = np.zeros(len(rates), np.float32), np.float32(l2)
    for row in range(len(weights)):
        for column in np.flatnonzero(weights[row]):
            x, rows = terms.numbers[row, column], np.concatenate((terms.of_entry[row, column], terms.of_list[row]))
            logit = intercept[0]
            for k in range(len(sums)):
                total = squares = np.float32(0)
                for f in range(len(x)):
                    total += numbers[k, f] * x[f]
                    squares += (numbers[k, f] * x[f]) ** 2
                for at in rows:
                    total += table[at, k]
                    squares += table[at, k] ** 2
                sums[k] = total
                logit += (total * total - squares) / np.float32(2) if k else total

            error = np.float32(weights[row, column] * (1 / (1 + np.exp(-logit)) - clicked[row, column]))
            intercept[0] -= rates[0] * error
            for k in range(len(sums)):
                # The logit's slope is x for a weight, and x·(sum − v·x) for a factor.
                total, own = (sums[k], np.float32(1)) if k else (np.float32(1), np.float32(0))
                for f in range(len(x)):
                    v = numbers[k, f]
                    numbers[k, f] -= rates[k] * (error * x[f] * (total - own * v * x[f]) + decay * v)
                for at in rows:
                    if at:
                        table[at, k] -= rates[k] * (error * (total - own * table[at, k]) + decay * table[at, k])
