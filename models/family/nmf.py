"""Non-negative matrix factorization."""

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array, kernel
from models.config.family import NMFConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset
from models.family.ridge import gram, solve_rows
from models.family.tastes import Rows, Tastes, refilled, rows_of

_WARM_SWEEPS = 10
_FLOOR = 1e-3
"""No multiplication moves a zero, so every fit starts a little above it."""


class NMF(VectorModel[NMFConfig]):
    """Repeats W ← W ⊙ (M⊙R)Hᵀ / (M⊙WH)Hᵀ, and the same for H. The mask M covers the ratings, or else every cell.

    Lee and Seung 2001, Algorithms for Non-negative Matrix Factorization.
    """

    other_arrays = ("base",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        by_user, sweeps = (
            self._non_negative(data.matrix(len(self.vocabulary), self.config.rated)[0]),
            self.config.sweeps,
        )
        by_item, factors = by_user.T.tocsr(), self.config.factors
        if self.vectors.shape[1]:
            sweeps, users, items = min(sweeps, _WARM_SWEEPS), self._fold_in(by_user), self.vectors
        else:
            users, items = (self.rng.random((count, factors), np.float32) for count in by_user.shape)
        users, items = users + _FLOOR, items + _FLOOR
        for _ in range(sweeps):
            users = self.updated(by_user, users, items)
            items = self.updated(by_item, items, users)
        self.vectors, self.base = items, gram(items) * (not self.config.rated)

    def encode(self, tastes: Tastes) -> Array:
        return self._fold_in(self._non_negative(tastes.matrix))

    def updated(self, matrix: csr_array, own: Array, fixed: Array) -> Array:
        if self.config.rated:
            penalty = self.config.penalty * np.diff(matrix.indptr)[:, None].astype(np.float32)
            below = refilled(matrix, _fitted(rows_of(matrix), own, fixed)) @ fixed + penalty * own
        else:
            below = own @ (fixed.T @ fixed)
        updated: Array = own * (matrix @ fixed) / (below + 1e-9)
        updated[updated < 1e-12] = 0  # Denormal numbers are many times slower.
        return updated

    def _fold_in(self, matrix: csr_array) -> Array:
        weight, penalty = (1, self.config.penalty) if self.config.rated else (0, 0)
        return solve_rows(matrix, self.vectors, self.base, weight, penalty, non_negative=True)

    def _non_negative(self, matrix: csr_array) -> csr_array:
        return refilled(matrix, np.maximum(matrix.data, 0))


@kernel
def _fitted(cells: Rows, left: Array, right: Array) -> Array:
    """The entries of `left @ right.T` at the given cells alone."""
    fitted = np.empty(len(cells.columns), np.float32)
    for row in range(len(left)):
        for at in range(cells.bounds[row], cells.bounds[row + 1]):
            total = np.float32(0)
            for k in range(left.shape[1]):
                total += left[row, k] * right[cells.columns[at], k]
            fitted[at] = total
    return fitted
