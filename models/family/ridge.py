"""One small regression per row of a sparse matrix: a step of alternating least squares, and every fold-in."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array, kernel
from models.family.tastes import Rows, rows_of

_DESCENTS = 30


class _System(NamedTuple):
    inputs: Array
    weights: Array
    base: Array
    per_entry: float
    non_negative: bool


def solve_rows(
    targets: csr_array,
    inputs: Array,
    base: Array,
    weights: Array | float = 1,
    per_entry: float = 0,
    offsets: Array | None = None,
    non_negative: bool = False,
) -> Array:
    """Solves (Σ w xxᵀ + base + n · per_entry · I) θ = Σ target · x + offset, over the n entries of each row.

    An entry's x is the row of `inputs` that its column names.
    """
    shape = (targets.shape[0], inputs.shape[1])
    solved = np.zeros(shape, np.float32) if offsets is None else offsets.astype(np.float32)
    weights = np.broadcast_to(weights, targets.nnz).astype(np.float32)
    inputs = np.ascontiguousarray(inputs, np.float32)
    _solve(rows_of(targets), _System(inputs, weights, base.astype(np.float64), float(per_entry), non_negative), solved)
    return solved


def gram(vectors: Array) -> Array:
    product: Array = vectors.T.astype(np.float64) @ vectors
    return product


@kernel
def _solve(targets: Rows, system: _System, solved: Array) -> None:
    width = solved.shape[1]
    products, a, b = np.empty((width, width), np.float32), np.empty((width, width)), np.empty(width)
    for row in range(len(solved)):
        first, end = targets.bounds[row], targets.bounds[row + 1]
        products[:], b[:] = 0, solved[row]
        for entry in range(first, end):
            x = system.inputs[targets.columns[entry]]
            for i in range(width):
                b[i] += targets.values[entry] * x[i]
                scale = system.weights[entry] * x[i]
                for j in range(width if scale else 0):
                    products[i, j] += scale * x[j]
        for i in range(width):
            for j in range(width):
                a[i, j] = system.base[i, j] + products[i, j]
            a[i, i] += system.per_entry * (end - first) + 1e-9
        if system.non_negative:
            _descend(a, b)
        else:
            _cholesky_solve(a, b)
        solved[row] = b


@kernel
def _cholesky_solve(a: Array, b: Array) -> None:
    """In place. At these sizes a call to LAPACK costs more than the work, and would raise on a diverged model."""
    for i in range(len(b)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k]
            a[i, j] = np.sqrt(max(rest, 1e-9)) if i == j else rest / a[j, j]
        for k in range(i):
            b[i] -= a[i, k] * b[k]
        b[i] /= a[i, i]
    for i in range(len(b) - 1, -1, -1):
        b[i] /= a[i, i]
        for k in range(i):
            b[k] -= a[i, k] * b[i]


@kernel
def _descend(a: Array, b: Array) -> None:
    """Coordinate descent within θ ≥ 0, which leaves θ in `b`."""
    theta = np.zeros(len(b))
    for _ in range(_DESCENTS):
        for i in range(len(b)):
            step = max(b[i] / a[i, i], -theta[i])
            theta[i] += step
            for j in range(len(b) if step else 0):
                b[j] -= step * a[i, j]
    b[:] = theta
