"""Content-based recommendation by regression."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from models.arrays import Array
from models.config.family import ContentConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset, Fields
from models.family.ridge import gram, solve_rows
from models.family.tastes import Tastes

_NOT_ATTRIBUTES = frozenset({"item_id", "title", "description", "available", "vector"})
_UNSEEN = 10
"""Without ratings, the whole catalogue counts as this many items that the user passed over."""


class Content(VectorModel[ContentConfig]):
    """Each user's θ solves (Σxxᵀ + λD)θ = Σyx over their own items, where x₀ = 1 and D spares the intercept."""

    reads_catalogue = True
    other_arrays = ("base",)

    def _fit(self, data: Dataset, new_from: int) -> None:
        attributes = attributes_of(data.listed[1], self.config.attributes)
        self.vectors = np.column_stack((np.ones(len(attributes), np.float32), attributes))
        self.base = self.config.penalty * np.diag(np.arange(self.vectors.shape[1]) > 0)
        if not self.config.rated:
            self.base = self.base + _UNSEEN * gram(self.vectors[1:]) / (len(attributes) - 1)

    def can_serve(self, tastes: Tastes) -> Array:
        return super().can_serve(tastes) if self.vectors.shape[1] > 1 else np.zeros(len(tastes.users), bool)

    def encode(self, tastes: Tastes) -> Array:
        return solve_rows(tastes.matrix, self.vectors, self.base, 1 if self.config.rated else tastes.matrix.data)


def attributes_of(items: Sequence[Fields], most: int) -> Array:
    """A column for each numeric field, and a flag for each value of any other: the `most` that most items have."""
    columns: dict[str, dict[int, float]] = defaultdict(dict)
    for item, fields in enumerate(items):
        for name, value in _attributes(fields):
            columns[name][item] = value
    listed = sum(map(bool, items))
    telling = Counter({n: len(c) for n, c in columns.items() if len(c) < listed or len(set(c.values())) > 1})
    chosen = telling.most_common(most)
    attributes = np.zeros((len(items), len(chosen)), np.float32)
    for at, (name, _) in enumerate(chosen):
        values = np.array(list(columns[name].values()))
        if np.abs(values).max() > 1:  # Prices and the like would otherwise outweigh every flag.
            values = np.arcsinh(values)
            values = (values - values.mean()) / (2 * values.std() or 1)
        attributes[list(columns[name]), at] = values
    return attributes


def _attributes(fields: Fields) -> Iterator[tuple[str, float]]:
    for name, value in fields.items():
        if name in _NOT_ATTRIBUTES:
            continue
        if name == "category" and isinstance(value, str):
            value = value.replace(">", "/").split("/")
        if isinstance(value, int | float) and name not in ("brand", "seller", "group_id", "category", "domain"):
            if abs(value) < math.inf:
                yield name, float(value)
        else:
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, str | int) and (text := str(part).strip()):
                    yield f"{name}={text}", 1
