"""Item2Vec."""

import numpy as np

from models.arrays import Array
from models.config.family import Item2VecConfig
from models.family.base import CosineModel, unit
from models.family.dataset import Dataset
from models.family.skipgram import SkipGram, partners

_SUBSAMPLED_FROM = 1000


class Item2Vec(CosineModel[Item2VecConfig]):
    """Every ordered pair of distinct items in a session is a positive example. Items are found by cosine.

    Barkan and Koenigstein 2016, Item2Vec: Neural Item Embedding for Collaborative Filtering.
    """

    parts = ("skipgram",)

    def __init__(self, config: Item2VecConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        self.skipgram = SkipGram(config)

    def _fit(self, data: Dataset, new_from: int) -> None:
        for table in (self.skipgram.targets, self.skipgram.contexts):
            table.take_on(self.vocabulary.keys[1:], self.rng)
        sessions = np.cumsum(np.diff(data.sessions, prepend=data.sessions[:1]) != 0)
        lines = np.unique(sessions * len(self.vocabulary) + data.items, return_index=True)[1]
        lines = lines[np.bincount(sessions[lines])[sessions[lines]] > 1]
        items, sessions = data.items[lines], sessions[lines]
        begin, end = (np.searchsorted(sessions, sessions, side) for side in ("left", "right"))
        counts = np.bincount(items, minlength=len(self.vocabulary))
        chances = np.ones(len(counts))
        if len(counts) > _SUBSAMPLED_FROM:
            chances = np.sqrt(self.config.subsample * len(items) / np.maximum(counts, 1))

        def pairs(at: Array) -> tuple[Array, Array]:
            contexts = partners(items, at, begin[at], end[at], self.rng)
            kept = self.rng.random(contexts.shape) < chances[contexts]
            return items[at], contexts * (kept & (self.rng.random(len(at)) < chances[items[at]])[:, None])

        self.skipgram.fit(pairs, counts, data.arrival[lines] >= new_from, self.rng)
        self.vectors = unit(self.skipgram.targets.weights) * (counts > 0)[:, None]
