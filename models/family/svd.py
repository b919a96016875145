"""Collaborative filtering by truncated singular value decomposition."""

import numpy as np
from scipy.sparse import csr_array
from sklearn.utils.extmath import randomized_svd

from models.arrays import Array
from models.config.family import SVDConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset
from models.family.tastes import Tastes, owners, refilled, row_means


class SVD(VectorModel[SVDConfig]):
    """Subtracts each user's mean rating, zeroes the gaps, keeps the leading singular triplets, restores the means."""

    other_arrays = ("mean",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        matrix = data.matrix(len(self.vocabulary), self.config.rated)[0]
        self.mean = matrix.data.mean(keepdims=True)
        count = min(self.config.factors, *matrix.shape)
        _, values, axes = randomized_svd(self._centred(matrix)[0], count, n_iter=5, random_state=0)
        # The last column carries the user's mean.
        self.vectors = np.column_stack((axes[values > 1e-4 * values[0]].T, np.ones(matrix.shape[1])))

    def encode(self, tastes: Tastes) -> Array:
        centred, means = self._centred(tastes.matrix)
        encoded: Array = centred @ self.vectors
        encoded[:, -1] = means
        return encoded

    def _centred(self, matrix: csr_array) -> tuple[csr_array, Array]:
        means = row_means(matrix, self.mean[0]) * (self.config.rated and self.config.centre)
        return refilled(matrix, matrix.data - means[owners(matrix)]), means
