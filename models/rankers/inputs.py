"""From the ids and numbers of a list to what a network can take."""

from enum import IntEnum

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Array, kernel
from models.config.rankers import SlateConfig
from models.slates import Slates

_INTERVALS = 16
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Field(IntEnum):
    """Keeps equal keys of different meaning apart. Stored weights depend on these numbers."""

    ITEM = 1
    CATEGORY = 2
    PROFILE = 3
    USER = 4
    LAST_ITEM = 5
    OWNED_ITEM = 6


def rows_of(keys: Array, field: Field, buckets: int) -> Tensor:
    """Hashes keys to rows from 1 to `buckets - 1`, the same in every process; key 0 is row 0."""
    rows = np.empty(keys.size, np.int64)
    _hash(keys.astype(np.uint64).ravel(), np.uint64(field), np.uint64(buckets - 1), rows)
    return torch.from_numpy(rows.reshape(keys.shape))


def crossed(first: Array, second: Array) -> Array:
    """A key for each pair, and 0 where either is missing."""
    return np.where((first > 0) & (second > 0), first.astype(np.uint64) * _ODD + second, np.uint64(0))


@kernel
def _hash(keys: Array, field: np.uint64, buckets: np.uint64, rows: Array) -> None:
    half = np.uint64(32)
    for i in range(len(keys)):
        mixed = (keys[i] ^ (field << half)) * _ODD
        mixed = (mixed ^ (mixed >> half)) * _ODD
        rows[i] = 1 + np.int64(((mixed >> half) * buckets) >> half) if keys[i] else 0


class Embeddings(nn.Module):
    """One table for every kind of id. It is hashed, so it needs no vocabulary and never grows."""

    def __init__(self, config: SlateConfig) -> None:
        super().__init__()
        self.table = nn.Parameter(0.05 * torch.randn(config.buckets, config.embedding))

    def forward(self, keys: Array, field: Field) -> Tensor:
        rows = rows_of(keys, field, len(self.table))
        return self.table.index_select(0, rows.flatten()).view(*rows.shape, -1)

    def mean(self, keys: Array, field: Field, log_weights: Tensor | None = None) -> Tensor:
        """Over each row's keys, leaving out padding; zero for a row without any."""
        present = torch.from_numpy(keys > 0)
        shares = torch.where(present, 0.0 if log_weights is None else log_weights, -1e30).softmax(1) * present
        return (shares[..., None] * self.forward(keys, field)).sum(1)


class Quantiles(nn.Module):
    """Maps each feature to [0, 1] by its distribution.

    The quantiles are of a feature's distinct values, so one that is mostly zero still spreads over the whole range.
    """

    knots: Tensor
    mean: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("knots", torch.zeros(_INTERVALS + 1, features))
        self.register_buffer("mean", torch.zeros(features))

    def fit(self, slates: Slates) -> None:
        values, levels = slates.features[slates.items > 0], np.linspace(0, 1, _INTERVALS + 1)
        self.knots[:] = torch.from_numpy(np.stack([np.quantile(np.unique(one), levels) for one in values.T], axis=1))
        self.mean[:] = self.forward(values).mean(0)

    def forward(self, features: Array) -> Tensor:
        knots, out = self.knots.numpy(), torch.zeros(features.shape)
        steps = np.diff(knots, axis=0) * _INTERVALS
        slopes = np.divide(1, steps, out=np.zeros_like(steps), where=steps > 1e-12)
        values = np.ascontiguousarray(features, np.float32).reshape(-1, knots.shape[1])
        _interpolate(values, knots, slopes, out.numpy().reshape(values.shape))
        return out

    def centred(self, features: Array) -> Tensor:
        return self.forward(features) - self.mean


@kernel
def _interpolate(values: Array, knots: Array, slopes: Array, out: Array) -> None:
    zero, full = np.float32(0), np.float32(1 / _INTERVALS)
    for row in range(len(values)):
        for k in range(_INTERVALS):
            for f in range(values.shape[1]):
                out[row, f] += min(max((values[row, f] - knots[k, f]) * slopes[k, f], zero), full)
