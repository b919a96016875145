"""Users as every model of the family reads them, cut from flat histories by the same code in training and serving."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array, kernel, zeroed_slots
from models.config.family import MemberConfig

SEARCHES = 10
"""How many of a user's latest searches are read."""


class Lines(NamedTuple):
    items: Array
    """In the model's numbering, where 0 is an unknown item."""
    ratings: Array
    """NaN where there is none."""
    times: Array


class Tastes(NamedTuple):
    users: Array
    """Keys."""
    matrix: csr_array
    """[users, items]: the latest rating of each item, or its weight. A row's entries stand newest first."""
    times: Array
    """Of the matrix's entries."""
    profile: Array
    searches: Sequence[Sequence[str]]


class Rows(NamedTuple):
    """A sparse matrix as a kernel takes it."""

    bounds: Array
    columns: Array
    values: Array


def rows_of(matrix: csr_array) -> Rows:
    """With fixed types, so that each kernel is compiled once."""
    return Rows(
        np.asarray(matrix.indptr, np.int32), np.asarray(matrix.indices, np.int32), np.asarray(matrix.data, np.float32)
    )


def refilled(matrix: csr_array, values: Array) -> csr_array:
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def owners(matrix: csr_array) -> Array:
    """The row of each entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def row_sums(matrix: csr_array) -> Array:
    """Unlike SciPy's reductions, this never reorders the entries."""
    return np.bincount(owners(matrix), matrix.data, matrix.shape[0]).astype(np.float32)


def row_means(matrix: csr_array, default: float) -> Array:
    """Over the stored entries: a rating of zero counts, and a gap does not."""
    counts = np.diff(matrix.indptr)
    return np.where(counts, row_sums(matrix) / np.maximum(counts, 1), default).astype(np.float32)


def averaging(matrix: csr_array) -> csr_array:
    """Each row's weights, made to sum to one."""
    return refilled(matrix, matrix.data / np.maximum(row_sums(matrix), 1e-12)[owners(matrix)])


def unit_rows(matrix: csr_array) -> csr_array:
    lengths = np.sqrt(row_sums(refilled(matrix, np.square(matrix.data))))
    return refilled(matrix, matrix.data / np.maximum(lengths, 1e-12)[owners(matrix)])


def latest(lines: Lines, begin: Array, end: Array, known: int, config: MemberConfig) -> tuple[csr_array, Array]:
    """The `matrix` and `times` of the users whose histories are `begin[i]:end[i]`."""
    bounds = np.zeros(len(begin) + 1, np.int32)
    chosen = np.empty(np.minimum(end - begin, config.history).sum(), np.int64)
    _choose(lines, begin, end, config.history, config.rated, zeroed_slots(known), bounds, chosen)
    chosen = chosen[: bounds[-1]]
    if config.rated:
        values = lines.ratings[chosen]
    else:
        ages = np.arange(1, len(chosen) + 1) - np.repeat(bounds[:-1], np.diff(bounds))
        values = ages.astype(np.float32) ** -config.recency
    return csr_array((values, lines.items[chosen], bounds), (len(begin), known)), lines.times[chosen]


@kernel
def _choose(
    lines: Lines, begin: Array, end: Array, most: int, rated: bool, taken: Array, bounds: Array, chosen: Array
) -> None:
    count = 0
    for user in range(len(begin)):
        first = count
        for line in range(end[user] - 1, begin[user] - 1, -1):
            item = lines.items[line]
            if item and not taken[item] and not (rated and np.isnan(lines.ratings[line])):
                taken[item], chosen[count] = 1, line
                count += 1
                if count - first == most:
                    break
        for at in range(first, count):
            taken[lines.items[chosen[at]]] = 0
        bounds[user + 1] = count
