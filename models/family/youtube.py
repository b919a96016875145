"""YouTube's candidate generation network."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from models.arrays import Array
from models.config.family import YouTubeConfig
from models.family.base import VectorModel
from models.family.dataset import Dataset
from models.family.neural import Layers, Table, train
from models.family.tastes import Tastes, averaging
from models.family.words import profiled, searched, word_keys
from models.sequence.losses import MASKED, NegativeSampler, log_uniform
from models.weights import tower

_TEMPERATURE = 12
_HOUR_MS = 3_600_000


class YouTube(VectorModel[YouTubeConfig]):
    """A ReLU tower over the mean of a user's items, of their search words and of their profile, and the example's age.

    It learns the next item by sampled softmax, and serves at age zero. The `tied` form scores by cosine against the
    input embeddings, whose mean it adds to the tower's output.

    Covington et al. 2016, Deep Neural Networks for YouTube Recommendations.
    """

    parts = ("watched", "outputs", "words", "profiles", "layers")

    def __init__(self, config: YouTubeConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        width, self.by_cosine = config.width, config.form == "tied"
        self.watched, self.words, self.profiles = Table(width), Table(width), Table(width)
        self.outputs = Table(0 if self.by_cosine else width)
        self.layers = Layers(self.rng, tower=tower(3 * width + 1, *config.layers, width))

    def _fit(self, data: Dataset, new_from: int) -> None:
        known, config = len(self.vocabulary), self.config
        for table in (self.watched, self.outputs):
            table.take_on(self.vocabulary.keys[1:], self.rng)
        queries = searched([[text] for searches in data.searches.values() for _, text in searches], word_keys)
        self.words.take_on(queries.keys, self.rng)
        self.profiles.take_on(np.unique(profiled(data.profile).keys), self.rng)
        lines = np.arange(len(data.items))
        repeated = (data.items == data.items[data.event_start - 1]) & (data.event_start > data.bounds[data.user])
        lines = lines[(data.bounds[data.user + 1] - lines <= config.examples_per_user) & ~repeated]
        ages = np.log1p((data.times.max() - data.times) / _HOUR_MS).astype(np.float32) / 4 * config.example_age
        sampler = NegativeSampler(log_uniform(np.bincount(data.items, minlength=known)[1:]), config.negatives)
        correction = torch.from_numpy(sampler.log_expected)

        def loss(examples: Array) -> Tensor:
            at, noise = lines[examples], sampler.draw(self.rng)
            targets, users = data.items[at], self._users(data.before(at, data.items, known, config), ages[at])
            own = (users * self._items(targets)).sum(1) - correction[targets]
            others = torch.addmm(-correction[noise], users, self._items(noise).T)
            others = others.masked_fill_(torch.from_numpy(targets[:, None] == noise), MASKED)
            return -torch.column_stack((own, others)).log_softmax(1)[:, 0].sum()

        train(loss, self, data.arrival[lines] >= new_from, config, self.rng)
        with torch.no_grad():
            self.vectors = self._items(np.arange(known)).numpy()

    def can_serve(self, tastes: Tastes) -> Array:
        served: Array = super().can_serve(tastes) | np.fromiter(map(bool, tastes.searches), bool, len(tastes.users))
        return served

    @torch.no_grad()
    def encode(self, tastes: Tastes) -> Array:
        return self._users(tastes, np.zeros(len(tastes.users), np.float32)).numpy()

    def _users(self, tastes: Tastes, ages: Array) -> Tensor:
        watched = F.normalize(self.watched.sums(averaging(tastes.matrix)), eps=1e-3)
        words = profile = torch.zeros_like(watched)
        if any(tastes.searches):
            words = self.words.sums(averaging(searched(tastes.searches, word_keys).counts(self.words.vocabulary)))
        if tastes.profile.any():
            profile = self.profiles.sums(averaging(profiled(tastes.profile).counts(self.profiles.vocabulary)))
        inputs = torch.column_stack((watched, words, profile, torch.from_numpy(ages)))
        outputs = self.layers.run("tower", inputs, self.dtype)
        return _TEMPERATURE * F.normalize(outputs + watched, eps=1e-3) if self.by_cosine else outputs

    def _items(self, items: Array) -> Tensor:
        return F.normalize(self.watched(items)) if self.by_cosine else self.outputs(items)
