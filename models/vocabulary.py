"""Ids become 64-bit keys, and keys become dense indices."""

import numpy as np
from xxhash import xxh3_64_intdigest

from models.arrays import Array, grown, kernel


def key_of(text: str) -> int:
    """The same in every process and every release: stored state depends on it."""
    return xxh3_64_intdigest(text.encode())


def token_of(text: str, buckets: int) -> int:
    """A hashed category from 1 to `buckets - 1`; 0 stands for a missing value."""
    return 1 + key_of(text) % (buckets - 1)


class Vocabulary:
    """Numbers keys from 1 in order of first appearance; 0 is every unknown key.

    >>> vocabulary = Vocabulary()
    >>> vocabulary.add(np.array([70, 9, 70], np.uint64)).tolist()
    [1, 2, 1]
    >>> vocabulary.find(np.array([9, 5], np.uint64)).tolist()
    [2, 0]
    """

    def __init__(self, keys: Array | None = None) -> None:
        """`keys` is what another vocabulary's `keys` gave."""
        self._keys = np.zeros(1, np.uint64)
        self._slots = np.zeros(4, np.int32)
        self._size = 1
        if keys is not None:
            self.add(keys[1:])

    def __len__(self) -> int:
        """The number of indices, 0 included."""
        return self._size

    @property
    def keys(self) -> Array:
        return self._keys[: self._size]

    def find(self, keys: Array) -> Array:
        return self._resolve(keys, insert=False)

    def add(self, keys: Array) -> Array:
        most = self._size + keys.size
        self._keys = grown(self._keys, most)
        if 2 * most > len(self._slots):
            known, self._size = self.keys[1:], 1
            self._slots = np.zeros(1 << (2 * most).bit_length(), np.int32)
            self._resolve(known, insert=True)
        return self._resolve(keys, insert=True)

    def _resolve(self, keys: Array, insert: bool) -> Array:
        indices = np.empty(keys.size, np.int32)
        self._size = _probe(self._slots, self._keys, self._size, keys.flatten(), indices, insert)
        return indices.reshape(keys.shape)


@kernel
def _probe(slots: Array, known: Array, size: int, keys: Array, indices: Array, insert: bool) -> int:
    mask = len(slots) - 1
    for i in range(len(keys)):
        slot = np.int64(keys[i]) & mask
        while slots[slot] and known[slots[slot]] != keys[i]:
            slot = (slot + 1) & mask
        if insert and not slots[slot]:
            slots[slot] = size
            known[size] = keys[i]
            size += 1
        indices[i] = slots[slot]
    return size
