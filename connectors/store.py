"""The worker's RocksDB."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
from rocksdict import AccessType, BlockBasedOptions, Cache, DBCompressionType, Options, Rdict, WriteBatch, WriteOptions

from connectors.errors import StreamrecError

_CACHE_BYTES = 48 << 20


class StoreDamaged(StreamrecError):
    pass


class Store:
    """Bytes by key. One process writes; others may follow it."""

    def __init__(self, folder: Path, follower: Path | None = None) -> None:
        """`follower` is a scratch folder, given to open another process's store for reading."""
        self.folder, self._follower = folder, follower
        self._lock = filelock.FileLock(folder / "lock", blocking=False, thread_local=False)
        self._db: Rdict | None = None
        if follower is None:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise StreamrecError(f"{folder} is in use by another worker: give each its own --state") from None

    def open(self) -> None:
        table = BlockBasedOptions()
        table.set_block_cache(Cache(_CACHE_BYTES))
        # Filters and indexes, about 3 bytes a key, stay outside the cache. In it, a large one is read at every look-up.
        table.set_bloom_filter(10, False)
        options = Options(raw_mode=True)
        options.set_block_based_table_factory(table)
        options.set_compression_type(DBCompressionType.lz4())
        options.set_write_buffer_size(_CACHE_BYTES // 2)
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(1 << 20)
        access = AccessType.secondary(str(self._follower)) if self._follower else AccessType.read_write()
        with self._explained():
            # Unless the column family is named, it keeps the options that it was created with, and gets a tiny cache.
            self._db = Rdict(str(self.folder / "rocksdb"), options, {"default": options}, access)

    @property
    def db(self) -> Rdict:
        assert self._db is not None
        return self._db

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self.db.get(key)
        except Exception as error:
            raise self._explain(error) from error
        return value

    def scan(self, first: bytes, end: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        found: list[tuple[bytes, bytes]] = []
        with self._explained():
            cursor = self.db.iter()
            try:
                cursor.seek(first)
                while len(found) < limit and cursor.valid() and (key := cursor.key()) < end:
                    found.append((key, cursor.value()))
                    cursor.next()
                cursor.status()
            finally:
                del cursor  # In a traceback it would keep the database open.
        return found

    def write(self, changes: Iterable[tuple[bytes, bytes | None]], sync: bool = False) -> None:
        """All or nothing. None deletes its key."""
        batch, options = WriteBatch(raw_mode=True), WriteOptions()
        options.sync = sync
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        with self._explained():
            self.db.write(batch, options)

    def delete_range(self, first: bytes, end: bytes) -> None:
        with self._explained():
            self.db.delete_range(first, end)

    def catch_up(self) -> None:
        with self._explained():
            self.db.try_catch_up_with_primary()

    def start_afresh(self) -> None:
        self._db = None
        shutil.rmtree(self.folder / "rocksdb", ignore_errors=True)
        self.open()

    def close(self) -> None:
        self._db = None  # Dropping it closes it, and unlike `close` cannot fail on a full disk.
        self._lock.release()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing more specific.
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StreamrecError:
        if any(cause in str(error) for cause in ("No space left", "quota", "File too large")):
            return StreamrecError(f"the disk that holds {self.folder} is full: free some space and start again")
        if any(cause in str(error) for cause in ("Permission denied", "Read-only", "Too many open files")):
            return StreamrecError(f"cannot use {self.folder}: {error}")
        return StoreDamaged(f"the state in {self.folder} is damaged: {error}")
