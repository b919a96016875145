"""Neural collaborative filtering: GMF, MLP, and NeuMF, which joins the two.

He et al. 2017, Neural Collaborative Filtering.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.arrays import Array, kernel
from models.config.family import NCFConfig
from models.family.base import FamilyModel
from models.family.dataset import Dataset
from models.family.neural import Layers, Table, train
from models.family.ridge import gram
from models.family.tastes import Rows, Tastes, averaging, owners, refilled, row_sums, rows_of
from models.selection import Shortlist, best_of
from models.weights import tower

_FINE_TUNING_PACE = 0.1
_PAIRS = 1 << 14


class NCF(FamilyModel[NCFConfig]):
    """σ(h·[p ⊙ q; tower([p′; q′])]), by log loss against unobserved items. Each branch has its own columns of a table.

    Items that a user chose since the last fit move their embedding towards those of the items' users, so a new user
    has one too.
    """

    has_gmf: ClassVar[bool] = True
    has_mlp: ClassVar[bool] = True
    parts = ("users", "items", "layers")
    other_arrays = ("audiences", "learned_until", "popular")

    def __init__(self, config: NCFConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        self._split, half = config.factors * self.has_gmf, -(-config.layers[0] // 2) * self.has_mlp
        self.users, self.items = (Table(self._split + half, penalty=config.penalty) for _ in range(2))
        branches: dict[str, nn.Module] = {}
        if self.has_gmf:
            branches["gmf"] = nn.Linear(config.factors, 1)
        if self.has_mlp:
            branches["mlp"] = tower(2 * half, *config.layers[1:], 1)
        self.layers = Layers(self.rng, **branches)
        if self.has_gmf:
            nn.init.ones_(self.layers.get_parameter("gmf.weight"))

    def _fit(self, data: Dataset, new_from: int) -> None:
        first = len(self.items.keys) == 1
        self.users.take_on(data.users.keys[1:], self.rng)
        self.items.take_on(self.vocabulary.keys[1:], self.rng)
        matrix = data.matrix(len(self.vocabulary), rated=False)[0]
        chosen = rows_of(matrix.sorted_indices())
        # An example is the latest line of each user and item.
        lines = len(data.items) - 1 - np.unique((data.user * np.int64(matrix.shape[1]) + data.items)[::-1], True)[1]
        fresh = data.arrival[lines] >= new_from

        def loss(examples: Array, apart: bool = False) -> Tensor:
            users = data.user[lines[examples]]
            draws = self.rng.random((len(users), self.config.negatives))
            items = np.column_stack((data.items[lines[examples]], unobserved(chosen, users, matrix.shape[1], draws)))
            branches = self.branches(self.users(users), self.items(items))
            signs, real = torch.tensor([-1] + [1] * self.config.negatives), torch.from_numpy(items > 0)
            return (F.softplus(signs * (branches if apart else branches.sum(0))) * real).sum()

        if pretrain := first and self.config.pretrain and self.has_gmf and self.has_mlp:
            train(lambda examples: loss(examples, apart=True), self, fresh, self.config, self.rng)
            self.join()
        train(loss, self, fresh, self.config, self.rng, _FINE_TUNING_PACE if pretrain else 1)

        self.learned_until = np.append(0, data.times[data.bounds[2:] - 1])
        self.popular = np.append(0, 1 + np.argsort(-np.bincount(matrix.indices)[1:], kind="stable")[: self.config.pool])
        audiences = averaging(matrix.T.tocsr()) @ self.users.weights
        # Averaging shrinks the embeddings, and a regression onto the real ones restores their scale.
        guesses = averaging(matrix) @ audiences
        ridge = 1e-3 * np.trace(products := gram(guesses)) / len(products) + 1e-9
        restore = np.linalg.solve(products + ridge * np.eye(len(products)), guesses.T @ self.users.weights)
        self.audiences = (audiences @ restore).astype(np.float32)

    def join(self) -> None:
        """Makes the sum of two branches that were trained apart their mean."""
        for head in (self.layers["gmf"], list(self.layers["mlp"].children())[-1]):
            for parameter in head.parameters():
                parameter.data *= 0.5

    def branches(self, users: Tensor, items: Tensor) -> Tensor:
        """[branch, user, item]: logits that add up to the model's. `items` is [user, item, width]."""
        (p, deep_p), (q, deep_q) = (x.tensor_split([self._split], -1) for x in (users[:, None], items))
        logits = [self.layers.run("gmf", p * q, self.dtype)] if self.has_gmf else []
        if self.has_mlp:
            logits.append(self.layers.run("mlp", torch.cat((deep_p.expand_as(deep_q), deep_q), 2), self.dtype))
        return torch.stack(logits)[..., 0]

    def encode(self, tastes: Tastes) -> Array:
        rows, shares = self.users.vocabulary.find(tastes.users), averaging(tastes.matrix)
        unseen = (rows == 0)[owners(shares)] | (tastes.times > self.learned_until[rows][owners(shares)])
        shares = refilled(shares, shares.data * unseen)
        encoded: Array = shares @ self.audiences + (1 - row_sums(shares))[:, None] * self.users.weights[rows]
        return encoded

    @torch.no_grad()
    def score(self, encoded: Array, items: Array) -> Array:
        scores, step = np.empty(items.shape, np.float32), max(1, _PAIRS // items.shape[1])
        for at in range(0, len(items), step):
            users, vectors = torch.from_numpy(encoded[at : at + step]), self.items(items[at : at + step])
            scores[at : at + step] = self.branches(users, vectors).sum(0).numpy()
        return scores

    def score_all(self, encoded: Array) -> Array:
        if self.has_mlp:
            return self.score(encoded, np.tile(np.arange(len(self.vocabulary)), (len(encoded), 1)))
        weights, bias = (parameter.detach().numpy() for parameter in self.layers["gmf"].parameters())
        scores: Array = (encoded * weights).astype(self.dtype) @ self.items.weights.T + bias
        return scores.astype(np.float32)

    def best(self, encoded: Array, depth: int) -> Shortlist:
        if not self.has_mlp:
            return super().best(encoded, depth)
        found = best_of(self.score(encoded, np.tile(self.popular, (len(encoded), 1))), depth)
        return Shortlist(self.popular[found.items].astype(np.int32), found.scores)

    def forget(self, users: Array) -> bool:
        if not self.users.vocabulary.find(users).any():
            return False
        kept = ~np.isin(self.users.keys, users)
        self.learned_until = self.learned_until[kept]
        self.users.take_on(self.users.keys[kept][1:], self.rng)
        return True


class GMF(NCF):
    has_mlp = False


class MLP(NCF):
    has_gmf = False


class NeuMF(NCF):
    pass


@kernel
def unobserved(chosen: Rows, users: Array, known: int, draws: Array) -> Array:
    """Turns uniform `draws` into items that are not in a user's sorted row; 0 for a user who chose every item."""
    items = np.zeros(draws.shape, np.int32)
    for row in range(len(users)):
        first, end = chosen.bounds[users[row]], chosen.bounds[users[row] + 1]
        free = known - 1 - (end - first)
        for column in range(draws.shape[1] if free else 0):
            rank, low, high = 1 + int(draws[row, column] * free), first, end
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if chosen.columns[middle] - (middle - first) <= rank else (low, middle)
            items[row, column] = rank + low - first
    return items
