"""User-based collaborative filtering."""

from collections.abc import Mapping
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array
from models.config.family import UserKNNConfig
from models.family.dataset import Dataset
from models.family.similarity import KNN, Neighbourhood
from models.family.tastes import Tastes, owners, refilled, row_means
from models.vocabulary import Vocabulary


class UserKNN(KNN[UserKNNConfig]):
    """A rating is mean(u) + Σ sim(u, v)(r(v, i) − mean(v)) / Σ sim(u, v). Without ratings, similarities are summed.

    Neighbours are found as the user is served, among the users of the last fit.
    """

    other_arrays = ("users",)
    matrices = ("matrix",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        self.users, self.matrix = data.users.keys, data.matrix(len(self.vocabulary), self.config.rated)[0]
        self._index()

    def restore(self, arrays: Mapping[str, Array]) -> Self:
        super().restore(arrays)._index()
        return self

    def encode(self, tastes: Tastes) -> csr_array:
        similar = self._neighbourhood.nearest(tastes.matrix, self._rows.find(tastes.users))
        if not self.config.rated:
            return similar @ self.matrix
        means = row_means(tastes.matrix, self._mean)
        return self.weighted_means(similar, self._deviations, True, means, means)

    def forget(self, users: Array) -> bool:
        if not self._rows.find(users).any():
            return False
        kept = np.flatnonzero(~np.isin(self.users, users))
        self.users, self.matrix = self.users[kept], self.matrix[kept]
        self._index()
        return True

    def _index(self) -> None:
        matrix = self.matrix
        self._rows, self._neighbourhood = (
            Vocabulary(self.users),
            Neighbourhood(matrix, self.config, self.config.audience, self.config.pool),
        )
        if self.config.rated:
            self._mean = float(matrix.data.sum()) / max(1, matrix.nnz)
            self._deviations = refilled(matrix, matrix.data - row_means(matrix, 0)[owners(matrix)])
