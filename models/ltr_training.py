"""Training the ranker on features that were logged when lists were served."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.arrays import Array, kernel
from models.ltr import LOSSES, Ranker

TOP_KEPT = 20
KEPT = 32
_BATCH = 128
_SAMPLED_BATCHES = 8
_LEAST_SPREAD = 0.05


class Examples(NamedTuple):
    """Served lists whose user went on to one of the candidates."""

    features: Array
    """float16 [lists, KEPT, features]"""
    labels: Array
    weights: Array
    users: Array


def thin(candidates: Array, labels: Array, seed: int) -> tuple[Array, Array, Array]:
    """Keeps a served list's best candidates, its positives, and a sample of the rest, weighted to stand for them."""
    kept, weights = np.zeros(KEPT, np.int64), np.zeros(KEPT, np.float32)
    _thin(labels, seed >> 1, kept, weights)
    return candidates.take(kept), labels.take(kept) & (weights > 0), weights


@kernel
def _thin(labels: Array, seed: int, kept: Array, weights: Array) -> None:
    negatives, count, others = np.zeros(len(labels), np.int64), 0, 0
    for at in range(len(labels)):
        if at < TOP_KEPT or (labels[at] and count < (KEPT + TOP_KEPT) // 2):
            kept[count], weights[count] = at, 1
            count += 1
        elif not labels[at]:
            negatives[others] = at
            others += 1
    room = min(KEPT - count, others)
    for i in range(room):
        kept[count + i], weights[count + i] = negatives[(i * others + seed % others) // room], others / room


class ExampleBuffer:
    """A ring of the latest examples."""

    def __init__(self, capacity: int, features: int) -> None:
        self.capacity, self.added = capacity, 0
        self._held = Examples(
            np.zeros((capacity, KEPT, features), np.float16),
            np.zeros((capacity, KEPT), np.bool_),
            np.zeros((capacity, KEPT), np.float16),
            np.zeros(capacity, np.uint64),
        )

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, examples: Examples) -> None:
        at = (self.added + np.arange(len(examples.users))) % self.capacity
        for held, new in zip(self._held, examples, strict=True):
            held[at] = new
        self.added += len(at)

    def forget(self, users: Array) -> None:
        at = np.flatnonzero(np.isin(self._held.users, users))
        for held in self._held:
            held[at] = 0

    def tensors(self, ages: Array, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Features, labels and weights; age 0 is the newest example."""
        at = (self.added - 1 - ages) % self.capacity
        features, labels, weights = (torch.from_numpy(array[at]).to(device).float() for array in self._held[:3])
        return features, labels, weights


class RankerTraining:
    def __init__(self, model: Ranker, seed: int, device: torch.device) -> None:
        self.model, self.device, self.rng = model.to(device), device, np.random.default_rng(seed)
        self._adam = torch.optim.AdamW(model.parameters(), lr=model.config.lr, weight_decay=0.02, fused=True)

    def fit(self, buffer: ExampleBuffer, ages: Array) -> None:
        """One pass over the examples of these ages, which may repeat."""
        config, groups = self.model.config, np.array_split(self.rng.permutation(ages), 1 + len(ages) // _BATCH)
        sample = buffer.tensors(np.concatenate(groups[:_SAMPLED_BATCHES]), self.device)[0].flatten(0, 1)
        with _standardized(self.model, sample) as score:
            for done, group in enumerate(groups):
                features, labels, weights = buffer.tensors(group, self.device)
                # An order's many positives count as one next event.
                losses = LOSSES[config.loss](score(features), labels, weights) / labels.sum(1).clamp(min=1)
                losses.mean().backward()
                self._adam.param_groups[0]["lr"] = config.lr * (1 - done / len(groups))
                self._adam.step()
                self._adam.zero_grad()


@contextmanager
def _standardized(model: Ranker, sample: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
    """Yields the same function of standardized features, which is quicker to learn, at no cost to serving."""
    weight, bias = (parameter.data for parameter in model.network[0].parameters())
    centre, spread = sample.mean(0), sample.std(0) + _LEAST_SPREAD
    bias += weight @ centre
    weight *= spread
    yield lambda features: model.network((features - centre) / spread)[..., 0] + features[..., model.prior]
    weight /= spread
    bias -= weight @ centre


@torch.no_grad()
def held_out_ndcg(model: Ranker, buffer: ExampleBuffer, ages: Array) -> float:
    """The mean of 1 / log₂(1 + rank) of each list's best-placed positive. Ties count against it."""
    features, labels, weights = buffer.tensors(ages, next(model.parameters()).device)
    scores = model(features)
    best = scores.masked_fill(labels == 0, -torch.inf).amax(1, keepdim=True)
    ranks = 1 + (~(scores < best) * weights * (1 - labels)).sum(1)
    return float((labels.amax(1) / torch.log2(1 + ranks)).mean())
