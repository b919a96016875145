"""What `next_order` is measured against. Both take packed order lines, give item keys, and allow repeats."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from models.arrays import Array
from models.baskets.orders import ORDER_LINE
from models.baskets.window import Window
from models.selection import best_of
from models.vocabulary import Vocabulary

_BLOCK = 32


def most_bought(history: bytes, size: int) -> list[int]:
    """Ties go to the more recent."""
    return [key for key, _ in Counter(np.frombuffer(history, ORDER_LINE)["item"][::-1].tolist()).most_common(size)]


class BuyerCosine:
    """Item CF: the cosine between two items' sets of buyers, summed over the lines of a user's orders.

    Sarwar et al. 2001, Item-Based Collaborative Filtering Recommendation Algorithms.
    """

    def __init__(self, window: Window, keys: Array) -> None:
        self._vocabulary, lines = Vocabulary(keys), window.lines[window.lines["item"] > 0]
        users, user = np.unique(window.baskets["user"], return_inverse=True)
        cells = np.ones(len(lines), np.bool_), (lines["item"], user[lines["basket"]])
        bought = sparse.csr_array(cells, (len(keys), len(users))).astype(np.float32)
        self._unit = sparse.diags_array(1 / np.sqrt(np.maximum(bought.sum(1), 1))) @ bought

    def best(self, histories: Sequence[bytes], size: int) -> list[list[int]]:
        lists, keys = [], self._vocabulary.keys
        for at in range(0, len(histories), _BLOCK):
            owned = (self._vocabulary.find(np.frombuffer(h, ORDER_LINE)["item"]) for h in histories[at : at + _BLOCK])
            tastes = np.column_stack([self._unit[items].sum(0) for items in owned])
            lists += [keys[row[row > 0]].tolist() for row in best_of((self._unit @ tastes).T, size).items]
        return lists
