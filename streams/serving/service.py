"""What the Kafka worker and the embedded worker have in common."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import torch
from prometheus_client import generate_latest

from connectors.clock import now_ms
from connectors.decoding import Decoder
from connectors.errors import StreamrecError
from connectors.formats import NewerFormat
from connectors.http.backend import Refused, Unavailable
from connectors.http.panels import LookUp, Overview, Vitals, Worker
from connectors.lists import ListRequest, Recommendations
from connectors.records import VISITOR
from connectors.wire import MAX_ITEMS
from streams import memory
from streams.config import EngineConfig
from streams.engine import Engine
from streams.loading import load_replica, load_version
from streams.releases import Releases
from streams.serving.dashboard import Dashboard
from streams.serving.metrics import Metrics, totals_of
from streams.serving.previews import Previews
from streams.serving.supervision import TrainerChild
from streams.serving.warming import warm_up
from streams.serving.watching import Watch
from streams.users.intake import Delivery
from streams.users.sessions import User
from streams.users.shard import Checkpoint, Shard
from streams.versions import Served

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LISTENER_BACKLOG = 1000
_USERS_AT_ONCE = 128
"""A request for many users lets events through after this many."""


class Service:
    """Subclasses bring the events, and own the shards."""

    engine: Engine
    releases: Releases
    previews: Previews
    dashboard: Dashboard
    deployment = "embedded"

    def __init__(self, config: EngineConfig, state: Path, trainer: TrainerChild | None, decoder: Decoder) -> None:
        self.config, self.state, self.decoder = config, state, decoder
        self.metrics, self.watch = Metrics(), Watch()
        self.ready = False
        self.on_ready: Callable[[], None] = lambda: None
        self._trainer = trainer
        self._listeners: list[asyncio.Queue[list[Recommendations]]] = []

    def shard_of(self, user: str) -> Shard:
        raise NotImplementedError

    def holder_of(self, user: str) -> str | None:
        return None

    def workers(self) -> list[Worker]:
        return [Worker("", [0])]

    def load(self, releases: Releases) -> None:
        """Slow: for a thread."""
        torch.set_num_threads(1)
        memory.settle()
        warm_up(self.config)
        self.releases = releases
        self.engine = Engine(self.config, load_replica(releases, self.config), self._prepare(releases.current()))
        self.previews, self.dashboard = Previews(self.engine), Dashboard(self.engine)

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
                if (number := await asyncio.to_thread(self._read_releases)) != funnel.served.number:
                    funnel.served = await asyncio.to_thread(self._prepare, number)
                    await asyncio.to_thread(memory.give_back)
                    log.info("serving %s", funnel.served.label)
            except NewerFormat:
                raise
            except StreamrecError as error:
                log.warning("cannot look for new models: %s", error)

    async def take_samples(self) -> None:
        """Once ready: until then, the totals grow by what is being restored."""
        replica = self.engine.replica
        while True:
            await asyncio.sleep(1.5 - time.time() % 1)  # In the middle of the second, which jitter cannot leave.
            if self.ready:
                totals = sum(totals_of(replica.outcomes).values()), replica.tally.hits, replica.tally.judged
                self.watch.sample(int(time.time()), totals, self.metrics.behind)

    def process(self, deliveries: list[Delivery], received: int) -> list[Recommendations]:
        if lists := self.engine.process(deliveries):
            for surface, count in Counter(made.surface for made in lists).items():
                self.metrics.lists.labels(surface).inc(count)
            self.metrics.latency.observe(latency := max(0, time.time() - received / 1000))
            self.watch.latencies.append(latency)
            for queue in self._listeners:
                with suppress(asyncio.QueueFull):
                    queue.put_nowait(lists)
        return lists

    def saved(self, checkpoint: Checkpoint) -> None:
        self.metrics.count(checkpoint.outcomes)
        for source, offset, why in checkpoint.dead_letters:
            self.watch.reject(why, f"{source.topic}[{source.partition}] at {offset}" if source.topic_id else "HTTP")

    async def lists(self, users: list[str], request: ListRequest) -> list[Recommendations]:
        lists: list[Recommendations] = []
        request = self._checked(request)
        for at in range(0, len(users), _USERS_AT_ONCE):
            if at:
                await asyncio.sleep(0.001)  # A timer, since a batch of events takes many turns of the loop.
            lists += self.previews.lists(
                [(name, self._user(name)) for name in users[at : at + _USERS_AT_ONCE]], request, now_ms()
            )
        return lists

    def similar(self, item: str, request: ListRequest) -> Recommendations | None:
        request = self._checked(request)
        return self.previews.similar(item, request, now_ms())

    def rank(self, user: str | None, items: list[str]) -> Recommendations:
        self.require_ready()
        made = self.previews.rank(user or VISITOR, self._user(user) if user else User(), items, now_ms())
        made.anonymous_id = made.anonymous_id or None
        return made

    def vitals(self, since: int) -> Vitals:
        return self.watch.vitals(since)

    def overview(self, since: int) -> Overview:
        if not hasattr(self, "dashboard"):
            raise Unavailable("starting")
        return self.dashboard.overview(self.vitals(since), self.workers(), self.ready)

    def look_up(self, user: str, request: ListRequest) -> LookUp:
        request, state = self._checked(request), self._user(user)
        return self.dashboard.look_up(state, *self.previews.lists([(user, state)], request, now_ms()))

    def require_ready(self) -> None:
        if not self.ready:
            raise Unavailable("catching up")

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
            self.metrics.set_tally(replica.tally)
            self.metrics.exploring.set(self.engine.funnel.served.policy is not None)
            self.metrics.policy_share.set(self.engine.funnel.served.policy_share)
            self.metrics.items.set(len(replica.vocabulary) - 1)
            self.metrics.version.set(self.engine.funnel.served.number)
        with suppress(FileNotFoundError):  # RocksDB deletes files as it compacts.
            self.metrics.state_bytes.set(sum(path.stat().st_size for path in self.state.rglob("*")))
        return generate_latest(self.metrics.registry)

    def _user(self, name: str) -> User:
        self.require_ready()
        return self.shard_of(name).user(name)

    def _checked(self, request: ListRequest) -> ListRequest:
        self.require_ready()
        if request.surface not in self.config.surfaces:
            raise Refused(f"the surface {request.surface} is off: see the setting `surfaces`")

        def split(values: list[str]) -> list[str]:
            """Commas separate ids, except in the id of a known item."""
            known = self.engine.replica.index_of(values) if values else ()
            parts = ([value] if whole else value.split(",") for value, whole in zip(values, known, strict=True))
            return [part for some in parts for part in some if part][:MAX_ITEMS]

        return msgspec.structs.replace(request, exclude=split(request.exclude), cart=split(request.cart))

    def _read_releases(self) -> int:
        """Blocks. Returns the version to serve."""
        self.dashboard.releases, self.dashboard.pinned = self.releases.index().versions, self.releases.pinned()
        return self.releases.current()

    def _prepare(self, number: int) -> Served:
        return Served(load_version(self.releases, number), self.config)
