"""Memory-based collaborative filtering: the nearest rows of a sparse matrix, and their votes.

Sarwar et al. 2001, Item-Based Collaborative Filtering Recommendation Algorithms.
"""

from typing import NamedTuple, TypeVar

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array, kernel, zeroed_slots
from models.config.family import KNNConfig
from models.family.base import FamilyModel
from models.family.tastes import Rows, owners, rows_of
from models.selection import order_best

C = TypeVar("C", bound=KNNConfig)

_COSINE, _PEARSON, _EUCLIDEAN = range(3)
_SIMILARITIES = {"cosine": _COSINE, "pearson": _PEARSON, "euclidean": _EUCLIDEAN}


class _Measure(NamedTuple):
    similarity: int
    rated: bool
    shrinkage: float
    audience: int
    pool: int


class Neighbourhood:
    """The rows of a matrix, ready to be searched. Ratings compare where both have one; other rows compare whole."""

    def __init__(self, matrix: csr_array, config: KNNConfig, audience: int, pool: int) -> None:
        self._columns, self._sizes = rows_of(matrix.T.tocsr()), np.diff(matrix.indptr).astype(np.float64)
        similarity = _SIMILARITIES[config.similarity]
        self._measure = _Measure(similarity, config.rated, float(config.shrunk_by), audience, pool)

    def nearest(self, queries: csr_array, own: Array) -> csr_array:
        """[queries, rows]: the greatest positive similarities, best first, leaving out each query's `own` row."""
        count, rows = queries.shape[0], len(self._sizes)
        room = count * min(rows, self._measure.pool)
        out = Rows(np.zeros(count + 1, np.int32), np.empty(room, np.int32), np.empty(room, np.float32))
        _nearest(rows_of(queries), own, self._columns, self._sizes, self._measure, zeroed_slots(rows), out)
        return csr_array((out.values[: out.bounds[-1]], out.columns[: out.bounds[-1]], out.bounds), (count, rows))


class KNN(FamilyModel[C]):
    """An encoded user is a sparse row of votes. Its column 0 holds the score of every item without any."""

    def score_all(self, encoded: csr_array) -> Array:
        scores = np.empty(encoded.shape, np.float32)
        scores[:] = encoded[:, [0]].toarray() if self.config.rated else -np.inf
        scores[owners(encoded), encoded.indices] = encoded.data
        return scores

    def score(self, encoded: csr_array, items: Array) -> Array:
        scores = super().score(encoded, items)
        return np.where(scores > -np.inf, scores, np.float32(0))

    def weighted_means(
        self, left: csr_array, right: csr_array, similar_left: bool, base: Array, default: Array
    ) -> csr_array:
        """Like `left @ right`, where one side holds similarities and the other ratings, but each cell is `base` plus
        the mean rating of the most similar `neighbours`, weighted by similarity."""
        count, items = left.shape[0], right.shape[1]
        terms = np.bincount(owners(left), np.diff(right.indptr)[left.indices], count)
        room = int(np.minimum(terms + 1, items).sum())
        out = Rows(np.zeros(count + 1, np.int32), np.empty(room, np.int32), np.empty(room, np.float32))
        _vote(rows_of(left), rows_of(right), similar_left, self.config.neighbours, zeroed_slots(items), out)
        means = csr_array((out.values[: out.bounds[-1]], out.columns[: out.bounds[-1]], out.bounds), (count, items))
        means.data += base[owners(means)]
        means.data[means.indptr[:-1]] = default
        return means


