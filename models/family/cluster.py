"""Collaborative filtering by clusters of users."""

import warnings

import numpy as np
from scipy.sparse import csr_array
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from models.arrays import Array
from models.config.family import ClusterConfig
from models.family.base import VectorModel, unit
from models.family.dataset import Dataset
from models.family.tastes import Tastes, owners, refilled, row_means, unit_rows

_PRIOR_RATINGS = 3
"""A cluster's mean rating of an item starts from this many at the item's own mean."""

warnings.filterwarnings("ignore", "Number of distinct clusters", ConvergenceWarning)


class Cluster(VectorModel[ClusterConfig]):
    """k-means on users. A user gets the nearest cluster's mean ratings, or the share of it that chose each item."""

    item_arrays = ("vectors", "centres")

    def __init__(self, config: ClusterConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        self.centres: Array = np.zeros((1, 0), np.float32)

    def _fit(self, data: Dataset, new_from: int) -> None:
        matrix = data.matrix(len(self.vocabulary), self.config.rated)[0]
        matrix = matrix[np.diff(matrix.indptr) > 0]
        count, points = min(self.config.clusters, matrix.shape[0]), self._points(matrix)
        start = self.centres.T if self.centres.shape[1] == count else "k-means++"
        kmeans = KMeans(count, init=start, n_init=1, max_iter=20, random_state=int(self.rng.integers(1 << 31)))
        self.centres = np.ascontiguousarray(unit(kmeans.fit(points.copy()).cluster_centers_).T)
        members = self._membership(points)
        sums = matrix.T @ members
        if self.config.rated:
            counts = refilled(matrix, np.ones_like(matrix.data)).T @ members
            prior = row_means(matrix.T.tocsr(), matrix.data.mean())[:, None]
            self.vectors = (sums + _PRIOR_RATINGS * prior) / (counts + _PRIOR_RATINGS)
        else:
            self.vectors = sums / np.maximum(members.sum(0), 1)

    def encode(self, tastes: Tastes) -> Array:
        return self._membership(self._points(tastes.matrix))

    def _points(self, matrix: csr_array) -> csr_array:
        if self.config.rated:
            matrix = refilled(matrix, matrix.data - row_means(matrix, 0)[owners(matrix)])
        return unit_rows(matrix)

    def _membership(self, points: csr_array) -> Array:
        """By angle: by distance, most sparse rows are nearest to the one centre that is close to zero."""
        members: Array = np.eye(self.centres.shape[1], dtype=np.float32)[(points @ self.centres).argmax(1)]
        return members
