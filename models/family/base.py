"""The one interface of the family: fit to a data set, encode users, and score items for them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array, ArrayState, kernel, prefixed, under
from models.config.family import MemberConfig
from models.family.dataset import Dataset
from models.family.tastes import Tastes, owners
from models.selection import Shortlist, best_of, empty_shortlist
from models.vocabulary import Vocabulary

C = TypeVar("C", bound=MemberConfig)

_CELLS = 1 << 21
_CSR = ("data", "indices", "indptr")


class FamilyModel(ArrayState, ABC, Generic[C]):
    """Users are encoded from their histories, so a user who is new since the last fit is served like any other."""

    reads_catalogue: ClassVar[bool] = False
    """Whether it also knows the items that nobody has chosen yet."""
    matrices: ClassVar[tuple[str, ...]] = ()
    """Attributes that are sparse matrices."""

    def __init__(self, config: C, seed: int = 0) -> None:
        self.config, self.rng = config, np.random.default_rng(seed)
        self.vocabulary = Vocabulary()
        self.dtype: type[np.floating] = np.float32

    @abstractmethod
    def _fit(self, data: Dataset, new_from: int) -> None:
        """The `item_arrays` are renumbered already; a new item's rows are copies of row 0."""

    @abstractmethod
    def encode(self, tastes: Tastes) -> Any:
        """One row per user, in whatever form the scoring methods take."""

    @abstractmethod
    def score_all(self, encoded: Any) -> Array:
        """[users, items]: predicted ratings, or scores on the model's own scale. -inf bars an item from a list."""

    def fit(self, data: Dataset, new_from: int = 0) -> Self:
        """Continues from the last fit, which saw the lines that arrived before `new_from`."""
        vocabulary = data.listed[0] if self.reads_catalogue else data.consumed
        old = self.vocabulary.find(vocabulary.keys)
        for name in self.item_arrays:
            setattr(self, name, getattr(self, name)[old])
        self.vocabulary = vocabulary
        self._fit(data, new_from)
        return self

    def can_serve(self, tastes: Tastes) -> Array:
        """The users of whom it knows anything. The others are better off with trending items."""
        return np.bincount(owners(tastes.matrix), self.knows(tastes.matrix.indices), len(tastes.users)) > 0

    def knows(self, items: Array) -> Array:
        return items > 0

    def score(self, encoded: Any, items: Array) -> Array:
        """[users, candidates]"""
        parts = [np.take_along_axis(self.score_all(encoded[at]), items[at], 1) for at in self._chunks(len(items))]
        return np.concatenate(parts)

    def best(self, encoded: Any, depth: int) -> Shortlist:
        found = empty_shortlist(encoded.shape[0], depth)
        for at in self._chunks(encoded.shape[0]):
            found.items[at], found.scores[at] = best_of(self.score_all(encoded[at]), depth)
        found.items[~np.isfinite(found.scores)] = 0
        return found

    def forget(self, users: Array) -> bool:
        """Erases what is stored under these users' keys, and tells whether anything was."""
        return False

    def sharpen(self) -> None:
        """Scores in float64 from now on, where rounding hardly depends on the size of a batch."""
        self.dtype = np.float64

    def arrays(self) -> dict[str, Array]:
        """The whole model, in copies that further fitting leaves alone."""
        arrays = self.state(len(self.vocabulary)) | {"keys": self.vocabulary.keys}
        for name in self.matrices:
            matrix = getattr(self, name)
            arrays |= prefixed(name, {part: getattr(matrix, part) for part in _CSR} | {"shape": np.array(matrix.shape)})
        return {name: array.copy() for name, array in arrays.items()}

    def restore(self, arrays: Mapping[str, Array]) -> Self:
        self.load(arrays)
        self.vocabulary = Vocabulary(arrays["keys"])
        for name in self.matrices:
            parts = under(name, arrays)
            setattr(self, name, csr_array(tuple(parts[part].copy() for part in _CSR), tuple(parts["shape"])))
        return self

    def _chunks(self, users: int) -> list[slice]:
        step = max(1, _CELLS // len(self.vocabulary))
        return [slice(at, min(at + step, users)) for at in range(0, users, step)]


class VectorModel(FamilyModel[C]):
    """A score is the inner product of the user's and the item's vectors."""

    by_cosine = False
    """Whether item vectors have unit length, which an index needs to find the best of them."""
    item_arrays: ClassVar[tuple[str, ...]] = ("vectors",)

    def __init__(self, config: C, seed: int = 0) -> None:
        super().__init__(config, seed)
        self.vectors: Array = np.zeros((1, 0), np.float32)

    def score_all(self, encoded: Array) -> Array:
        scores: Array = (encoded.astype(self.dtype, copy=False) @ self.vectors.T).astype(np.float32, copy=False)
        scores[:, ~self.placed] = -np.inf
        return scores

    def score(self, encoded: Array, items: Array) -> Array:
        scores = np.empty(items.shape, np.float32)
        _inner_products(np.ascontiguousarray(encoded, np.float32), self.vectors, items, scores)
        return scores

    def knows(self, items: Array) -> Array:
        known: Array = self.placed[items]
        return known

    def fit(self, data: Dataset, new_from: int = 0) -> Self:
        return super().fit(data, new_from)._settled()

    def restore(self, arrays: Mapping[str, Array]) -> Self:
        return super().restore(arrays)._settled()

    def _settled(self) -> Self:
        self.vectors = np.ascontiguousarray(self.vectors, np.float32)
        self.vectors[0] = 0
        self.placed = np.asarray(self.vectors.any(1))
        """An item of which the model could tell nothing has a vector of zeros."""
        return self


class CosineModel(VectorModel[C]):
    """Item vectors have unit length, and a user points the way of their latest items."""

    by_cosine = True

    def encode(self, tastes: Tastes) -> Array:
        return unit(tastes.matrix @ self.vectors)


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled


@kernel
def _inner_products(users: Array, vectors: Array, items: Array, out: Array) -> None:
    for row in range(len(items)):
        for column in range(items.shape[1]):
            total = np.float32(0)
            for k in range(users.shape[1]):
                total += users[row, k] * vectors[items[row, column], k]
            out[row, column] = total
