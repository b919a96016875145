"""The multi-period repurchase LSTM."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.arrays import Array
from models.baskets.orders import Orders, Pasts, lines_of
from models.config.baskets import BasketLSTMConfig
from models.vocabulary import Vocabulary
from models.weights import load_weights, weights_of

_RECENCY = 0.8
_BY_ITEM = ("embeddings", "targets", "bias", "usual")


class BasketLSTM(nn.Module):
    """Multi-hot baskets feed an LSTM, one step a basket, and then a softmax over items. Row 0 is every unknown item.

    Lee et al. 2020, A Multi-Period Product Recommender System in Online Food Market based on Recurrent Neural Networks.
    """

    usual: Tensor
    """Each item's mean probability, over the latest training examples."""

    def __init__(self, config: BasketLSTMConfig, keys: Array) -> None:
        """`keys` are the known items', after a 0."""
        super().__init__()
        self.config, self.vocabulary = config, Vocabulary(keys)
        self.embeddings = nn.Parameter(0.3 * torch.randn(len(keys), config.width))
        self.targets = nn.Parameter(0.1 * torch.randn(len(keys), config.width))
        self.bias = nn.Parameter(torch.zeros(len(keys)))
        self.lstm = nn.LSTM(config.width, config.width, batch_first=True)
        self.register_buffer("usual", torch.full((len(keys),), 1 / len(keys)))

    def forward(self, pasts: Pasts, keys: Array, rng: np.random.Generator | None = None) -> Tensor:
        """ln P(row) after each past. `keys` are those of the pasts' item indices; `rng` turns dropout on."""
        steps = np.arange(self.config.window)
        lengths = np.minimum(pasts.end - pasts.first, len(steps))
        real = steps < lengths[:, None]
        rows, weights, sizes = self.bags(pasts.orders, ((pasts.end - lengths)[:, None] + steps)[real], keys)
        weights = np.sqrt(weights)
        if rng is not None:
            weights *= (rng.random(len(rows)) >= self.config.dropout) / (1 - self.config.dropout)
        bag_sizes = np.zeros(real.shape, np.int64)
        bag_sizes[real] = sizes
        baskets = self._sums(self.embeddings, rows, weights, bag_sizes.ravel()).view(*real.shape, -1)

        # Padding comes last, so it cannot reach the output that is read.
        state: Tensor = self.lstm(baskets)[0][torch.arange(len(lengths)), self._index(np.maximum(lengths - 1, 0))]
        if self.config.form == "residual":
            recency = real * _RECENCY ** (lengths[:, None] - steps)
            recency /= np.sqrt(np.square(recency).sum(1, keepdims=True)) + 1e-9
            state = state + self._sums(self.targets, rows, weights * recency[real].repeat(sizes), bag_sizes.sum(1))
        return F.linear(state, self.targets, self.bias).log_softmax(1)

    def bags(self, orders: Orders, which: Array, keys: Array) -> tuple[Array, Array, Array]:
        """These orders' lines as rows; for each, 1 / its basket's size, or 0 if unknown; and the baskets' sizes."""
        lines, sizes = lines_of(orders, which)
        rows = self.vocabulary.find(keys[orders.items[lines]])
        return rows, (rows > 0) / sizes.repeat(sizes), sizes

    def loss(self, pasts: Pasts, keys: Array, rng: np.random.Generator) -> Tensor:
        """The mean of −Σ ln P(i) / size, over the items i of the order that follows each past."""
        log_p = self(pasts, keys, rng)
        rows, weights, sizes = self.bags(pasts.orders, pasts.end, keys)
        self.usual.lerp_(log_p.detach().exp().mean(0), 0.2)
        chosen = log_p[self._index(np.arange(len(sizes)).repeat(sizes)), self._index(rows)]
        loss: Tensor = -(chosen * self._real(weights)).sum() / len(sizes)
        return loss

    def expect(self, counts: Array, earlier: "BasketLSTM | None") -> None:
        """Starts from how often each item has sold, and then from what an earlier model knew."""
        shares = torch.from_numpy(np.append(1e-3, counts) / counts.sum())
        self.usual.copy_(shares)
        self.bias.data.copy_(shares.log())
        if earlier is not None:
            self.load(earlier.state())

    def state(self) -> dict[str, Array]:
        return weights_of(self) | {"keys": self.vocabulary.keys}

    def load(self, state: Mapping[str, Array]) -> Self:
        """Items that `state` lacks keep their rows."""
        theirs, own = Vocabulary(state["keys"]).find(self.vocabulary.keys), weights_of(self)
        shared = (theirs > 0) | (np.arange(len(theirs)) == 0)
        for name in _BY_ITEM:
            own[name][shared] = state[name][theirs[shared]]
        load_weights(self, {**state, **{name: own[name] for name in _BY_ITEM}})
        return self

    def _sums(self, table: Tensor, rows: Array, weights: Array, sizes: Array) -> Tensor:
        """A multi-hot vector times `table`, for each run of `rows`."""
        offsets = self._index(np.cumsum(sizes) - sizes)
        return F.embedding_bag(self._index(rows), table, offsets, mode="sum", per_sample_weights=self._real(weights))

    def _index(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=torch.int64, device=self.bias.device)

    def _real(self, values: Array) -> Tensor:
        return torch.as_tensor(values, dtype=self.bias.dtype, device=self.bias.device)
