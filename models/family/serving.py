"""Serving any model of the family."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from models.arrays import Array
from models.family.base import FamilyModel, VectorModel
from models.family.item_knn import FittedItemKNN
from models.family.tastes import SEARCHES, Lines, Tastes, latest
from models.history import LINE, RATED, Histories, Moment, stack
from models.neighbours import NeighbourIndex, centroids_for
from models.queries import Queries
from models.registry import MODELS
from models.selection import Shortlist
from models.vocabulary import Vocabulary


class Encoded(NamedTuple):
    users: Any
    served: Array
    """False where the model knows nothing of the user."""


class FamilyServer:
    """One version of one model. It keeps nothing between events: each user is encoded from their history."""

    features = ("score", "standing", "known")

    def __init__(self, model: FamilyModel[Any], centroids: Array | None = None) -> None:
        self.model, self._index = model, None
        if isinstance(model, VectorModel) and centroids is not None and len(centroids):
            self._index = NeighbourIndex(model.vectors, centroids)

    def encode(self, moments: Sequence[Moment], queries: Queries) -> Encoded:
        tastes = self._tastes(moments, queries.histories)
        return Encoded(self.model.encode(tastes), self.model.can_serve(tastes))

    def retrieve(self, encoded: Encoded, depth: int, vocabulary: Vocabulary, exact: bool) -> Shortlist:
        model = self.model
        found = (
            model.best(encoded.users, depth) if exact or not self._index else self._index.search(encoded.users, depth)
        )
        wanted = encoded.served[:, None] & model.knows(found.items)
        return Shortlist(
            vocabulary.find(model.vocabulary.keys[found.items]) * wanted, np.where(wanted, found.scores, 0)
        )

    def describe(self, encoded: Encoded, current: Array, candidates: Array, out: Array) -> None:
        """A candidate's standing is its score in standard deviations of the others', whatever the model's scale."""
        items = self.model.vocabulary.find(candidates)
        known = encoded.served[:, None] & self.model.knows(items)
        scores, count = self.model.score(encoded.users, items) * known, np.maximum(known.sum(1, keepdims=True), 1)
        centred = (scores - scores.sum(1, keepdims=True) / count) * known
        spread = np.sqrt(np.square(centred).sum(1, keepdims=True) / count)
        out[0], out[1], out[2] = np.arcsinh(scores), 0.5 * centred / (spread + 1e-4), known

    def forget(self, user: int) -> None:
        """Their history is gone, and with it all that they were served from."""

    def clear(self) -> None:
        """Nothing is cached."""

    def warmed(self) -> Self:
        """Has the kernels compiled, which would otherwise hold up the first event."""
        moments = [Moment(0, bytes(LINE.itemsize), 0, 0, 1)]
        self.model.score(self.model.encode(self._tastes(moments, stack(moments, 1))), np.zeros((1, 1), np.int32))
        return self

    def _tastes(self, moments: Sequence[Moment], histories: Histories) -> Tastes:
        vocabulary, config = self.model.vocabulary, self.model.config
        if config.rated:
            rated = np.frombuffer(b"".join([moment.ratings for moment in moments]), RATED)
            bounds = np.cumsum([0] + [len(moment.ratings) for moment in moments]) // RATED.itemsize
            lines = Lines(vocabulary.find(rated["item"]), rated["rating"].copy(), np.zeros(len(rated), np.int64))
            begin, end = bounds[:-1], bounds[1:]
        else:
            flat, begin, end = histories.lines, histories.begin, histories.end
            lines = Lines(vocabulary.find(flat["item"]), np.zeros(0, np.float32), flat["time"].copy())
        matrix, times = latest(lines, begin, end, len(vocabulary), config)
        searches = [moment.searches[-SEARCHES:] for moment in moments]
        return Tastes(histories.user, matrix, times, histories.profile, searches)


def family_model(
    name: str, settings: Any, arrays: Mapping[str, Array] | None = None, seed: int = 0
) -> FamilyModel[Any]:
    model: FamilyModel[Any] = (FittedItemKNN if name == "item-knn" else MODELS[name].load())(settings, seed)
    return model if arrays is None else model.restore(arrays)


def published(model: FamilyModel[Any]) -> dict[str, Array]:
    """What `family_server` needs."""
    arrays = model.arrays()
    if isinstance(model, VectorModel) and model.by_cosine and model.placed.any():
        arrays["centroids"] = centroids_for(model.vectors[model.placed])
    return arrays


def family_server(name: str, settings: Any, arrays: Mapping[str, Array], exact: bool = False) -> FamilyServer:
    """`exact` scores do not depend on the size of the batch."""
    model = family_model(name, settings, arrays)
    if exact:
        model.sharpen()
    return FamilyServer(model, arrays.get("centroids")).warmed()
