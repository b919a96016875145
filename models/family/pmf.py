"""Probabilistic matrix factorization."""

from typing import TypeVar

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array
from models.config.family import PMFConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset
from models.family.ridge import gram, solve_rows
from models.family.tastes import Tastes

C = TypeVar("C", bound=PMFConfig)

_WARM_SWEEPS = 2


class PMF(VectorModel[C]):
    """Minimises ½Σ(r − p·q)² over the observed cells, plus penalties on P and Q, by alternating ridge regressions.

    Without ratings, a chosen item is a 1, and every cell also counts a little as a 0.

    Salakhutdinov and Mnih 2007, Probabilistic Matrix Factorization.
    """

    other_arrays = ("base",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        by_user, sweeps = data.matrix(len(self.vocabulary), self.config.rated)[0], self.config.sweeps
        by_item = by_user.T.tocsr()
        if self.vectors.shape[1]:
            sweeps = min(sweeps, _WARM_SWEEPS)
        else:
            self.vectors = np.zeros((len(self.vocabulary), self.config.factors), np.float32)
        chosen = np.diff(by_item.indptr) > 0
        self.vectors[~chosen], new = 0, chosen & ~self.vectors.any(1)
        self.vectors[new] = 0.1 * self.rng.random((new.sum(), self.config.factors))
        for _ in range(sweeps):
            users = self._solve(by_user, self.vectors, self._base(self.vectors, self.config.user_penalty))
            self._fit_items(by_item, users)
        self.base = self._base(self.vectors, self.config.user_penalty)

    def encode(self, tastes: Tastes) -> Array:
        return self._solve(tastes.matrix, self.vectors, self.base)

    def solve_items(self, by_item: csr_array, users: Array, prior: Array | None = None) -> Array:
        """The item penalty pulls each vector towards its `prior`, or towards zero."""
        penalty = self.config.item_penalty
        return self._solve(by_item, users, self._base(users, penalty), None if prior is None else penalty * prior)

    def _fit_items(self, by_item: csr_array, users: Array) -> None:
        self.vectors = self.solve_items(by_item, users)

    def _base(self, fixed: Array, penalty: float) -> Array:
        base = penalty * np.eye(fixed.shape[1])
        return base if self.config.rated else base + self.config.unseen * gram(fixed)

    def _solve(self, matrix: csr_array, fixed: Array, base: Array, offsets: Array | None = None) -> Array:
        if self.config.rated:
            return solve_rows(matrix, fixed, base, per_entry=self.config.penalty, offsets=offsets)
        return solve_rows(matrix, fixed, base, weights=matrix.data, offsets=offsets)
