"""What every model of whole lists has in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Array
from models.config.rankers import SlateConfig
from models.ltr import PRIOR, aligned, pointwise
from models.rankers.inputs import Quantiles
from models.slates import Responses, Slates
from models.weights import load_weights

PADDING = -1e30
_STEP_DOWN = 0.01

Step = Callable[[Slates, Responses, float], None]
"""Learns from one batch, at the given share of the learning rate."""


def evidence(slates: Slates, responses: Responses) -> Array:
    """The entries that say something: those shown, or all of a list that was judged by the user's next event."""
    return np.asarray((slates.items > 0) & (responses.shown | responses.clicked | ~responses.reported[:, None]))


def entries_at(slates: Slates, index: Any) -> Slates:
    """`index` picks from [lists, width], and keeps every list."""
    fields = ("features", "items", "categories", "scores")
    return slates._replace(**{name: getattr(slates, name)[index] for name in fields})


def descent(loss: Callable[[Slates, Responses], Tensor], *optimizers: torch.optim.Optimizer) -> Step:
    def step(slates: Slates, responses: Responses, pace: float) -> None:
        loss(slates, responses).backward()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = pace * optimizer.defaults["lr"]
            optimizer.step()
            optimizer.zero_grad()

    return step


class SlateModel(nn.Module, ABC):
    by_feature: ClassVar[tuple[str, ...]]
    """The arrays whose last axis is the features."""
    block: ClassVar[int] = 16
    """Lists scored at a time, so that they stay in the CPU's cache."""

    def __init__(self, config: SlateConfig, features: Sequence[str]) -> None:
        super().__init__()
        self.config, self.features = config, list(features)

    @abstractmethod
    def forward(self, slates: Slates) -> Tensor:
        """Logits [lists, width]."""

    @abstractmethod
    def phases(self, seed: int) -> list[Step]:
        """New optimizers. Each phase passes over the lists in turn."""

    def calibrate(self, slates: Slates, responses: Responses) -> None:
        """With a sample of the lists. Comes before each round of training."""

    @torch.inference_mode()
    def score(self, slates: Slates, exact: bool = False) -> Array:
        """In float32, rounding depends on the size of the batch. If `exact`, all blocks have one shape."""
        scores = np.empty(slates.items.shape, np.float32)
        for first in range(0, len(scores), self.block):
            out = scores[first : first + self.block]
            parts = [array[first : first + self.block] for array in slates]
            if exact and (missing := self.block - len(out)):
                parts = [np.concatenate((part, np.zeros((missing, *part.shape[1:]), part.dtype))) for part in parts]
            out[:] = self.forward(Slates(*parts)).numpy()[: len(out)]
        scores[slates.items == 0] = PADDING
        return scores

    def load(self, weights: Mapping[str, Array], features: Sequence[str]) -> Self:
        """`features` are those that `weights` were trained on."""
        moved = {name: aligned(weights[name], features, self.features) for name in self.by_feature}
        load_weights(self, {**weights, **moved})
        return self


class PointwiseModel(SlateModel):
    """Scores each entry by itself, from quantiles of its features, and learns by log loss."""

    by_feature: ClassVar[tuple[str, ...]] = ("quantiles.knots", "quantiles.mean")

    def __init__(self, config: SlateConfig, features: Sequence[str]) -> None:
        super().__init__(config, features)
        self.quantiles = Quantiles(len(features))

    def calibrate(self, slates: Slates, responses: Responses) -> None:
        self.quantiles.fit(slates)

    def score(self, slates: Slates, exact: bool = False) -> Array:
        """It ranks the `depth` entries with the most votes, and the others follow by their votes.

        Only the top of a list draws feedback, and a model that has seen nothing else overrates the rest.
        """
        if slates.items.shape[1] <= self.config.depth:
            return super().score(slates, exact)
        votes = np.where(slates.items > 0, self.votes(slates), np.float32(PADDING))
        best = np.arange(len(votes))[:, None], np.argsort(-votes, axis=1, kind="stable")[:, : self.config.depth]
        ranked = super().score(entries_at(slates, best), exact)
        scores: Array = votes - votes[best][:, -1:] + (ranked.min(1, keepdims=True) - _STEP_DOWN)
        scores[best] = ranked
        scores[slates.items == 0] = PADDING
        return scores

    def votes(self, slates: Slates) -> Array:
        return slates.features[..., self.features.index(PRIOR)].astype(np.float32)

    def weights(self, slates: Slates, responses: Responses) -> Array:
        """What each entry counts for in the loss."""
        return evidence(slates, responses).astype(np.float32)

    def loss(self, slates: Slates, responses: Responses) -> Tensor:
        labels, weights = torch.from_numpy(responses.clicked).float(), torch.from_numpy(self.weights(slates, responses))
        return pointwise(self.forward(slates), labels, weights).sum()


class CorrectingModel(PointwiseModel):
    """Learns a correction to the retrieval score, so that it is of use from its first round."""

    level: Tensor

    def __init__(self, config: SlateConfig, features: Sequence[str]) -> None:
        super().__init__(config, features)
        self.register_buffer("level", torch.zeros(1))

    def calibrate(self, slates: Slates, responses: Responses) -> None:
        """The first time, it also moves the prior to the shop's odds, which small steps would take long to reach."""
        super().calibrate(slates, responses)
        if not self.level:
            weights, odds, clicked = (
                self.weights(slates, responses),
                self.prior(slates).exp().numpy(),
                responses.clicked,
            )
            self.level += float(np.log((1 + weights[clicked].sum()) / (1 + (weights * odds)[~clicked].sum())))

    def prior(self, slates: Slates) -> Tensor:
        return torch.from_numpy(self.votes(slates)) + self.level
