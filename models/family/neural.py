"""What the family's networks share: tables of vectors by key, dense layers, and the one training loop."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from models.arrays import Array, ArrayState, kernel, zeroed_slots
from models.config.family import NeuralConfig
from models.family.tastes import Rows, rows_of
from models.vocabulary import Vocabulary
from models.weights import load_weights, weights_of

_FADE = 0.95
"""What is left of Adagrad's sums after each fit, so that old rows can go on moving."""
_LEAST_STEPS = 100
_LEAST_BATCH = 32


class _Rates(NamedTuple):
    step: float
    penalty: float


class Table(ArrayState):
    """A vector for each key, and zeros for any other. It learns by row-wise Adagrad, outside torch, whose sparse
    gradients take a row for every word of every bag."""

    other_arrays = ("keys", "weights", "squares")

    def __init__(self, width: int, spread: float = 0.05, penalty: float = 0) -> None:
        """`penalty` is the λ of each use of a row."""
        self.spread, self.penalty, self.vocabulary = spread, penalty, Vocabulary()
        self.keys, self.squares = self.vocabulary.keys, np.zeros(1, np.float32)
        self.weights: Array = np.zeros((1, width), np.float32)
        self._reads: list[tuple[Rows, Tensor]] = []

    def take_on(self, keys: Array, rng: np.random.Generator) -> None:
        """Holds just these keys from now on, in this order; those that it had keep their vectors."""
        vocabulary = Vocabulary()
        vocabulary.add(keys)
        old = self.vocabulary.find(vocabulary.keys)
        self.weights, self.squares = self.weights[old], _FADE * self.squares[old]
        new = 1 + np.flatnonzero(old[1:] == 0)
        self.weights[new] = self.spread * rng.standard_normal((len(new), self.weights.shape[1]), np.float32)
        self.vocabulary, self.keys = vocabulary, vocabulary.keys

    def load(self, state: Mapping[str, Array]) -> None:
        super().load(state)
        self.vocabulary = Vocabulary(self.keys)

    def __call__(self, rows: Array) -> Tensor:
        flat = np.asarray(rows, np.int32).ravel()
        read = Rows(np.arange(len(flat) + 1, dtype=np.int32), flat, np.ones(len(flat), np.float32))
        return self._noted(read, self.weights.take(flat, axis=0)).view(*rows.shape, -1)

    def sums(self, bags: csr_array) -> Tensor:
        """`bags @ weights`"""
        read, sums = rows_of(bags), np.zeros((bags.shape[0], self.weights.shape[1]), np.float32)
        _sum_rows(self.weights, read, sums)
        return self._noted(read, sums)

    def step(self, rate: float) -> None:
        rates, slots = _Rates(rate, float(self.penalty)), zeroed_slots(len(self.weights))
        for read, output in self._reads:
            if output.grad is not None:
                _adagrad(self.weights, self.squares, read, output.grad.contiguous().numpy(), rates, slots)
        self._reads.clear()

    def _noted(self, read: Rows, values: Array) -> Tensor:
        output = torch.from_numpy(values)
        if torch.is_grad_enabled():
            self._reads.append((read, output.requires_grad_()))
        return output


class Layers(nn.ModuleDict, ArrayState):
    """A network's dense part. It starts from `rng`, since models train side by side and torch's generator is shared."""

    def __init__(self, rng: np.random.Generator, **modules: nn.Module) -> None:
        super().__init__(modules)
        for parameter in self.parameters():
            bound = np.sqrt(3 / parameter[0].numel()) if parameter.dim() > 1 else 0
            parameter.data = torch.from_numpy(rng.uniform(-bound, bound, parameter.shape).astype(np.float32))

    def run(self, name: str, inputs: Tensor, dtype: type[np.floating] = np.float32) -> Tensor:
        precision = torch.float64 if dtype is np.float64 else torch.float32
        if next(self.parameters()).dtype != precision:
            self.to(precision)
        outputs: Tensor = self[name](inputs.to(precision))
        return outputs.float()

    def state(self, items: int) -> dict[str, Array]:
        return weights_of(self)

    def load(self, state: Mapping[str, Array]) -> None:
        load_weights(self, state)


def train(
    loss: Callable[[Array], Tensor],
    model: ArrayState,
    fresh: Array,
    config: NeuralConfig,
    rng: np.random.Generator,
    pace: float = 1,
) -> None:
    """Each epoch takes every example that is flagged `fresh`, and as many old ones. `loss` sums over its examples."""
    new, old = np.flatnonzero(fresh), np.flatnonzero(~fresh)
    if not (size := len(new) + min(len(new), len(old))):
        return
    parts = [getattr(model, name) for name in model.parts]
    tables = [part for part in parts if isinstance(part, Table)]
    dense = [parameter for part in parts if isinstance(part, Layers) for parameter in part.parameters()]
    adam = torch.optim.Adam(dense, fused=True) if dense else None
    # A first fit to little data takes smaller batches, or it would be over in a few steps.
    batch = min(config.batch, max(_LEAST_BATCH, config.epochs * size * (4 if len(old) else 1) // _LEAST_STEPS))
    batches = -(-size // batch)
    steps = config.epochs * batches
    for epoch in range(config.epochs):
        examples = rng.permutation(np.concatenate((new, rng.choice(old, size - len(new)))))
        for done, chosen in enumerate(np.array_split(examples, batches), epoch * batches):
            with torch.enable_grad():
                loss(chosen).backward()
            # Ending on small steps takes the noise out of the version that is served.
            share = pace * min(1.0, 2 * (1 - done / steps))
            for table in tables:
                table.step(share * config.table_lr)
            if adam:
                adam.param_groups[0]["lr"] = share * config.lr * min(1.0, (done + 1) / 5)
                adam.step()
                adam.zero_grad()


@kernel
def _sum_rows(weights: Array, read: Rows, sums: Array) -> None:
    for bag in range(len(sums)):
        for at in range(read.bounds[bag], read.bounds[bag + 1]):
            row, share = read.columns[at], read.values[at]
            for k in range(weights.shape[1]):
                sums[bag, k] += share * weights[row, k]


@kernel
def _adagrad(weights: Array, squares: Array, read: Rows, outputs: Array, rates: _Rates, slots: Array) -> None:
    """`outputs` is the gradient of each bag's sum."""
    width, room, count = weights.shape[1], min(len(read.columns), len(weights)), 0
    rows, uses, gradients = np.empty(room, np.int32), np.zeros(room, np.float32), np.empty((room, width), np.float32)
    for bag in range(len(outputs)):
        for at in range(read.bounds[bag], read.bounds[bag + 1]):
            row, share = read.columns[at], read.values[at]
            if not slots[row]:
                rows[count], gradients[count] = row, 0
                count += 1
                slots[row] = count
            slot = slots[row] - 1
            uses[slot] += share
            for k in range(width):
                gradients[slot, k] += share * outputs[bag, k]
    for slot in range(count):
        row, square, decay = rows[slot], np.float32(0), np.float32(rates.penalty * uses[slot])
        slots[row] = 0
        if row:
            for k in range(width):
                gradients[slot, k] += decay * weights[row, k]
                square += gradients[slot, k] * gradients[slot, k]
            squares[row] += square / width
            rate = np.float32(rates.step / np.sqrt(squares[row] + 1e-7))
            for k in range(width):
                weights[row, k] -= rate * gradients[slot, k]
