"""What the trainer has published on a shelf: versions, snapshots, and the operator's pin."""

import logging
from pathlib import Path
from typing import Any

from msgspec import Struct

from connectors.clock import now_ms
from connectors.errors import StreamrecError
from connectors.formats import Format
from connectors.shelf import FolderShelf, Shelf

log = logging.getLogger(__name__)

_SNAPSHOTS_KEPT = 2


class Release(Struct):
    number: int
    published: int
    """Wall-clock Unix ms."""
    offset: int
    """How much of the learning log it has seen."""
    verdicts: dict[str, Any]


class Index(Struct):
    """Only the trainer writes it, and always after what it names."""

    versions: list[Release] = []
    snapshots: list[tuple[int, int]] = []
    """Each one's number and offset, oldest first."""
    keep_from: int = 0
    """Nothing needs the learning log before this offset."""

    @property
    def trained_to(self) -> int:
        return max((release.offset for release in self.versions), default=0)


INDEX_FORMAT = Format("model index", 1, Index)
PIN_FORMAT = Format("pin", 1, int)


class Releases:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf

    def index(self) -> Index:
        blob = self.shelf.get("index")
        return INDEX_FORMAT.decode(blob) if blob else Index()

    def pinned(self) -> int | None:
        blob = self.shelf.get("pin")
        return PIN_FORMAT.decode(blob) if blob else None

    def latest(self) -> int:
        """0 before the first version."""
        return max((release.number for release in self.index().versions), default=0)

    def current(self) -> int:
        return self.pinned() or self.latest()

    def pin(self, number: int | None) -> None:
        if number is None:
            return self.shelf.delete("pin")
        if number not in (kept := [release.number for release in self.index().versions]):
            raise StreamrecError(f"version {number} is not kept; the kept ones are {kept}")
        self.shelf.put("pin", PIN_FORMAT.encode(number))

    def roll_back(self) -> int:
        """Pins the version before the one being served."""
        current = self.current()
        earlier = [release.number for release in self.index().versions if release.number < current]
        if not earlier:
            raise StreamrecError(f"no version before {current} is kept")
        self.pin(earlier[-1])
        return earlier[-1]

    def weights(self, number: int) -> bytes | None:
        return self.shelf.get(f"weights-{number}")

    def newest_snapshot(self) -> bytes | None:
        for number, _ in reversed(self.index().snapshots):
            if blob := self.shelf.get(f"snapshot-{number}"):
                return blob
            log.warning("snapshot %d cannot be read", number)
        return None

    def publish_version(self, number: int, blob: bytes, offset: int, verdicts: dict[str, Any], keep: int) -> None:
        self.shelf.put(f"weights-{number}", blob)
        index, pinned = self.index(), self.pinned()
        index.versions.append(Release(number, now_ms(), offset, verdicts))
        dropped = [release for release in index.versions[:-keep] if release.number != pinned]
        index.versions = [release for release in index.versions if release not in dropped]
        self._replace_index(index, [f"weights-{release.number}" for release in dropped])

    def publish_snapshot(self, blob: bytes, offset: int, buffered_from: int = 0) -> None:
        """`buffered_from` is where the trainer would have to start reading to refill its buffers."""
        index = self.index()
        number = index.snapshots[-1][0] + 1 if index.snapshots else 1
        self.shelf.put(f"snapshot-{number}", blob)
        index.snapshots.append((number, offset))
        dropped, index.snapshots = index.snapshots[:-_SNAPSHOTS_KEPT], index.snapshots[-_SNAPSHOTS_KEPT:]
        if len(index.snapshots) == _SNAPSHOTS_KEPT:
            index.keep_from = min(index.snapshots[0][1], buffered_from)
        self._replace_index(index, [f"snapshot-{old}" for old, _ in dropped])

    def _replace_index(self, index: Index, unlisted: list[str]) -> None:
        self.shelf.put("index", INDEX_FORMAT.encode(index))
        for name in unlisted:
            self.shelf.delete(name)


def embedded_folder(state: Path) -> Path:
    """Apart from a Kafka worker's files, which are a cache and may be wiped."""
    return state / "embedded"


def local_releases(state: Path) -> Releases:
    return Releases(FolderShelf(embedded_folder(state) / "models"))
