"""How well a model foresees events that it has not learned from."""

from typing import Any

import numpy as np

from models.arrays import Array
from models.family.base import FamilyModel
from models.family.dataset import Dataset

_DEPTH = 100


def quality(model: FamilyModel[Any], data: Dataset, lines: Array, repeats: bool) -> float:
    """1 / (1 + RMSE) for a model of ratings, else NDCG. Without `repeats`, no item is foreseen after itself."""
    items = model.vocabulary.find(data.consumed.keys)[data.items]
    if model.config.rated:
        lines = lines[~np.isnan(data.ratings[lines])]
    if not len(lines):
        return 0
    tastes = data.before(lines, items, len(model.vocabulary), model.config)
    encoded, served, targets = model.encode(tastes), model.can_serve(tastes), items[lines, None]
    if model.config.rated:
        foreseen = served & model.knows(targets[:, 0])
        errors = np.where(foreseen, model.score(encoded, targets)[:, 0], np.nanmean(data.ratings)) - data.ratings[lines]
        return float(1 / (1 + np.sqrt(np.square(errors).mean())))
    found, begun = model.best(encoded, _DEPTH).items, data.event_start[lines] > data.bounds[data.user[lines]]
    current = items[data.event_start[lines] - 1] * (begun & (not repeats))
    listed = served[:, None] & (found > 0) & (found != current[:, None])
    return float((((found == targets) & listed) / np.log2(1 + np.maximum(listed.cumsum(1), 1))).sum(1).mean())
