"""What HRNN and SDM share: item vectors, and a session state that advances by any number of steps."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from models.arrays import Array
from models.catalogue import SIDE_BUCKETS, SIDE_FIELDS
from models.config.funnel import SequenceConfig
from models.sequence.inputs import Context
from models.vocabulary import Vocabulary
from models.weights import load_weights, weights_of

_SPREAD = 0.03
_BLOCK = 4096


class State(NamedTuple):
    vector: Tensor
    """[sessions, any]"""
    memory: Tensor
    """[sessions, steps, any]: what attention keeps of each earlier step, padded."""
    steps: Tensor


class Advance(NamedTuple):
    queries: Tensor
    """[sessions, new steps, width]: an item's score is its target vector times this."""
    vector: Tensor
    memory: Tensor
    """Of the new steps only."""


def table(rows: int, width: int) -> nn.Embedding:
    """Sparse gradients; row 0, for whatever is missing or unknown, stays zero."""
    weights = _SPREAD * torch.randn(rows, width)
    weights[0] = 0
    return nn.Embedding(rows, width, padding_idx=0, sparse=True, _weight=weights)


def recur(rnn: nn.GRU | nn.LSTM, inputs: Tensor, lengths: Tensor, hidden: Any, exact: bool) -> tuple[Tensor, Any]:
    """Only if `exact` is the returned hidden state the one at each row's own length."""
    if not exact or int(lengths.min()) == inputs.shape[1]:
        outputs, hidden = rnn(inputs, hidden)
        return outputs, hidden
    packed, hidden = rnn(pack_padded_sequence(inputs, lengths.cpu(), batch_first=True, enforce_sorted=False), hidden)
    return pad_packed_sequence(packed, batch_first=True)[0], hidden


def at_last(sequence: Tensor, lengths: Tensor) -> Tensor:
    return sequence[torch.arange(len(lengths), device=lengths.device), lengths - 1]


class SequenceModel(nn.Module):
    """Training advances a fresh state by a whole session, and serving advances a kept state by one event.

    In the `tied` form, item vectors have unit length and serve as both input and target, and the recency-weighted
    mean of the session's items is added to the network's output.
    """

    uses_side: ClassVar[bool] = False
    side: Tensor

    def __init__(self, config: SequenceConfig, memory_width: int = 0) -> None:
        super().__init__()
        self.config, self.memory_width, self.tied = config, memory_width, config.form == "tied"
        self.vocabulary = Vocabulary()
        self.noise: torch.Generator | None = None
        """Dropout draws from this, so that models can train side by side and still be reproducible."""
        self.ids = table(1, config.width)
        # The published form's last column is the item's bias.
        self.outputs = None if self.tied else table(1, config.width + 1)
        self.side_values = table(SIDE_BUCKETS if self.uses_side else 1, config.width)
        self.register_buffer("side", torch.zeros(1, 0, dtype=torch.int32))
        self.project = nn.Linear(config.width, config.width) if self.tied else nn.Identity()

    @abstractmethod
    def _begin(self, context: Context) -> Tensor: ...

    @abstractmethod
    def _advance(self, state: State, inputs: Tensor, lengths: Tensor) -> Advance: ...

    def begin(self, context: Context) -> State:
        own = self._begin(context)
        vector = F.pad(own, (self.config.width + 1, 0))
        return State(vector, own.new_zeros(len(own), 0, self.memory_width), context.profile.new_zeros(len(own)))

    def advance(self, state: State, items: Tensor, lengths: Tensor) -> Advance:
        """`items` is [sessions, the greatest length]; every length is at least 1."""
        carried, own = state.vector.tensor_split([self.config.width + 1], dim=1)
        inputs = self.drop(self.inputs(items))
        outputs, own, memory = self._advance(state._replace(vector=own), inputs, lengths)
        if self.tied:
            steps = torch.arange(items.shape[1] + 1, device=items.device, dtype=inputs.dtype)
            decay = (self.config.recency ** (steps[1:, None] - steps).clamp(min=0)).tril(1)
            sums = decay @ torch.cat((carried[:, None], F.pad(inputs, (0, 1), value=1)), dim=1)
            outputs = self.project(self.drop(outputs)) + sums[..., :-1] / sums[..., -1:]
            queries, carried = self.config.temperature * F.normalize(outputs, dim=-1), at_last(sums, lengths)
        else:
            queries = F.pad(self.drop(outputs), (0, 1), value=1)
        return Advance(queries, torch.cat((carried, own), dim=1), memory)

    def inputs(self, items: Tensor) -> Tensor:
        """A sum of field embeddings: the same as concatenating them and applying a linear layer."""
        vectors: Tensor = self.ids(items)
        if self.side.shape[1]:
            vectors = vectors + self.side_values(self.side[items]).sum(-2) / 2
        return F.normalize(vectors, dim=-1) if self.tied else vectors

    def targets(self, items: Tensor) -> Tensor:
        vectors: Tensor = self.inputs(items) if self.outputs is None else self.outputs(items)
        return vectors

    def all_targets(self) -> Tensor:
        """In blocks, since an item's fields take several times the room of its vector."""
        table = (self.outputs or self.ids).weight
        vectors = table.new_empty(table.shape)
        for block in torch.arange(len(table), device=table.device).split(_BLOCK):
            vectors[block] = self.targets(block).detach()
        return vectors

    def drop(self, values: Tensor) -> Tensor:
        if not self.training or not self.config.dropout:
            return values
        kept = torch.rand(values.shape, generator=self.noise, device=values.device) >= self.config.dropout
        return values * (kept / (1 - self.config.dropout))

    def item_tables(self) -> list[nn.Embedding]:
        return [self.ids] if self.outputs is None else [self.ids, self.outputs]

    def renumber(self, vocabulary: Vocabulary, side: Array) -> Tensor:
        """Takes on `vocabulary` and its items' side tokens. Returns each item's old index, 0 for a new item."""
        device = self.side.device
        old = torch.from_numpy(self.vocabulary.find(vocabulary.keys)).long().to(device)
        new = 1 + torch.nonzero(old[1:] == 0)[:, 0]
        for embedding in self.item_tables():
            weights = embedding.weight.data[old]
            weights[new] = _SPREAD * torch.randn(len(new), weights.shape[1], generator=self.noise, device=device)
            embedding.weight = nn.Parameter(weights)
        self.vocabulary = vocabulary
        fields = len(SIDE_FIELDS) if self.uses_side and side.any() else 0
        self.side = torch.from_numpy(side[:, :fields].astype(np.int32)).to(device)
        return old

    def state(self) -> dict[str, Array]:
        return weights_of(self) | {"keys": self.vocabulary.keys}

    def load(self, state: Mapping[str, Array]) -> Self:
        self.vocabulary = Vocabulary(state["keys"])
        for embedding in self.item_tables():
            embedding.weight = nn.Parameter(embedding.weight.new_empty(len(self.vocabulary), embedding.embedding_dim))
        self.side = self.side.new_empty(state["side"].shape)
        load_weights(self, state)
        return self