@kernel
def _nearest(
    queries: Rows, own: Array, columns: Rows, sizes: Array, measure: _Measure, slots: Array, out: Rows
) -> None:
    rows, sums = np.empty(len(sizes) + 1, np.int32), np.empty((len(sizes) + 1, 6))
    scores, order = np.empty(len(sizes), np.float32), np.empty(len(sizes), np.int32)
    length, written = len(columns.bounds) - 2, 0
    for query in range(len(own)):
        count, total, squares = 0, 0.0, 0.0
        for entry in range(queries.bounds[query], queries.bounds[query + 1]):
            column, a = queries.columns[entry], np.float64(queries.values[entry])
            total, squares, end = total + a, squares + a * a, columns.bounds[column + 1]
            for at in range(max(columns.bounds[column], end - measure.audience), end):
                row, b = columns.columns[at], np.float64(columns.values[at])
                if not slots[row]:
                    rows[count], sums[count] = row, 0
                    count += 1
                    slots[row] = count
                slot = slots[row] - 1
                sums[slot, 0] += 1
                sums[slot, 1] += a * b
                if measure.rated:
                    sums[slot, 2] += a
                    sums[slot, 3] += b
                    sums[slot, 4] += a * a
                    sums[slot, 5] += b * b
        for slot in range(count):
            row, n, ab = rows[slot], sums[slot, 0], sums[slot, 1]
            if measure.rated:
                value = _similarity(
                    measure.similarity, n, ab, sums[slot, 2], sums[slot, 3], sums[slot, 4], sums[slot, 5]
                )
            else:
                value = _similarity(measure.similarity, length, ab, total, sizes[row], squares, sizes[row])
            scores[slot] = value * n / (n + measure.shrinkage) if value > 0 and row != own[query] else 0.0
            slots[row] = 0
        for rank in range(order_best(scores[:count], measure.pool, order)):
            if scores[order[rank]] > 0:
                out.columns[written], out.values[written] = rows[order[rank]], scores[order[rank]]
                written += 1
        out.bounds[query + 1] = written


@kernel
def _similarity(kind: int, n: float, ab: float, a: float, b: float, aa: float, bb: float) -> float:
    """From the sums of ab, a, b, a² and b² over n entries. Zero where it is undefined."""
    if kind == _EUCLIDEAN:
        return float(1 / (1 + np.sqrt(max(aa + bb - 2 * ab, 0))))
    if kind == _PEARSON:
        ab, aa, bb = ab - a * b / n, aa - a * a / n, bb - b * b / n
    return float(ab / np.sqrt(aa * bb)) if min(aa, bb, ab) > 1e-9 else 0.0


@kernel
def _vote(left: Rows, right: Rows, similar_left: bool, most: int, slots: Array, out: Rows) -> None:
    room = min(len(slots), len(right.columns)) + 1
    # Each item's votes, as weight and rating. Once there are `most`, they form a heap with the weakest first.
    votes, held, least = np.empty((room, most, 2), np.float32), np.empty(room, np.int32), np.empty(room, np.float32)
    for row in range(len(left.bounds) - 1):
        first, count = out.bounds[row], 1
        out.columns[first], out.values[first] = 0, 0
        for entry in range(left.bounds[row], left.bounds[row + 1]):
            via, a = left.columns[entry], left.values[entry]
            for at in range(right.bounds[via], right.bounds[via + 1]):
                item, b = right.columns[at], right.values[at]
                weight, rating = (a, b) if similar_left else (b, a)
                if not slots[item]:
                    slots[item], out.columns[first + count], held[count], least[count] = count, item, 0, 0
                    count += 1
                slot = slots[item]
                if held[slot] < most:
                    votes[slot, held[slot], 0], votes[slot, held[slot], 1] = weight, rating
                    held[slot] += 1
                    if held[slot] == most:
                        for place in range(most // 2, -1, -1):
                            _sink(votes, slot, place, votes[slot, place, 0], votes[slot, place, 1])
                        least[slot] = votes[slot, 0, 0]
                elif weight > least[slot]:
                    _sink(votes, slot, 0, weight, rating)
                    least[slot] = votes[slot, 0, 0]
        for slot in range(1, count):
            total, weighted = 0.0, 0.0
            for place in range(held[slot]):
                total, weighted = (
                    total + votes[slot, place, 0],
                    weighted + votes[slot, place, 0] * votes[slot, place, 1],
                )
            out.values[first + slot], slots[out.columns[first + slot]] = weighted / total, 0
        out.bounds[row + 1] = first + count


@kernel
def _sink(votes: Array, slot: int, place: int, weight: float, rating: float) -> None:
    """Puts a vote at `place` in a heap, or as far below it as it belongs."""
    last = votes.shape[1] - 1
    while 2 * place < last:
        child = 2 * place + 1
        child += votes[slot, min(child + 1, last), 0] < votes[slot, child, 0]
        if votes[slot, child, 0] >= weight:
            break
        votes[slot, place, 0], votes[slot, place, 1], place = votes[slot, child, 0], votes[slot, child, 1], child
    votes[slot, place, 0], votes[slot, place, 1] = weight, rating
