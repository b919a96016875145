"""Convolutional matrix factorization, and its autoencoder hybrid."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional as F

from models.arrays import Array
from models.config.family import ConvMFConfig
from models.family.dataset import Dataset
from models.family.neural import Layers, Table, train
from models.family.pmf import PMF
from models.family.tastes import averaging, unit_rows
from models.family.words import documents, text_of, word_keys
from models.sequence.inputs import spans

_WINDOWS = (3, 4, 5)
_RECONSTRUCTION = 0.1
_CHUNK = 512
_LEAST_TEXTS = 400
"""Read in a sweep. One pass over a smaller catalogue would teach the network too little."""


class ConvMF(PMF[ConvMFConfig]):
    """PMF whose item vectors are pulled towards what a network reads in their text: q = (Σppᵀ + λI)⁻¹(Σrp + λc).

    After each sweep the network is regressed onto q. An item that nobody has rated takes q = c.

    Kim et al. 2016, Convolutional Matrix Factorization for Document Context-Aware Recommendation.
    """

    reads_catalogue = True
    parts = ("words", "decoder", "layers")

    def __init__(self, config: ConvMFConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        width, self._cnn = config.width, config.network == "cnn"
        self.words, self.decoder = Table(width, spread=0.3), Table(0 if self._cnn else 2 * width)
        filters = {f"window{size}": nn.Conv1d(width, width, size) for size in _WINDOWS if self._cnn}
        hidden, out = nn.Linear(max(1, len(filters)) * width, 2 * width), nn.Linear(2 * width, config.factors)
        self.layers = Layers(self.rng, hidden=hidden, out=out, **filters)
        nn.init.zeros_(out.weight)

    def _fit(self, data: Dataset, new_from: int) -> None:
        texts = documents(word_keys(text_of(fields))[: self.config.words] for fields in data.listed[1])
        keys, counts = np.unique(texts.keys, return_counts=True)
        for table in (self.words, self.decoder):
            table.take_on(keys[np.argsort(-counts, kind="stable")[: self.config.vocabulary]], self.rng)
        self._texts = texts.counts(self.words.vocabulary)
        super()._fit(data, new_from)
        unrated = np.setdiff1d(np.arange(1, len(self.vocabulary)), self._rated)
        self.vectors[unrated] = self._read(unrated)

    def _fit_items(self, by_item: csr_array, users: Array) -> None:
        self._rated = rated = np.flatnonzero(np.diff(by_item.indptr))
        self.vectors[rated] = solved = self.solve_items(by_item[rated], users, self._read(rated))
        config = self.config.model_copy(update={"epochs": max(self.config.epochs, min(8, _LEAST_TEXTS // len(rated)))})
        train(lambda at: self._loss(rated[at], solved[at]), self, np.ones(len(rated), bool), config, self.rng)

    def _loss(self, items: Array, solved: Array) -> Tensor:
        texts = self._texts[items]
        hidden = self._hidden(texts)
        kept = torch.from_numpy(self.rng.random(hidden.shape) >= self.config.dropout) / (1 - self.config.dropout)
        loss = F.mse_loss(self.layers["out"](hidden * kept), torch.from_numpy(solved), reduction="sum")
        if self._cnn:
            return loss
        logits = hidden @ self.decoder(np.arange(texts.shape[1])).T
        bags = torch.from_numpy(averaging(texts).toarray())
        return loss + _RECONSTRUCTION * F.cross_entropy(logits, bags, reduction="sum")

    @torch.no_grad()
    def _read(self, items: Array) -> Array:
        read = np.empty((len(items), self.config.factors), np.float32)
        by_length = np.argsort(np.diff(self._texts.indptr)[items], kind="stable")
        for at in range(0, len(items), _CHUNK):
            chunk = by_length[at : at + _CHUNK]
            read[chunk] = self.layers["out"](self._hidden(self._texts[items[chunk]])).numpy()
        return read

    def _hidden(self, texts: csr_array) -> Tensor:
        if self._cnn:
            # Every text is followed by a window of pure padding, so that the longest of a batch changes no maximum.
            tokens = spans(np.append(texts.indices, 0), texts.indptr[:-1], np.diff(texts.indptr))[0]
            embedded = self.words(np.pad(tokens, ((0, 0), (0, max(_WINDOWS))))).transpose(1, 2)
            read = torch.cat([self.layers[f"window{size}"](embedded).max(2).values for size in _WINDOWS], 1).relu()
        else:
            read = self.words.sums(unit_rows(texts)).tanh()
        hidden: Tensor = self.layers["hidden"](read).tanh()
        return hidden
