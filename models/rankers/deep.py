"""The ReLU tower of Wide & Deep and of the YouTube ranker."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from models.config.rankers import SlateConfig
from models.rankers.inputs import Embeddings, Field
from models.slates import Slates
from models.weights import silence, tower


class Deep(nn.Module):
    """Over numbers, and embeddings of the candidate, its category, the last item, the history and the profile."""

    def __init__(self, config: SlateConfig, layers: Sequence[int], features: int, forms: int = 1) -> None:
        """Each feature comes in so many `forms`."""
        super().__init__()
        self.embeddings = Embeddings(config)
        # The first layer is in three parts, so that the user's is computed once a list.
        self.numbers = nn.Parameter(torch.randn(layers[0], forms, features) / (forms * features) ** 0.5)
        self.candidate = nn.Linear(2 * config.embedding, layers[0], bias=False)
        self.user = nn.Linear(3 * config.embedding, layers[0])
        self.tower = silence(tower(*layers, 1))

    def forward(self, slates: Slates, numbers: Tensor) -> Tensor:
        """`numbers` is [lists, width, forms × features]."""
        embed = self.embeddings
        candidate = embed(slates.items, Field.ITEM), embed(slates.categories, Field.CATEGORY)
        user = (
            embed(slates.history[:, 0], Field.ITEM),
            embed.mean(slates.history, Field.ITEM),
            embed.mean(slates.profile, Field.PROFILE),
        )
        hidden = numbers @ self.numbers.flatten(1).T + self.candidate(torch.cat(candidate, -1))
        logits: Tensor = self.tower((hidden + self.user(torch.cat(user, -1))[:, None]).relu())
        return logits[..., 0]
