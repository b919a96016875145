"""The worker without a broker: fed over HTTP, with everything in its state folder."""

import asyncio
import uuid
from collections import Counter
from pathlib import Path

from connectors.clock import now_ms
from connectors.decoding import Decoder
from connectors.http.backend import Submission, Unavailable
from connectors.http.messages import Receipt, Refusal
from connectors.kafka.batches import LocalApp
from connectors.records import Record
from connectors.tasks import until_first
from streams.agents import add_agents
from streams.config import EngineConfig
from streams.engine import BATCH
from streams.local import LocalState
from streams.messages import Source
from streams.serving.service import Service
from streams.serving.supervision import TrainerChild
from streams.users.intake import Delivery
from streams.users.shard import Checkpoint, Shard

_HTTP = Source("http", 0, "")
_TIDY_SECONDS = 1.0
_DRAIN_SECONDS = 6.0
"""How long requests already taken may go on after a signal to stop."""


class EmbeddedWorker(Service):
    def __init__(self, config: EngineConfig, state: Path, trainer: TrainerChild | None, decoder: Decoder) -> None:
        super().__init__(config, state, trainer, decoder)
        self._local = LocalState(state, config)
        self._app = LocalApp("streamrec", state)
        self._inputs, self._events = self._app.channel(), self._app.channel()
        add_agents(self._app, self._inputs, self._events, self)
        self._turn = asyncio.Lock()
        self._broken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.to_thread(self._load)
        await self._app.start()
        self.become_ready()
        self.metrics.partitions.set(1)
        self.host_trainer(True)
        try:
            chores = self.adopt_versions(), self.take_samples(), self._tidy()
            await until_first(stop.wait(), *chores, asyncio.shield(self._broken))
        finally:
            self.ready = False
            self.host_trainer(False)
            await until_first(self._turn.acquire(), asyncio.sleep(_DRAIN_SECONDS))
            await self._app.stop()
            self._local.store.close()

    def shard_of(self, user: str) -> Shard:
        return self._local.shard

    async def submit(self, submission: Submission) -> Receipt:
        if not self.ready:
            raise Unavailable("starting or stopping")
        self.metrics.behind += len(submission.records)
        async with self._turn:
            self.metrics.behind -= len(submission.records)
            receipt: Receipt = await self._app.deliver(self._inputs, submission)
        return receipt

    async def route(self, inputs: Submission) -> Receipt:
        received, request, (role, values, key) = now_ms(), uuid.uuid4().hex, inputs
        await self.decoder.prepare(values, wait=False)
        records = [self.decoder.decode(role, key, value, received, f"{request}-{i}") for i, value in enumerate(values)]
        receipt: Receipt = await self._app.deliver(self._events, (records, received))
        return receipt

    async def recommend(self, events: tuple[list[Record], int]) -> Receipt:
        """Returns only once every record is on disk."""
        (records, received), receipt, outcomes, at = events, Receipt(), Counter[str](), 0
        try:
            while at < len(records) and not self._broken.done():
                end = min(at + min(BATCH, self.engine.patience), len(records))
                deliveries = [Delivery(self._local.shard, records[i], _HTTP, i) for i in range(at, end)]
                receipt.lists += self.process(deliveries, received)
                checkpoint, at = self._save(sync=end == len(records)), end
                outcomes += checkpoint.outcomes
                receipt.rejected += [Refusal(i, why.reason, why.detail) for _, i, why in checkpoint.dead_letters]
                await asyncio.sleep(0)
        except Exception as error:  # Memory is now ahead of the disk, so the worker must not go on.
            self._broken.set_exception(error)
        if self._broken.done():
            raise Unavailable("the events could not be saved")
        receipt.accepted, receipt.duplicate, receipt.skipped = (
            outcomes[k] for k in ("accepted", "duplicate", "skipped")
        )
        return receipt

    def _save(self, sync: bool) -> Checkpoint:
        checkpoint = self._local.shard.take(now_ms())
        self._local.commit(checkpoint, sync)
        for message in checkpoint.learning:
            self.engine.replica.fold(message)
        self.saved(checkpoint)
        return checkpoint

    def _load(self) -> None:
        self.load(self._local.releases)
        for _, message in self._local.log.read(self.engine.replica.offset):
            self.engine.replica.fold(message)

    async def _tidy(self) -> None:
        trimmed = 0
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            self._local.shard.expire_idle(now_ms())
            if self._local.shard.changed and not self._broken.done():
                self._save(sync=False)
            if (keep_from := self.releases.index().keep_from) > trimmed:
                self._local.log.trim(trimmed := keep_from)
