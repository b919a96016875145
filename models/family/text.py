"""Items that are described alike, including those that nobody has chosen yet."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array
from models.config.family import TextConfig
from models.family.base import CosineModel, unit
from models.family.dataset import Dataset, Fields
from models.family.skipgram import SkipGram, partners
from models.family.tastes import owners
from models.family.words import documents, text_of, word_keys
from models.vocabulary import key_of

_WINDOW = 5


class Text(CosineModel[TextConfig]):
    """An item's vector is the IDF-weighted mean of word2vec vectors, a doc2vec vector (PV-DBOW), the output of a
    pretrained sentence encoder, or the catalogue's own `vector`. Only new and changed texts cost anything."""

    reads_catalogue = True
    item_arrays = ("vectors", "fingerprints")
    parts = ("skipgram",)

    def __init__(self, config: TextConfig, seed: int = 0) -> None:
        super().__init__(config, seed)
        self.skipgram, self.fingerprints = SkipGram(config), np.full(1, key_of(""), np.uint64)

    def _fit(self, data: Dataset, new_from: int) -> None:
        if self.config.encoder == "vector":
            self.vectors = unit(_own_vectors(data.listed[1]))
            return
        texts = [text_of(fields) for fields in data.listed[1]]
        fingerprints = np.fromiter(map(key_of, texts), np.uint64, len(texts))
        if (changed := fingerprints != self.fingerprints).any():
            encode = self._sentences if self.config.encoder == "sentence" else self._words
            self.vectors, self.fingerprints = unit(encode(texts, changed)), fingerprints

    def _sentences(self, texts: list[str], changed: Array) -> Array:
        chosen = [texts[item] for item in np.flatnonzero(changed)]
        encoded = _sentence_encoder(self.config.sentence_model).encode(chosen, show_progress_bar=False)
        vectors = self.vectors if self.vectors.shape[1] else np.zeros((len(texts), encoded.shape[1]), np.float32)
        vectors[changed] = encoded * np.array([[bool(text)] for text in chosen])
        return vectors

    def _words(self, texts: list[str], changed: Array) -> Array:
        skipgram, found, by_word = self.skipgram, documents(map(word_keys, texts)), self.config.encoder == "word2vec"
        skipgram.contexts.take_on(found.keys, self.rng)
        skipgram.targets.take_on(found.keys if by_word else self.vocabulary.keys[1:], self.rng)
        counts = found.counts(skipgram.contexts.vocabulary)
        tokens, items = counts.indices, owners(counts)

        def pairs(at: Array) -> tuple[Array, Array]:
            if not by_word:
                return items[at], tokens[at, None]
            begin, end = counts.indptr[items[at]], counts.indptr[items[at] + 1]
            window = np.maximum(begin, at - _WINDOW), np.minimum(end, at + _WINDOW + 1)
            return tokens[at], partners(tokens, at, *window, self.rng)

        skipgram.fit(pairs, np.bincount(tokens), changed[items], self.rng)
        described = np.diff(counts.indptr) > 0
        vectors = _by_idf(counts) @ skipgram.targets.weights if by_word else skipgram.targets.weights
        # Skip-gram vectors share one strong direction, which would make all items alike.
        vectors = unit(vectors) * described[:, None]
        centred: Array = (vectors - vectors.sum(0) / max(1, described.sum())) * described[:, None]
        return centred


def _by_idf(counts: csr_array) -> csr_array:
    counts = counts.copy()
    counts.sum_duplicates()
    counts.data *= np.log(counts.shape[0] / np.bincount(counts.indices)[counts.indices])
    return counts


def _own_vectors(items: Sequence[Fields]) -> Array:
    """Only vectors of the commonest length can be compared; any other item is left out."""
    given = {item: fields["vector"] for item, fields in enumerate(items) if _is_vector(fields.get("vector"))}
    width = Counter(map(len, given.values())).most_common(1)[0][0] if given else 0
    vectors = np.zeros((len(items), width), np.float32)
    for item, vector in given.items():
        if len(vector) == width:
            vectors[item] = vector
    return vectors


def _is_vector(value: Any) -> bool:
    return bool(value) and isinstance(value, list) and all(isinstance(x, int | float) and abs(x) < 1e15 for x in value)


@cache
def _sentence_encoder(name: str) -> Any:
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu")
