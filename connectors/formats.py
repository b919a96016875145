"""The envelope of everything stored: a version byte, then MessagePack. Nothing is ever pickled."""

from collections.abc import Mapping
from typing import Generic, TypeVar

import cramjam
import msgspec
import numpy as np

from connectors.errors import StreamrecError
from models.arrays import Array

T = TypeVar("T")


class NewerFormat(StreamrecError):
    pass


class Format(Generic[T]):
    def __init__(self, name: str, version: int, content: type[T], compressed: bool = False) -> None:
        self.name, self.version, self.compressed = name, version, compressed
        self._prefix = bytes([version])
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode = msgspec.msgpack.Decoder(content).decode

    def encode(self, content: T) -> bytes:
        body = self._encode(content)
        return self._prefix + (bytes(cramjam.zstd.compress(body, level=1)) if self.compressed else body)

    def decode(self, data: bytes) -> T:
        if data[0] > self.version:
            raise NewerFormat(
                f"found {self.name} format {data[0]}, and this release reads up to {self.version}: upgrade streamrec"
            )
        body = memoryview(data)[1:]
        return self._decode(cramjam.zstd.decompress(body) if self.compressed else body)


class StoredArray(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


def store_arrays(arrays: Mapping[str, Array]) -> dict[str, StoredArray]:
    return {name: StoredArray(a.dtype.str, a.shape, a.ravel().view(np.uint8).data) for name, a in arrays.items()}


def read_arrays(stored: Mapping[str, StoredArray]) -> dict[str, Array]:
    """The arrays are views of the decoded bytes."""
    return {name: np.frombuffer(array.data, array.dtype).reshape(array.shape) for name, array in stored.items()}
