"""What the Kafka worker and the embedded worker have in common."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from prometheus_client import generate_latest

from connectors.errors import StreamrecError
from connectors.formats import NewerFormat
from connectors.http import Unavailable
from connectors.lists import Recommendations
from streams import memory
from streams.config import EngineConfig
from streams.engine import Delivery, Engine
from streams.loading import load_replica, load_version
from streams.metrics import Metrics
from streams.releases import Releases
from streams.shard import Checkpoint, Shard
from streams.supervision import TrainerChild
from streams.versions import Served
from streams.warming import warm_up

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LISTENER_BACKLOG = 1000


class Service:
    """Subclasses bring the events, and own the shards."""

    engine: Engine
    releases: Releases

    def __init__(self, config: EngineConfig, state: Path, trainer: TrainerChild | None) -> None:
        self.config, self.state, self.metrics = config, state, Metrics()
        self.ready = False
        self.on_ready: Callable[[], None] = lambda: None
        self._trainer = trainer
        self._listeners: list[asyncio.Queue[list[Recommendations]]] = []

    def shard_of(self, user: str) -> Shard:
        raise NotImplementedError

    def load(self, releases: Releases) -> None:
        """Slow: for a thread."""
        torch.set_num_threads(1)
        memory.settle()
        warm_up(self.config)
        self.releases = releases
        self.engine = Engine(self.config, load_replica(releases, self.config), self._prepare(releases.current()))

    def become_ready(self) -> None:
        if not self.ready:
            self.ready = True
            self.on_ready()

    def host_trainer(self, wanted: bool) -> None:
        if self._trainer:
            self._trainer.want(wanted, self.metrics.trainer_restarts.inc)

    async def adopt_versions(self) -> None:
        """Builds each new version in a thread, and swaps it in between two batches."""
        funnel = self.engine.funnel
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                if (number := await asyncio.to_thread(self.releases.current)) != funnel.served.number:
                    funnel.served = await asyncio.to_thread(self._prepare, number)
                    await asyncio.to_thread(memory.give_back)
                    log.info("serving %s", funnel.served.label)
            except NewerFormat:
                raise
            except StreamrecError as error:
                log.warning("cannot look for new models: %s", error)

    def process(self, deliveries: list[Delivery], received: int) -> list[Recommendations]:
        if lists := self.engine.process(deliveries):
            self.metrics.lists.inc(len(lists))
            self.metrics.latency.observe(max(0, time.time() - received / 1000))
            for queue in self._listeners:
                with suppress(asyncio.QueueFull):
                    queue.put_nowait(lists)
        return lists

    def saved(self, checkpoint: Checkpoint) -> None:
        self.metrics.count(checkpoint.outcomes)

    def preview(self, user: str, item: str | None, size: int | None) -> Recommendations:
        if not self.ready:
            raise Unavailable("catching up")
        state, now = self.shard_of(user).user(user), time.time_ns() // 1_000_000
        return self.engine.preview(user, state, item, now, size or self.config.size)

    @contextmanager
    def listening(self) -> Iterator[asyncio.Queue[list[Recommendations]]]:
        """A listener that falls behind misses lists."""
        queue: asyncio.Queue[list[Recommendations]] = asyncio.Queue(_LISTENER_BACKLOG)
        self._listeners.append(queue)
        try:
            yield queue
        finally:
            self._listeners.remove(queue)

    def exposition(self) -> bytes:
        if hasattr(self, "engine"):
            replica = self.engine.replica
            self.metrics.set_totals(replica.outcomes)
            self.metrics.items.set(len(replica.vocabulary) - 1)
            self.metrics.version.set(self.engine.funnel.served.number)
        with suppress(FileNotFoundError):  # RocksDB deletes files as it compacts.
            self.metrics.state_bytes.set(sum(path.stat().st_size for path in self.state.rglob("*")))
        return generate_latest(self.metrics.registry)

    def _prepare(self, number: int) -> Served:
        return Served(load_version(self.releases, number), self.config)
