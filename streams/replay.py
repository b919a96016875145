"""Running a log through the engine, with the trainer in line."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path
from typing import Self

import torch

from connectors.clock import now_ms
from connectors.records import Event, Record
from streams.config import EngineConfig
from streams.engine import Engine
from streams.loading import load_replica, load_version
from streams.local import LocalState
from streams.messages import Learning, Source
from streams.training.trainer import Trainer
from streams.users.intake import Delivery, Trigger
from streams.versions import VERSION_FORMAT, Served

_FILE = Source("file", 0, "")
_MAX_BATCH = 128


class Replay(ExitStack):
    def __init__(self, config: EngineConfig, state: Path | None = None, steers: bool = False) -> None:
        """`steers` is for simulated shoppers, who respond to their lists as a log cannot."""
        super().__init__()
        torch.set_num_threads(1)
        self.config, self._keeps_state, self._frozen = config, state is not None, False
        self._local = LocalState(state or Path(self.enter_context(tempfile.TemporaryDirectory())), config)
        self.callback(self._local.store.close)
        releases = self._local.releases
        self.replica = load_replica(releases, config, live=False)
        version = load_version(releases, releases.latest())
        self.trainer = Trainer(config, self.replica, version, torch.device("cpu"))
        # Exact, or cutting a log short could change its last lists.
        self.engine = Engine(config, self.replica, Served(version, config, exact=True), steers)
        trained_to = releases.index().trained_to
        for offset, message in self._local.log.read(0):
            self.trainer.follow(offset, message, trained_to)

    def __enter__(self) -> Self:
        return self

    def update(self, records: Iterable[Record]) -> None:
        """Takes catalogue and profile updates."""
        self._apply(records)
        self._learn()

    def run(
        self, events: Iterable[list[Event]], emit_from: int | None, freeze_at: int | None
    ) -> Iterator[list[Trigger]]:
        """Yields each batch to be passed to `engine.recommend`, and learns from it only after that."""
        stream = chain.from_iterable(events)
        while batch := list(islice(stream, min(self.engine.patience, _MAX_BATCH))):
            for event in batch:
                event.silent = emit_from is not None and event.time < emit_from
            if freeze_at is not None and not self._frozen and batch[-1].time >= freeze_at:
                yield self._apply(event for event in batch if event.time < freeze_at)
                self._learn(train_anyway=True)
                self._frozen, self.engine.journal.is_open = True, False
                batch = [event for event in batch if event.time >= freeze_at]
            yield self._apply(batch)
            self._learn()
        if self._keeps_state:
            self._publish()

    def _apply(self, records: Iterable[Record]) -> list[Trigger]:
        return self.engine.intake.apply([Delivery(self._local.shard, record, _FILE, 0) for record in records])

    def _learn(self, train_anyway: bool = False) -> None:
        checkpoint = self._local.shard.take(now_ms())
        if self._frozen:
            checkpoint.learning = [
                Learning(m.written, forgotten=m.forgotten) for m in checkpoint.learning if m.forgotten
            ]
            self.replica.outcomes.update(checkpoint.outcomes)
        for message in checkpoint.learning:
            self.replica.fold(message)
            self.trainer.observe(message)
        if self._keeps_state:
            self._local.commit(checkpoint, sync=False)
        else:
            self._local.shard.save(checkpoint)
        if (self.trainer.due or train_anyway) and self.trainer.train(threads=os.cpu_count() or 1):
            self.engine.funnel.served = Served(self.trainer.version, self.config, exact=True)

    def _publish(self) -> None:
        releases, version, end = self._local.releases, self.trainer.version, self._local.end
        self._local.commit(self._local.shard.take(0), sync=True)
        self.replica.offset = end
        releases.publish_snapshot(self.replica.snapshot(), end)
        if version.number > releases.latest():
            blob, keep = VERSION_FORMAT.encode(version), self.config.trainer.versions_kept
            releases.publish_version(version.number, blob, end, self.trainer.verdicts, keep)
