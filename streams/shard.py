"""One partition's users, and what has happened to them since its last checkpoint."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from connectors.records import ItemUpdate, Rejected
from connectors.store import Store
from models.history import Moment, stack
from models.observations import observe
from streams.config import SessionConfig
from streams.messages import MARK_FORMAT, Learning, Mark, Source, in_messages
from streams.sampling import Outcome, samples_of
from streams.sessions import USER_FORMAT, User

MARK_KEY = b"mark"
"""No user's key can be this: each starts with its namespace and a colon."""
_SWEEP_STEP = 2000
_SWEEPS_PER_RETENTION = 30


@dataclass
class Checkpoint:
    """To be made durable all together, or not at all."""

    changes: list[tuple[bytes, bytes | None]]
    """The users, then the mark."""
    learning: list[Learning]
    dead_letters: list[tuple[Source, int, Rejected]]
    outcomes: Counter[str]
    position: int


@dataclass
class Pending:
    users: dict[str, User | None] = field(default_factory=dict)
    moments: list[tuple[Moment, list[str]]] = field(default_factory=list)
    """With the ids of each event's items."""
    items: list[ItemUpdate] = field(default_factory=list)
    forgotten: list[int] = field(default_factory=list)
    served: list[Outcome] = field(default_factory=list)
    dead_letters: list[tuple[Source, int, Rejected]] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)


def prefix_of(partition: int) -> bytes:
    return partition.to_bytes(2, "big")


class Shard:
    def __init__(self, partition: int, store: Store, config: SessionConfig) -> None:
        self.partition, self.prefix, self._store, self._config = partition, prefix_of(partition), store, config
        stored = store.get(self.prefix + MARK_KEY)
        mark = MARK_FORMAT.decode(stored) if stored else Mark()
        self.position, self.watermarks = mark.position, dict(mark.watermarks)
        self.pending = Pending()
        self._saved_position = self.position
        self._saving: dict[bytes, bytes | None] = {}
        self._sweep_from, self._sweep_at = b"", 0

    @property
    def changed(self) -> bool:
        return bool(self.pending.users or self.pending.outcomes) or self.position != self._saved_position

    def user(self, name: str) -> User:
        """A change to it counts once it is put in `pending.users`."""
        if name in self.pending.users:
            return self.pending.users[name] or User()
        key = name.encode()
        stored = self._saving[key] if key in self._saving else self._store.get(self.prefix + key)
        return USER_FORMAT.decode(stored) if stored else User()

    def take(self, now: int) -> Checkpoint:
        """Processing may go on while it is being saved. Call `saved` before taking another."""
        pending, self.pending = self.pending, Pending()
        for user in pending.users.values():
            if user is not None:
                user.touched = now
        self._saving = {
            name.encode(): USER_FORMAT.encode(user) if user else None for name, user in pending.users.items()
        }
        mark = MARK_FORMAT.encode(Mark(self.position, list(self.watermarks.items())))
        self._saved_position = self.position
        changes = [*self._saving.items(), (MARK_KEY, mark)]
        return Checkpoint(changes, self._learning(pending, now), pending.dead_letters, pending.outcomes, self.position)

    def saved(self, checkpoint: Checkpoint, *more: tuple[bytes, bytes], sync: bool = False) -> None:
        """Writes the checkpoint's changes to the store, in one batch with `more`."""
        self._store.write([*((self.prefix + key, value) for key, value in checkpoint.changes), *more], sync)
        self._saving = {}

    def expire_idle(self, now: int) -> None:
        """Looks at the next few stored users; a whole pass starts thirty times per retention period."""
        if now < self._sweep_at:
            return
        found = self._store.scan(self.prefix + self._sweep_from, prefix_of(self.partition + 1), _SWEEP_STEP)
        for stored_key, value in found:
            key = stored_key[len(self.prefix) :]
            idle = key[1:2] == b":" and USER_FORMAT.decode(value).touched < now - self._config.retention_ms
            if idle and key not in self._saving:
                self.pending.users.setdefault(key.decode(), None)
        if len(found) == _SWEEP_STEP:
            self._sweep_from = found[-1][0][len(self.prefix) :] + b"\0"
        else:
            self._sweep_from, self._sweep_at = b"", now + self._config.retention_ms // _SWEEPS_PER_RETENTION

    def _learning(self, pending: Pending, now: int) -> list[Learning]:
        groups = in_messages(pending.items, lambda update: len(msgspec.msgpack.encode(update)))
        messages = [Learning(now, items=updates) for updates in groups]
        for events in in_messages(pending.moments, lambda event: 300 * len(event[1])):
            rows, partners = observe(stack([moment for moment, _ in events], self._config.long_term_ms))
            names = list({name: None for _, items in events for name in items})
            messages.append(Learning(now, rows.tobytes(), partners.tobytes(), names))
        messages += [Learning(now, samples=samples_of(some)) for some in in_messages(pending.served, lambda _: 4096)]
        if pending.outcomes:
            messages = messages or [Learning(now)]
            messages[-1].outcomes, messages[-1].forgotten = dict(pending.outcomes), pending.forgotten
        return messages
