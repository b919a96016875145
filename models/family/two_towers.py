"""What DSSM and its multi-view form share: a user tower and item towers over letter trigrams, matched by cosine."""

from abc import abstractmethod
from itertools import pairwise
from typing import ClassVar, TypeVar

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional as F

from models.arrays import Array
from models.config.family import MultiViewConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset, Fields
from models.family.neural import Layers, Table, train
from models.family.tastes import Tastes, averaging, unit_rows
from models.family.words import Documents, documents, profiled, searched, text_of, trigram_keys
from models.sequence.losses import MASKED

C = TypeVar("C", bound=MultiViewConfig)

_CHARACTERS = 200
_OWN_ID = 3
"""An item's id counts as this many trigrams. It tells apart items with one title, or with none."""
_SALT = 0x9E3779B97F4A7C15


class TwoTowers(VectorModel[C]):
    """A user is the trigrams of their searches and of their latest items, and their profile; never their id."""

    reads_catalogue = by_cosine = True
    views: ClassVar[int]
    """The number of item towers."""
    parts = ("user_inputs", "item_inputs", "profiles", "layers")
    matrices = ("contents",)

    def __init__(self, config: C, seed: int = 0) -> None:
        super().__init__(config, seed)
        first = config.layers[0]
        self.user_inputs, self.item_inputs, self.profiles = Table(first), Table(first), Table(first)
        towers = {f"item{view}": _tower(config.layers) for view in range(self.views)}
        self.layers = Layers(self.rng, user=_tower(config.layers), **towers)

    @abstractmethod
    def _views_of(self, items: list[Fields]) -> Array:
        """Each item's tower, or -1 to leave it out."""

    def _fit(self, data: Dataset, new_from: int) -> None:
        views, keys = self._views_of(data.listed[1]), self.vocabulary.keys.tolist()
        views[0], chosen = -1, len(data.consumed)
        texts = (trigram_keys(text_of(fields)[:_CHARACTERS]) for fields in data.listed[1])
        found = documents(text + [keys[item]] * _OWN_ID * (0 < item < chosen) for item, text in enumerate(texts))
        queries = searched([[text] for searches in data.searches.values() for _, text in searches], trigram_keys)
        self.user_inputs.take_on(np.concatenate((found.keys[: found.bounds[chosen]], queries.keys)), self.rng)
        self.profiles.take_on(np.unique(profiled(data.profile).keys), self.rng)
        self.contents = _bags(found, self.user_inputs)
        # Every tower has rows of its own for the trigrams of its items.
        salts = np.repeat(views.astype(np.uint64) * np.uint64(_SALT), np.diff(found.bounds))
        found = found._replace(keys=found.keys ^ salts)
        self.item_inputs.take_on(found.keys[: found.bounds[chosen]], self.rng)
        contents = _bags(found, self.item_inputs)

        lines = np.flatnonzero(views[data.items] >= 0)
        members = [np.flatnonzero(views[:chosen] == view) for view in range(self.views)]

        def loss(examples: Array) -> Tensor:
            targets = data.items[lines[examples]]
            users = self._users(data.before(lines[examples], data.items, len(self.vocabulary), self.config))
            losses = []
            for view in np.unique(views[targets]):
                own = np.flatnonzero(views[targets] == view)
                noise = self.rng.choice(members[view], min(self.config.negatives, len(members[view])), replace=False)
                items, at = np.unique(np.concatenate((targets[own], noise)), return_inverse=True)
                vectors = self._items(contents[items], view).index_select(0, torch.from_numpy(at))
                mine, (chosen_ones, others) = users[own], vectors.tensor_split([len(own)])
                negative = (mine @ others.T).masked_fill(torch.from_numpy(targets[own, None] == noise), MASKED)
                losses.append(matching_loss((mine * chosen_ones).sum(1), negative, self.config.gamma))
            return torch.stack(losses).sum()

        train(loss, self, data.arrival[lines] >= new_from, self.config, self.rng)
        self.vectors = np.zeros((len(views), self.config.layers[-1]), np.float32)
        with torch.no_grad():
            for view in np.unique(views[views >= 0]):
                items = np.flatnonzero((views == view) & (np.diff(contents.indptr) > 0))
                self.vectors[items] = self._items(contents[items], view).numpy()

    def can_serve(self, tastes: Tastes) -> Array:
        described = np.diff(tastes.matrix.indptr) > 0
        served: Array = described | np.fromiter(map(bool, tastes.searches), bool, len(described))
        return served

    @torch.no_grad()
    def encode(self, tastes: Tastes) -> Array:
        return self._users(tastes).numpy()

    def _users(self, tastes: Tastes) -> Tensor:
        bags = averaging(tastes.matrix) @ self.contents
        if any(tastes.searches):
            bags = bags + _bags(searched(tastes.searches, trigram_keys), self.user_inputs)
        inputs = self.user_inputs.sums(unit_rows(bags))
        if tastes.profile.any():
            inputs = inputs + self.profiles.sums(averaging(profiled(tastes.profile).counts(self.profiles.vocabulary)))
        return F.normalize(self.layers.run("user", inputs, self.dtype))

    def _items(self, contents: csr_array, view: int) -> Tensor:
        return F.normalize(self.layers.run(f"item{view}", self.item_inputs.sums(contents)))


def matching_loss(positive: Tensor, negative: Tensor, gamma: float) -> Tensor:
    """−ln of the chosen item's share of softmax(γ · cosine)."""
    return -(gamma * torch.column_stack((positive, negative))).log_softmax(1)[:, 0].sum()


def _tower(widths: tuple[int, ...]) -> nn.Sequential:
    """All but the first layer's weights, which are a table."""
    return nn.Sequential(nn.Tanh(), *(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.Tanh())))


def _bags(found: Documents, table: Table) -> csr_array:
    counts = found.counts(table.vocabulary)
    counts.sum_duplicates()
    return unit_rows(counts)
