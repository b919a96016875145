"""One partition's users, and what has happened to them since its last checkpoint."""

from collections import Counter
from dataclasses import dataclass

from msgspec import Struct

from connectors.formats import Format
from connectors.records import USER, VISITOR, Forwarded, Rejected
from connectors.store import Store
from models.vocabulary import key_of
from streams.config import EngineConfig
from streams.messages import MARK_FORMAT, Learning, Mark, Source
from streams.users.pending import Pending
from streams.users.sessions import USER_FORMAT, Login, User

MARK_KEY = b"mark"
"""No user's key can be this: each starts with its namespace and a colon."""
_SWEEP_STEP = 2000
_RECENT_BYTES, _ENTRY_BYTES = 16 << 20, 200
"""For all partitions together. Up to twice as much is held."""
_SWEEPS_PER_RETENTION = 30


class _Touched(Struct, array_like=True, gc=False):
    """The start of a stored user."""

    touched: int = 0


_TOUCHED_FORMAT = Format(USER_FORMAT.name, USER_FORMAT.version, _Touched)


@dataclass
class Checkpoint:
    """To be made durable all together, or not at all."""

    changes: list[tuple[bytes, bytes | None]]
    """The users, then the mark."""
    learning: list[Learning]
    dead_letters: list[tuple[Source, int, Rejected]]
    outcomes: Counter[str]
    position: int
    forwarded: list[Forwarded]


def _marker_of(name: str) -> str:
    return f"f:{key_of(name):x}"


def partition_of(user: str, partitions: int) -> int:
    """Stored state depends on this. It takes the high bits, as the low ones place the user in other tables."""
    return (key_of(user) >> 32) % partitions


def prefix_of(partition: int) -> bytes:
    return partition.to_bytes(2, "big")


class Shard:
    def __init__(self, partition: int, store: Store, config: EngineConfig, partitions: int = 1) -> None:
        self._partitions = partitions
        self.partition, self.prefix, self._store, self._config = partition, prefix_of(partition), store, config
        stored = store.get(self.prefix + MARK_KEY)
        mark = MARK_FORMAT.decode(stored) if stored else Mark()
        self.position, self.watermarks = mark.position, dict(mark.watermarks)
        self.pending = Pending()
        self._saved_position = self.position
        self._recent: dict[str, bytes | None] = {}
        """The users of the latest checkpoints, whose sessions mostly go on. The store may not have them yet."""
        self._older: dict[str, bytes | None] = {}
        self._recent_bytes, self._most_recent_bytes = 0, _RECENT_BYTES // partitions
        self._aged: dict[str, User | None] = {}
        """What is left of idle users. Saving it does not count as touching them."""
        self._sweep_from, self._sweep_at = b"", 0

    @property
    def changed(self) -> bool:
        return (
            bool(self.pending.users or self._aged or self.pending.outcomes or self.pending.forwarded)
            or self.position != self._saved_position
        )

    def holds(self, user: str) -> bool:
        return partition_of(user, self._partitions) == self.partition

    def user(self, name: str) -> User:
        """A change to it counts once it is put in `pending.users`."""
        if user := self._find(name):
            return user
        marker = self._find(_marker_of(name))
        if marker is None or marker.forgotten is None:
            return User()
        # Whoever logs in next on a forgotten visitor's device is a second person.
        login = Login("", marker.forgotten, marker.forgotten) if name.startswith(VISITOR) else None
        return User(seen=marker.seen, forgotten=marker.forgotten, login=login)

    def erase(self, name: str, forgotten: int, seen: bytes) -> None:
        """Leaves only a marker under a hash of the name, which never expires."""
        self.pending.users[name] = None
        self.pending.users[_marker_of(name)] = User(seen=seen, forgotten=forgotten)

    def take(self, now: int) -> Checkpoint:
        """Processing may go on while it is being saved. Call `save` before taking another."""
        pending, self.pending = self.pending, Pending()
        for user in pending.users.values():
            if user is not None:
                user.touched = now
        changed, self._aged = self._aged | pending.users, {}
        users = {name: USER_FORMAT.encode(user) if user else None for name, user in changed.items()}
        self._remember(users)
        mark = MARK_FORMAT.encode(Mark(self.position, list(self.watermarks.items())))
        self._saved_position = self.position
        changes = [*zip(map(str.encode, users), users.values(), strict=True), (MARK_KEY, mark)]
        learning = pending.learning(self._config.sessions.long_term_ms, now)
        return Checkpoint(changes, learning, pending.dead_letters, pending.outcomes, self.position, pending.forwarded)

    def save(self, checkpoint: Checkpoint, *more: tuple[bytes, bytes], sync: bool = False) -> None:
        """Writes the checkpoint's changes to the store, in one batch with `more`."""
        self._store.write([*((self.prefix + key, value) for key, value in checkpoint.changes), *more], sync)

    def expire_idle(self, now: int) -> None:
        """Looks at the next few stored users; a whole pass starts thirty times per retention period."""
        if now < self._sweep_at:
            return
        found = self._store.scan(self.prefix + self._sweep_from, prefix_of(self.partition + 1), _SWEEP_STEP)
        idle_since = now - self._config.sessions.retention_ms
        for key, value in found:
            name = key[len(self.prefix) :].decode()
            if name.startswith((USER, VISITOR)) and _TOUCHED_FORMAT.decode(value).touched < idle_since:
                self._expire(name, now)
        if len(found) == _SWEEP_STEP:
            self._sweep_from = found[-1][0][len(self.prefix) :] + b"\0"
        else:
            self._sweep_from, self._sweep_at = b"", now + self._config.sessions.retention_ms // _SWEEPS_PER_RETENTION

    def _find(self, name: str) -> User | None:
        if name in self.pending.users:
            return self.pending.users[name]
        held = self._recent if name in self._recent else self._older
        stored = held[name] if name in held else self._store.get(self.prefix + name.encode())
        return USER_FORMAT.decode(stored) if stored else None

    def _remember(self, users: dict[str, bytes | None]) -> None:
        if self._recent_bytes > self._most_recent_bytes:
            self._older, self._recent, self._recent_bytes = self._recent, {}, 0
        self._recent |= users
        self._recent_bytes += _ENTRY_BYTES * len(users) + sum(map(len, filter(None, users.values())))
        for name in [name for name, user in users.items() if user is None]:
            self._older.pop(name, None)

    def _expire(self, name: str, now: int) -> None:
        """Orders stay for longer, with what a later `forget` or a repeated order needs."""
        user = None if name in self.pending.users else self._find(name)
        if user and (idle := now - user.touched) > self._config.sessions.retention_ms:
            if user.forgotten is not None and self._find(_marker_of(name)) is None:
                self.pending.users[_marker_of(name)] = User(forgotten=user.forgotten)
            rest = User(
                user.touched, seen=user.seen, forgotten=user.forgotten, visitors=user.visitors, orders=user.orders
            )
            rest.login = user.login and Login("", user.login.after, user.login.until)
            if not user.orders or idle > self._config.baskets.retention_ms:
                self._aged[name] = None
            elif rest != user:
                self._aged[name] = rest
