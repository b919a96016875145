"""Where weights and snapshots are published: named blobs, each whole or absent."""

import os
from pathlib import Path
from typing import Protocol

from xxhash import xxh3_64_digest


class Shelf(Protocol):
    def put(self, name: str, blob: bytes) -> None: ...

    def get(self, name: str) -> bytes | None:
        """None if it is missing or fails its checksum."""

    def delete(self, name: str) -> None: ...


class FolderShelf:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def put(self, name: str, blob: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{name}.partial"
        with partial.open("wb") as file:
            file.writelines((xxh3_64_digest(blob), blob))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self.folder / name)
        folder = os.open(self.folder, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    def get(self, name: str) -> bytes | None:
        try:
            with (self.folder / name).open("rb") as file:
                checksum, blob = file.read(8), file.read()
        except FileNotFoundError:
            return None
        return blob if xxh3_64_digest(blob) == checksum else None

    def delete(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
