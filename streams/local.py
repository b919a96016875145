"""State without a broker: one shard, the learning log and the shelf, all in a folder."""

from collections.abc import Iterator
from pathlib import Path

from connectors.store import Store
from streams.config import EngineConfig
from streams.messages import LEARNING_FORMAT, Learning
from streams.releases import embedded_folder, local_releases
from streams.users.shard import Checkpoint, Shard

_LOG, _LOG_END = b"\xfflog:", b"\xfflog;"
_NEXT_OFFSET = b"\xffnext"
_PAGE = 64


class LocalLog:
    def __init__(self, store: Store) -> None:
        self.store = store

    def read(self, offset: int) -> Iterator[tuple[int, Learning]]:
        """To the end, with each message's offset."""
        while page := self.store.scan(_key(offset), _LOG_END, _PAGE):
            for key, value in page:
                offset = int.from_bytes(key[len(_LOG) :], "big") + 1
                yield offset - 1, LEARNING_FORMAT.decode(value)

    def trim(self, offset: int) -> None:
        self.store.delete_range(_key(0), _key(offset))


class LocalState:
    def __init__(self, state: Path, config: EngineConfig) -> None:
        self.store = Store(embedded_folder(state))
        self.store.open()
        self.shard, self.log, self.releases = Shard(0, self.store, config), LocalLog(self.store), local_releases(state)
        self.end = int.from_bytes(self.store.get(_NEXT_OFFSET) or b"", "big")

    def commit(self, checkpoint: Checkpoint, sync: bool) -> None:
        """Users and learning go in one batch, so a crash cannot part them."""
        log = [(_key(self.end + i), LEARNING_FORMAT.encode(message)) for i, message in enumerate(checkpoint.learning)]
        self.end += len(log)
        self.shard.save(checkpoint, *log, (_NEXT_OFFSET, self.end.to_bytes(8, "big")), sync=sync)


def _key(offset: int) -> bytes:
    return _LOG + offset.to_bytes(8, "big")
