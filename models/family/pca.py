"""Collaborative filtering by principal components."""

import numpy as np
from scipy.sparse import csr_array
from sklearn import decomposition

from models.arrays import Array
from models.config.family import PCAConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset
from models.family.tastes import Tastes, refilled, row_means


class PCA(VectorModel[PCAConfig]):
    """Centres each item's column, projects a user onto the principal axes, and reconstructs.

    A missing rating stands at the item's mean. Without ratings, a gap is a true zero, and is centred like any value.
    """

    other_arrays = ("origin",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        matrix = data.matrix(len(self.vocabulary), self.config.rated)[0]
        matrix = matrix[np.diff(matrix.indptr) > 0]
        if self.config.rated:
            means = row_means(matrix.T.tocsr(), matrix.data.mean())
        else:
            means = np.bincount(matrix.indices, minlength=matrix.shape[1]) / matrix.shape[0]
        centred, axes = self._centred(matrix, means), np.zeros((matrix.shape[1], 0))
        count = min(self.config.factors, min(matrix.shape) - 1)
        if count and (centred.max(0) != centred.min(0)).nnz:  # ARPACK fails where all users are alike.
            pca = decomposition.PCA(count, svd_solver="arpack", tol=1e-3, random_state=0).fit(centred)
            axes = pca.components_[pca.singular_values_ > 1e-4 * pca.singular_values_[0]].T
        # The last column carries the item's mean.
        self.vectors = np.column_stack((axes, means))
        self.origin = np.append(means @ axes * (not self.config.rated), 0).astype(np.float32)

    def encode(self, tastes: Tastes) -> Array:
        encoded: Array = self._centred(tastes.matrix, self.vectors[:, -1]) @ self.vectors - self.origin
        encoded[:, -1] = 1
        return encoded

    def _centred(self, matrix: csr_array, means: Array) -> csr_array:
        return refilled(matrix, matrix.data - means[matrix.indices]) if self.config.rated else matrix.copy()
