"""Maximum inner product search."""

import faiss
import numpy as np

from models.arrays import Array
from models.selection import Shortlist

_EXACT_UP_TO = 2000
_PROBES = 8


def centroids_for(vectors: Array) -> Array:
    """The cells of an index over `vectors`; none where an exact search is as fast."""
    if len(vectors) <= _EXACT_UP_TO:
        return vectors[:0]
    cells = int(2 * np.sqrt(len(vectors)))
    kmeans = faiss.Kmeans(
        vectors.shape[1], cells, niter=6, spherical=True, min_points_per_centroid=1, max_points_per_centroid=40
    )
    kmeans.train(vectors)
    return np.array(kmeans.centroids)


class NeighbourIndex:
    """An inverted file over the rows of `vectors` but the first, which stands for an unknown item."""

    def __init__(self, vectors: Array, centroids: Array) -> None:
        faiss.omp_set_num_threads(1)
        width = vectors.shape[1]
        self._index: faiss.Index = faiss.IndexFlatIP(width)
        if len(centroids):
            self._cells = self._index
            self._cells.add(centroids)
            inverted = faiss.IndexIVFFlat(self._cells, width, len(centroids), faiss.METRIC_INNER_PRODUCT)
            inverted.nprobe = _PROBES
            self._index = inverted
        self._index.add(vectors[1:])

    def search(self, queries: Array, depth: int) -> Shortlist:
        scores, rows = self._index.search(queries, depth)
        return Shortlist((rows + 1).astype(np.int32), scores)
