"""The trainer's own process: follow the learning log, train, and publish versions and snapshots."""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import torch
from kafka import TopicPartition

from connectors.errors import StreamrecError
from connectors.kafka.admin import admin_client
from connectors.kafka.blocking import PartitionReader
from connectors.kafka.config import Cluster
from connectors.store import Store
from models.observations import ROW
from streams import memory
from streams.config import EngineConfig
from streams.loading import load_replica, load_version
from streams.local import LocalLog
from streams.messages import LEARNING_FORMAT, Learning
from streams.releases import Releases, embedded_folder
from streams.training.trainer import Trainer
from streams.versions import VERSION_FORMAT

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_SNAPSHOT_LINES = 250_000
"""So that a worker that starts never has much more than this to fold."""
_MARK_LINES = 10_000


class LearningLog(Protocol):
    def read(self, offset: int) -> Iterator[tuple[int, Learning]]: ...

    def trim(self, offset: int) -> None: ...


class TopicLog:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._reader = cluster, PartitionReader(cluster, cluster.learning, 0)

    def read(self, offset: int) -> Iterator[tuple[int, Learning]]:
        return ((record.offset, LEARNING_FORMAT.decode(record.value)) for record in self._reader.read(offset))

    def trim(self, offset: int) -> None:
        try:
            with admin_client(self._cluster) as admin:
                admin.delete_records({TopicPartition(self._cluster.learning, 0): offset})
        except StreamrecError as error:
            log.warning("the learning topic is left to its retention: %s", error)


class FollowedLog(LocalLog):
    """An embedded worker's log, from outside."""

    def __init__(self, state: Path) -> None:
        scratch = embedded_folder(state) / "trainer"
        super().__init__(Store(embedded_folder(state), follower=scratch))
        self.store.open()

    def read(self, offset: int) -> Iterator[tuple[int, Learning]]:
        self.store.catch_up()
        return super().read(offset)

    def trim(self, offset: int) -> None:
        """The worker does, when it sees the index."""


class TrainingService:
    def __init__(self, config: EngineConfig, learning: LearningLog, releases: Releases) -> None:
        self.config, self._log, self._releases = config, learning, releases
        index = releases.index()
        self.replica = load_replica(releases, config)
        self.trainer = Trainer(config, self.replica, load_version(releases, releases.latest()), _device(config))
        self._trained_to = index.trained_to
        self._offset, self._snapshot_offset = index.keep_from, self.replica.offset
        self._lines = self._snapshot_lines = 0
        self._marks = deque([(0, self._offset)])
        """How many lines had been read at some offsets; the first is where the buffer's oldest line lies."""
        self._trained_at = self._snapshot_at = time.monotonic()

    def run(self) -> None:
        log.info("training on %s", self.trainer.device)
        memory.settle()
        while True:
            self.step()
            time.sleep(_POLL_SECONDS)

    def step(self) -> None:
        self._read()
        settings, now = self.config.trainer, time.monotonic()
        unsaved = self._lines - self._snapshot_lines
        if self.replica.offset > self._snapshot_offset and (
            unsaved > _SNAPSHOT_LINES or now - self._snapshot_at > settings.snapshot_seconds
        ):
            self._snapshot()
            memory.give_back()
        overdue = now - self._trained_at > 60 * settings.interval_minutes
        if self.trainer.due or (overdue and self.trainer.new_lines >= settings.min_events):
            self._train()
            memory.give_back()

    def _read(self) -> None:
        for offset, message in self._log.read(self._offset):
            self.trainer.follow(offset, message, self._trained_to)
            self._offset, self._lines = offset + 1, self._lines + len(message.rows) // ROW.itemsize
            if self._lines >= self._marks[-1][0] + _MARK_LINES:
                self._marks.append((self._lines, self._offset))
        while len(self._marks) > 1 and self._lines - self._marks[1][0] >= self.config.trainer.buffer_lines:
            self._marks.popleft()

    def _snapshot(self) -> None:
        self._releases.publish_snapshot(self.replica.snapshot(), self.replica.offset, self._marks[0][1])
        self._snapshot_offset, self._snapshot_lines = self.replica.offset, self._lines
        self._snapshot_at = time.monotonic()
        if keep_from := self._releases.index().keep_from:
            self._log.trim(keep_from)

    def _train(self) -> None:
        trainer = self.trainer
        # One core is left to the worker.
        if promoted := trainer.train(threads=max(1, (os.cpu_count() or 1) - 1)):
            number = trainer.version.number = max(trainer.version.number, self._releases.latest() + 1)
            blob, keep = VERSION_FORMAT.encode(trainer.version), self.config.trainer.versions_kept
            self._releases.publish_version(number, blob, self._offset, trainer.verdicts, keep)
            log.info("published version %d, with a new %s", number, ", ".join(promoted))
        self._trained_at = time.monotonic()


def _device(config: EngineConfig) -> torch.device:
    name = config.trainer.device
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise StreamrecError(f"trainer.device is {name}, but torch finds no GPU")
    return torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
