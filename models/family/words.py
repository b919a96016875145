"""Text in any script, as keys of words and of letter trigrams."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from models.arrays import Array
from models.family.dataset import Fields
from models.vocabulary import Vocabulary, key_of

_MOST_CHARACTERS = 2000
_LONGEST_WORD = 40
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+)")
"""Thai, Lao, Burmese, Khmer, Japanese and Chinese, and Korean, which joins compounds and particles to a word."""


class _Letters(dict[int, str]):
    """A translation table that keeps letters, digits and the combining marks that `\\w` would cut a word at."""

    def __missing__(self, code: int) -> str:
        self[code] = kept = chr(code) if unicodedata.category(chr(code))[0] in "LMN" else " "
        return kept


_LETTERS = _Letters()


class Documents(NamedTuple):
    keys: Array
    bounds: Array
    """Document i owns `keys[bounds[i]:bounds[i + 1]]`."""

    def counts(self, vocabulary: Vocabulary) -> csr_array:
        """[documents, vocabulary], in the documents' own order: a key that repeats has several entries."""
        columns = vocabulary.find(self.keys)
        bounds = np.concatenate(([0], np.cumsum(columns > 0)))[self.bounds].astype(np.int32)
        shape = (len(bounds) - 1, len(vocabulary))
        return csr_array((np.ones(bounds[-1], np.float32), columns[columns > 0], bounds), shape)


def documents(keys: Iterable[Sequence[int]]) -> Documents:
    lists = list(keys)
    return Documents(np.fromiter(chain.from_iterable(lists), np.uint64), np.cumsum([0, *map(len, lists)]))


def text_of(fields: Fields) -> str:
    values = (fields.get(name) for name in ("title", "category", "brand", "description"))
    parts = chain.from_iterable(value if isinstance(value, list) else [value] for value in values)
    return " ".join(str(part) for part in parts if part is not None)[:_MOST_CHARACTERS]


def words(text: str) -> list[str]:
    """Where a script has no spaces to go by, pairs of characters stand for words.

    >>> words("Ｒed 운동화를, हिन्दी!")
    ['red', '운동', '동화', '화를', 'हिन्दी']
    """
    found: list[str] = []
    for at, run in enumerate(_UNSPACED.split(unicodedata.normalize("NFKC", text).casefold().translate(_LETTERS))):
        found += [run[i : i + 2] for i in range(max(1, len(run) - 1))] if at % 2 else run.split()
    return found


def word_keys(text: str) -> list[int]:
    return [key_of(word) for word in words(text)]


def trigram_keys(text: str) -> list[int]:
    """With a mark at both ends of each word."""
    return [key for word in words(text) for key in _trigrams(word[:_LONGEST_WORD])]


def searched(searches: Sequence[Sequence[str]], keys: Callable[[str], list[int]]) -> Documents:
    """One document for each user."""
    return documents(keys(" ".join(texts)[-_MOST_CHARACTERS:]) if texts else () for texts in searches)


def profiled(profiles: Array) -> Documents:
    """One document for each row of profile tokens."""
    return Documents(profiles[profiles > 0].astype(np.uint64), np.append(0, np.count_nonzero(profiles, 1).cumsum()))


@lru_cache(1 << 16)
def _trigrams(word: str) -> tuple[int, ...]:
    return tuple(key_of(f"#{word}#"[at : at + 3]) for at in range(len(word)))
