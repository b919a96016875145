"""Matrix factorization, one gradient step per event."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from models.arrays import Array, Index, kernel
from models.observations import Lessons
from models.online import Context, OnlineModel
from models.queries import Queries
from models.selection import Shortlist, best_of
from models.vocabulary import key_of


class Factors(NamedTuple):
    """A row holds a bias, then the factors. A user's row is shared by hash: `owners` says whose it is now."""

    owners: Array
    users: Array
    items: Array
    mean: Array
    """The running mean of the targets, and their number."""


class OnlineMF(OnlineModel):
    """r̂ = mean + b_user + b_item + p_user · q_item, by the same updates as `river.reco.BiasedMF`.

    On the batch path an event's weight is its target, and one random item is given the target 0.
    Users share a fixed number of rows, and a newcomer takes over a row from its last owner.
    Koren, Bell and Volinsky 2009, Matrix Factorization Techniques for Recommender Systems.

    >>> model = OnlineMF()
    >>> for _ in range(20):
    ...     model.learn_one("ann", "mug", 3)
    ...     model.learn_one("ann", "hat", 0)
    >>> model.rank("ann", {"mug", "hat"})
    ['mug', 'hat']
    """

    features = ("score",)
    item_arrays = ("items",)
    other_arrays = ("owners", "users", "mean")

    def __init__(self, n_factors: int = 15, lr: float = 0.05, l2: float = 0.01, user_rows: int = 1 << 18) -> None:
        super().__init__()
        self.n_factors, self.lr, self.l2, self.user_rows = n_factors, lr, l2, user_rows
        self.owners, self.mean = np.zeros(user_rows, np.uint64), np.zeros(2)
        self.users, self.items = (np.zeros((rows, 1 + n_factors), np.float32) for rows in (user_rows, 1))

    def learn_many(self, lessons: Lessons) -> None:
        rows = lessons.rows[fresh := lessons.rows["weight"] > lessons.rows["had_today"]]
        noise = rows["user"] ^ (rows["item"] >> np.uint64(7)) ^ rows["time"].view(np.uint64)
        negatives = (1 + noise % np.uint64(max(1, lessons.known - 1))).astype(np.int32)
        items = np.column_stack((lessons.items[fresh], negatives)).ravel()
        targets = np.column_stack((rows["weight"], np.zeros(len(rows)))).ravel()
        self.learn_targets(np.repeat(rows["user"], 2), items, targets)

    def learn_targets(self, users: Array, items: Array, targets: Array) -> None:
        _descend(Factors(self.owners, self.users, self.items, self.mean), users, items, targets, self.lr, self.l2)

    def learn_one(self, user: Hashable, item: Hashable, y: Any = 1, x: Context = None) -> None:
        """`y` is the target itself, as in River."""
        lessons = self._lesson(user, item, 1, None)
        self.learn_targets(lessons.rows["user"].copy(), lessons.items, np.array([y], np.float64))

    def predict_one(self, user: Hashable, item: Hashable, x: Context = None) -> float:
        weights, base = self._user_terms(np.array([key_of(repr(user))], np.uint64))
        return float(base[0, 0] + weights[0] @ self.items[self._index(item)])

    def retrieve(self, queries: Queries, depth: int) -> Shortlist:
        weights, base = self._user_terms(queries.histories.user)
        return best_of(base + weights @ self.items[: queries.known].T, depth)

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        weights, _ = self._user_terms(queries.histories.user)
        np.einsum("qcf,qf->qc", self.items.take(candidates, axis=0), weights, out=out[0])

    def forget(self, users: Array) -> None:
        rows = users % np.uint64(len(self.owners))
        rows = rows[self.owners[rows] == users]
        self.owners[rows], self.users[rows] = 0, 0

    def _user_terms(self, users: Array) -> tuple[Array, Array]:
        """What multiplies an item's row, and what is added to the product."""
        rows = users % np.uint64(len(self.owners))
        weights = self.users[rows] * (self.owners[rows] == users)[:, None]
        base = weights[:, :1] + self.mean[0]
        weights[:, 0] = 1
        return weights, base


@kernel
def initialize(row: Array, seed: Index) -> None:
    """Small factors that depend on `seed` alone, so that every replica draws the same."""
    row[0] = 0
    for factor in range(1, len(row)):
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        seed ^= seed >> 13
        row[factor] = 0.3 * (seed / 0x7FFFFFFF - 0.5)


@kernel
def _descend(factors: Factors, users: Array, items: Array, targets: Array, lr: float, l2: float) -> None:
    for i in range(len(users)):
        row = np.int64(users[i] % np.uint64(len(factors.owners)))
        user, item = factors.users[row], factors.items[items[i]]
        if factors.owners[row] != users[i]:
            factors.owners[row] = users[i]
            initialize(user, np.int64(users[i] >> np.uint64(33)))
        if item[1] == 0:
            initialize(item, np.int64(items[i]))
        factors.mean[1] += 1
        factors.mean[0] += (targets[i] - factors.mean[0]) / factors.mean[1]
        error = factors.mean[0] + user[0] + item[0] - targets[i]
        for factor in range(1, len(user)):
            error += user[factor] * item[factor]
        gradient = min(max(2 * error, -5.0), 5.0)
        user[0] -= lr * (gradient + l2 * user[0])
        item[0] -= lr * (gradient + l2 * item[0])
        for factor in range(1, len(user)):
            p, q = user[factor], item[factor]
            user[factor] -= lr * (gradient * q + l2 * p)
            item[factor] -= lr * (gradient * p + l2 * q)
