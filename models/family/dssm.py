"""The deep structured semantic model."""

import numpy as np

from models.arrays import Array
from models.config.family import DSSMConfig
from models.family.dataset import Fields
from models.family.two_towers import TwoTowers


class DSSM(TwoTowers[DSSMConfig]):
    """One user tower and one item tower, for the whole catalogue or for one domain of it.

    Huang et al. 2013, Learning Deep Structured Semantic Models for Web Search using Clickthrough Data.
    """

    views = 1

    def _views_of(self, items: list[Fields]) -> Array:
        return np.array([0 if self.config.domain in (None, str(fields.get("domain"))) else -1 for fields in items])
