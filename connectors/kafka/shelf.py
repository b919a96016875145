"""A shelf on a compacted topic: chunks in one partition, then a checksummed manifest in the other."""

import threading

from msgspec import Struct
from xxhash import xxh3_64_digest

from connectors.formats import Format
from connectors.kafka.blocking import PartitionReader, sender
from connectors.kafka.config import Cluster

_MANIFESTS, _CHUNKS = 0, 1
_CHUNK_BYTES = 900_000
_INLINE_BYTES = 64_000


class Manifest(Struct):
    checksum: bytes
    inline: bytes
    chunks: list[int]
    """Their offsets."""


MANIFEST_FORMAT = Format("manifest", 1, Manifest)


class KafkaShelf:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._reader = PartitionReader(cluster, cluster.models, _MANIFESTS)
        self._manifests: dict[str, bytes | None] = {}
        self._offset = 0
        self._lock = threading.Lock()

    def put(self, name: str, blob: bytes) -> None:
        inline = blob if len(blob) <= _INLINE_BYTES else b""
        starts = range(len(inline), len(blob), _CHUNK_BYTES)
        with sender(self.cluster, self.cluster.models) as send:
            offsets = [send(_CHUNKS, f"{name}/{n}", blob[at : at + _CHUNK_BYTES]) for n, at in enumerate(starts)]
            send(_MANIFESTS, name, MANIFEST_FORMAT.encode(Manifest(xxh3_64_digest(blob), inline, offsets)))

    def get(self, name: str) -> bytes | None:
        if (manifest := self._manifest(name)) is None:
            return None
        blob = manifest.inline
        if manifest.chunks:
            reader, wanted = PartitionReader(self.cluster, self.cluster.models, _CHUNKS), set(manifest.chunks)
            try:
                records = reader.read(manifest.chunks[0], manifest.chunks[-1] + 1)
                blob = b"".join(record.value for record in records if record.offset in wanted)
            finally:
                reader.close()
        return blob if xxh3_64_digest(blob) == manifest.checksum else None

    def delete(self, name: str) -> None:
        if manifest := self._manifest(name):
            with sender(self.cluster, self.cluster.models) as send:
                send(_MANIFESTS, name, None)
                for number in range(len(manifest.chunks)):
                    send(_CHUNKS, f"{name}/{number}", None)

    def close(self) -> None:
        self._reader.close()

    def _manifest(self, name: str) -> Manifest | None:
        with self._lock:
            for record in self._reader.read(self._offset):
                self._offset, key = record.offset + 1, record.key.decode()
                self._manifests[key] = record.value
                if record.value is None:
                    del self._manifests[key]
            stored = self._manifests.get(name)
        return MANIFEST_FORMAT.decode(stored) if stored else None
