"""What a surface's models offer for a batch of lists, before the shop's rules."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from models.arrays import Array
from models.baskets import next_order
from models.registry import MODELS

_OWN_REASONS = ("", "seen_before", "similar_items", "new_arrival", "requested", "bought_together")
REASONS = np.array(sorted({*_OWN_REASONS, *next_order.REASONS, *(entry.reason for entry in MODELS.values())}), object)
_CODES = {reason: code for code, reason in enumerate(REASONS)}


class Proposal(NamedTuple):
    """Per list, item indices best first, padded with 0."""

    items: Array
    scores: Array
    reasons: Array
    """Positions in `REASONS`."""

    @classmethod
    def empty(cls, lists: int, width: int) -> "Proposal":
        return cls(*(np.zeros((lists, width), kind) for kind in (np.int32, np.float32, np.uint8)))

    def reordered(self, columns: Array) -> "Proposal":
        cells = columns + np.arange(0, columns.size, columns.shape[1])[:, None]
        return Proposal(*(array.take(cells) for array in self))


def codes_of(reasons: Iterable[str]) -> Array:
    return np.array([_CODES[reason] for reason in reasons], np.uint8)
