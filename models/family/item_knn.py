"""Item-based collaborative filtering with any similarity. `models.item_knn` streams the cosine of implicit events."""

import numpy as np
from scipy.sparse import csr_array

from models.config.family import ItemKNNConfig
from models.family.dataset import Dataset
from models.family.similarity import KNN, Neighbourhood
from models.family.tastes import Tastes, row_means

_IMPLICIT_POOL = 200
_RATED_POOL = 4000
"""Wide, since a rating needs neighbours among the few items that the user has rated."""
_MOST_PAIRS = 16_000_000


class FittedItemKNN(KNN[ItemKNNConfig]):
    """A rating is Σ sim(i, j) r(u, j) / Σ sim(i, j). Without ratings, similarities are summed."""

    other_arrays = ("mean",)
    matrices = ("similar",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        items = data.matrix(len(self.vocabulary), self.config.rated)[0].T.tocsr()
        own = np.arange(items.shape[0], dtype=np.int32)
        pool = self.config.pool or (_RATED_POOL if self.config.rated else _IMPLICIT_POOL)
        nearest = Neighbourhood(items, self.config, len(own), min(pool, _MOST_PAIRS // len(own))).nearest(items, own)
        # A rating rests on the neighbours of the item in question, and a list on those of the user's items.
        self.similar = nearest.T.tocsr() if self.config.rated else nearest
        self.mean = items.data.mean(keepdims=True)

    def encode(self, tastes: Tastes) -> csr_array:
        if not self.config.rated:
            return tastes.matrix @ self.similar
        means = row_means(tastes.matrix, self.mean[0])
        return self.weighted_means(tastes.matrix, self.similar, False, np.zeros_like(means), means)
