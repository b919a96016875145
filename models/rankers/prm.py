"""The personalised re-ranking model."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.config.rankers import PRMConfig
from models.ltr import listwise, pointwise
from models.rankers.base import PADDING, SlateModel, Step, descent, entries_at, evidence
from models.rankers.inputs import Embeddings, Field
from models.slates import Responses, Slates

_LEAST_LOG_SHARE = -12.0


class Personal(nn.Module):
    """A click classifier on the item, the profile and the history, whose hidden layer is the personalised vector."""

    def __init__(self, config: PRMConfig) -> None:
        super().__init__()
        self._decay = math.log(2) / config.half_life
        self.embeddings = Embeddings(config)
        self.item = nn.Linear(config.embedding, config.personal, bias=False)
        self.match = nn.Linear(config.embedding, config.personal, bias=False)
        self.taste = nn.Linear(config.embedding, config.personal)
        self.click = nn.Linear(config.personal, 1)

    def forward(self, slates: Slates) -> Tensor:
        embed, recency = self.embeddings, -self._decay * torch.tensor(slates.ages)
        item = embed(slates.items, Field.ITEM) + embed(slates.categories, Field.CATEGORY)
        taste = (embed.mean(slates.history, Field.ITEM, recency) + embed.mean(slates.profile, Field.PROFILE))[:, None]
        return F.relu(self.item(item) + self.match(item * taste) + self.taste(taste))


class Block(nn.Module):
    """Self-attention over the whole list, then a feed-forward layer.

    torch's own encoder layer draws its dropout from the global generator, which threads share.
    """

    def __init__(self, config: PRMConfig) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.noise: torch.Generator | None = None
        self.projections, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(nn.Linear(width, width), nn.ReLU(True), nn.Linear(width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, entries: Tensor, mask: Tensor) -> Tensor:
        query, key, value = self.projections(entries).unflatten(2, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
        attention = torch.add(mask[:, None, None], query @ key.mT, alpha=query.shape[-1] ** -0.5).softmax(-1)
        entries = self.norms[0](entries + self._drop(self.mix((attention @ value).transpose(1, 2).flatten(2))))
        encoded: Tensor = self.norms[1](entries + self._drop(self.feed_forward(entries)))
        return encoded

    def _drop(self, values: Tensor) -> Tensor:
        if not (self.training and (rate := self.config.dropout)):
            return values
        return values * (torch.rand(values.shape, generator=self.noise) >= rate) / (1 - rate)


class PRM(SlateModel):
    """score = upstream score + a transformer over [features; personalised vector] + position, which starts at zero.

    Pei et al. 2019, Personalized Re-ranking for Recommendation.
    """

    config: PRMConfig
    by_feature = ("numbers.weight",)
    block = 64

    def __init__(self, config: PRMConfig, features: Sequence[str]) -> None:
        super().__init__(config, features)
        self.personal = Personal(config) if config.personal else None
        self.numbers = nn.Linear(len(features), config.width)
        self.vectors = nn.Parameter(0.1 * torch.randn(config.personal, config.width))
        self.upstream = nn.Parameter(0.1 * torch.randn(config.width))
        self.positions = nn.Parameter(0.02 * torch.randn(config.depth, config.width))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.output = nn.Parameter(torch.zeros(config.width))

    def forward(self, slates: Slates) -> Tensor:
        top, scores = entries_at(slates, np.s_[:, : self.config.depth]), _upstream(slates)
        depth = top.items.shape[1]
        mask = torch.from_numpy(top.items == 0) * PADDING
        # One layout whatever was given, or the rounding would differ. This one is the cheapest for the engine.
        by_feature = torch.tensor(top.features.transpose(2, 0, 1), dtype=torch.float32).contiguous()
        entries = self.numbers(by_feature.flatten(1).T).unflatten(0, mask.shape)
        entries = entries.addcmul(_log_shares(top)[..., None], self.upstream)
        if self.personal is not None:
            with torch.no_grad():
                vectors = self.personal(top)
            entries = entries + vectors @ self.vectors
        if self.config.positions:
            entries = entries + self.positions[:depth]
        for block in self.blocks:
            entries = block(entries, mask)
        # A softmax leaves the level free. Centring keeps the scores comparable with those past `depth`.
        corrections, present = entries @ self.output, mask == 0
        level = (corrections * present).sum(1, keepdim=True) / present.sum(1, keepdim=True).clamp(min=1)
        return scores + F.pad(corrections - level, (0, scores.shape[1] - depth))

    def phases(self, seed: int) -> list[Step]:
        """The personalised vectors are trained first, and are frozen while the transformer is."""
        noise = torch.Generator().manual_seed(seed)
        for block in self.modules():
            if isinstance(block, Block):
                block.noise = noise
        layers = [weights for name, weights in self.named_parameters() if not name.startswith("personal.")]
        phases = [descent(self._list_loss, _adam(layers, self.config.lr))]
        if self.personal is not None:
            phases.insert(0, descent(self._click_loss, _adam([*self.personal.parameters()], self.config.personal_lr)))
        return phases

    def _click_loss(self, slates: Slates, responses: Responses) -> Tensor:
        """On top of the upstream score, so that the vectors hold what the ranker does not know."""
        assert self.personal is not None
        logits = self.personal.click(self.personal(slates))[..., 0] + _log_shares(slates)
        return pointwise(logits, *_labels_and_weights(slates, responses)).mean()

    def _list_loss(self, slates: Slates, responses: Responses) -> Tensor:
        labels, weights = _labels_and_weights(slates, responses)
        return (listwise(self.forward(slates), labels, weights) / labels.sum(1).clamp(min=1)).mean()


def _upstream(slates: Slates) -> Tensor:
    return torch.from_numpy(slates.scores).masked_fill(torch.from_numpy(slates.items == 0), PADDING)


def _log_shares(slates: Slates) -> Tensor:
    return _upstream(slates).log_softmax(1).clamp(min=_LEAST_LOG_SHARE)


def _labels_and_weights(slates: Slates, responses: Responses) -> tuple[Tensor, Tensor]:
    counted = evidence(slates, responses)
    return torch.from_numpy(responses.clicked & counted).float(), torch.from_numpy(counted).float()


def _adam(parameters: Sequence[Tensor], lr: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(parameters, lr, weight_decay=0.02, fused=True)
