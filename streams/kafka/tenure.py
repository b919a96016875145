"""A worker's time with one assignment of partitions: restore, seek, then fetch and deliver until told to stop."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress
from operator import methodcaller
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata

from connectors.kafka.admin import Described, describe_topics
from connectors.kafka.batches import BatchConsumer, Fetched, committed_offsets
from connectors.store import Store
from connectors.tasks import until_first
from streams.kafka.ownership import Owner
from streams.kafka.routing import Router
from streams.serving.metrics import Metrics

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_TOPIC_CHECK_SECONDS = 30.0
_IDLE_SECONDS = 0.5
"""How long a fetch waits with nothing in hand. A record ends the wait at once."""
_BUSY_SECONDS = 0.02
"""The same while records are due, or held for merging: a slow broker must not hold up what is ready."""
_PROMPT_SECONDS = 0.008
"""The same with inputs waiting to be routed: about one round trip, since they are delayed by it."""


class Tenure:
    def __init__(
        self, consumer: BatchConsumer, partitions: set[TopicPartition], router: Router, owner: Owner, metrics: Metrics
    ) -> None:
        self.router, self.owner, self.cluster = router, owner, owner.cluster
        self._consumer, self._metrics = consumer, metrics
        self._events = {partition for partition in partitions if partition.topic == self.cluster.events}
        self._inputs = partitions - self._events
        self._committed: dict[TopicPartition, int] = {}
        self._topics: Mapping[str, Described] = router.topics
        self._lag: dict[TopicPartition, int | None] = {}

    async def begin(self, store: Store, start_at: int | None) -> None:
        """An input with no committed offset starts at the time `start_at`, or at its beginning."""
        await self.owner.restore({partition.partition for partition in self._events}, store)
        self._metrics.partitions.set(len(self._events))
        if self._inputs or self._events:
            await self._consumer.call(lambda consumer: self._seek(consumer, start_at))

    async def serve(self) -> None:
        """Returns after `owner.closing` is set and the last checkpoint is saved."""
        await until_first(self._turns(), self._checkpoints(), self._commits(), self._watch_topics())

    async def caught_up(self) -> None:
        """Waits until what is now in the inputs has been routed, and then until that has been served and saved."""
        for partitions, done in ((self._inputs, self.router.done), (self._events, self.owner.done)):
            if partitions:
                ends = await self._consumer.call(methodcaller("end_offsets", partitions))
                while any(done.get(partition, 0) < end for partition, end in ends.items()):
                    await asyncio.sleep(0.05)

    async def _seek(self, consumer: Any, start_at: int | None) -> None:
        partitions = [*self._inputs, *self._events]
        committed = await committed_offsets(consumer, self._inputs)
        first, end = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        for partition in partitions:
            last, source_id, offset = committed.get(partition), self._topics[partition.topic].id, None
            if partition in self._events:
                offset = self.owner.shards[partition.partition].position or None
            elif last and last.metadata.partition("+")[0] in ("", source_id):
                offset, source_id = last.offset, last.metadata or source_id
            elif start_at and not last and partition.topic in self.cluster.event_inputs:
                found = (await consumer.offsets_for_times({partition: start_at}))[partition]
                offset = found.offset if found else end[partition]

            if offset is not None and offset < first[partition]:
                lost = first[partition] - offset
                log.error("%d offsets of %s[%d] expired before they were read", lost, *partition)
                self._metrics.expired.labels(partition.topic).inc(lost)
            elif offset is not None and offset > end[partition]:
                log.error("Kafka has lost the end of %s[%d], which is read again from its start", *partition)
                offset, source_id = None, f"{source_id}+{offset}"
            self.router.source_ids[partition] = source_id
            consumer.seek(partition, max(offset or 0, first[partition]))

    async def _turns(self) -> None:
        owner, waiting = self.owner, Fetched({}, {}, {})
        while not owner.closing:
            fetched = waiting.then(await self._fetch(_PROMPT_SECONDS if waiting.records else _IDLE_SECONDS))
            routed_to, waiting = await self._deliver(fetched.only(self._inputs), self.router.done), Fetched({}, {}, {})
            if routed_to and routed_to & self._events and not owner.closing:
                # What has just been routed would otherwise wait out a whole batch.
                later = await self._fetch(_BUSY_SECONDS)
                fetched, waiting = fetched.then(later), later.only(self._inputs)
            positions = {partition: owner.shards[partition.partition].position for partition in self._events}
            await self._deliver(fetched.only(self._events), positions)
        await owner.checkpoint()
        await self._commit()

    async def _fetch(self, timeout: float) -> Fetched:
        held = self.router.merger.held.keys() | self.owner.merger.held.keys()
        wanted, timeout = (self._inputs | self._events) - held, min(timeout, _BUSY_SECONDS) if held else timeout
        if not wanted:
            await asyncio.sleep(timeout)
        fetched = await self._consumer.fetch(wanted, timeout)
        self._lag = fetched.lag
        return fetched

    async def _deliver(self, fetched: Fetched, reached: Mapping[TopicPartition, int]) -> Any:
        if fetched.positions and (fetched.records or fetched.positions != reached):
            return await self._consumer.deliver(next(iter(fetched.positions)), fetched)
        return None

    async def _checkpoints(self) -> None:
        while True:
            await asyncio.sleep(self.cluster.config.checkpoint_seconds)
            await self.owner.checkpoint()

    async def _commits(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_SECONDS)
            self._metrics.set_lag((partition.topic, more or 0) for partition, more in self._lag.items())
            await self._commit()

    async def _commit(self) -> None:
        """Inputs resume from these offsets. For the events partitions they only serve lag tools."""
        done = self.router.done | self.owner.done
        if done != self._committed:
            offsets = {tp: OffsetAndMetadata(offset, self.router.source_ids[tp]) for tp, offset in done.items()}
            with suppress(KafkaError):  # Owners drop whatever is routed twice as a result.
                await self._consumer.call(lambda consumer: consumer.commit(offsets))
                self._committed = done

    async def _watch_topics(self) -> None:
        while True:
            await asyncio.sleep(_TOPIC_CHECK_SECONDS)
            topics = await asyncio.to_thread(describe_topics, self.cluster)
            if changed := [name for name in self.cluster.inputs if topics.get(name) != self._topics[name]]:
                raise ConnectionResetError(f"the topic {changed[0]} has changed")
