"""The multi-view deep neural network."""

from collections import Counter

import numpy as np

from models.arrays import Array
from models.config.family import MultiViewConfig
from models.family.dataset import Fields
from models.family.two_towers import TwoTowers
from models.vocabulary import Vocabulary, key_of


class MultiView(TwoTowers[MultiViewConfig]):
    """One user tower for all domains, and an item tower for each. An example's negatives come from its own domain.

    Elkahky et al. 2015, A Multi-View Deep Learning Approach for Cross Domain User Modeling in Recommendation Systems.
    """

    views = 32
    other_arrays = ("domains",)

    def __init__(self, config: MultiViewConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        self.domains = Vocabulary().keys

    def _views_of(self, items: list[Fields]) -> Array:
        """A domain keeps its tower, and the largest get one first. Tower 0 takes every other item."""
        keys = [key_of(str(fields["domain"])) if "domain" in fields else 0 for fields in items]
        domains = Vocabulary(self.domains)
        domains.add(np.array([key for key, _ in Counter(keys).most_common() if key], np.uint64))
        self.domains = domains.keys[: self.views]
        return Vocabulary(self.domains).find(np.array(keys, np.uint64))
