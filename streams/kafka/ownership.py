"""Serving the events partitions that a worker owns."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from aiokafka import TopicPartition

from connectors.clock import now_ms
from connectors.kafka.admin import Described
from connectors.kafka.batches import Fetched
from connectors.kafka.clients import Outgoing, Producer, partition_for
from connectors.kafka.config import Cluster
from connectors.lists import Recommendations, encode_list
from connectors.store import Store
from streams.engine import BATCH
from streams.kafka.checkpoints import Changelog
from streams.kafka.following import Follower
from streams.kafka.merging import Merger
from streams.kafka.routing import FORWARDED, time_of
from streams.messages import ROUTED_FORMAT, Source
from streams.serving.service import Service
from streams.users.intake import Delivery
from streams.users.shard import Shard, prefix_of

_CHECKPOINT_SECONDS = 30
"""A checkpoint that takes longer has failed."""
_PATIENCE = 20
"""Learning through Kafka takes a round trip, so this many times more events go by unlearned than without it."""


class Owner:
    def __init__(
        self, cluster: Cluster, topics: Mapping[str, Described], service: Service, follower: Follower, lists: Producer
    ) -> None:
        self.cluster, self._topics, self._service, self._follower = cluster, topics, service, follower
        self.shards: dict[int, Shard] = {}
        self.changelogs: dict[int, Changelog] = {}
        self.merger: Merger[TopicPartition, tuple[Delivery, int, int]] = Merger()
        """Each delivery with the offset and the time of the message that carried it."""
        self.done: dict[TopicPartition, int] = {}
        self.learning_end = 0
        self.closing = False
        self.lists = lists
        self._unacknowledged: list[asyncio.Future[Any]] = []
        self._unlearned = 0
        self._emitting, self._saving = asyncio.Lock(), asyncio.Lock()
        self._failure: BaseException | None = None

    async def restore(self, partitions: set[int], store: Store) -> None:
        for other in set(range(self._topics[self.cluster.events].partitions)) - partitions:
            store.delete_range(prefix_of(other), prefix_of(other + 1))
        topic = self._topics[self.cluster.changelog]
        self.changelogs = {number: Changelog(self.cluster, topic, number, store) for number in partitions}
        async with asyncio.TaskGroup() as group:
            for changelog in self.changelogs.values():
                group.create_task(changelog.restore())
        config = self._service.config
        self.shards = {n: Shard(n, store, config, topic.partitions) for n in partitions}
        self.done = {TopicPartition(self.cluster.events, n): shard.position for n, shard in self.shards.items()}

    async def recommend(self, fetched: Fetched) -> None:
        for partition, records in fetched.records.items():
            entries = self._unpack(self.shards[partition.partition], records)
            self.merger.add(partition, (time_of(entry[0].record, entry[2]) for entry in entries), entries)
        entries, at = self.merger.release(fetched.lag, time.monotonic()), 0
        while at < len(entries):
            if self.closing:
                return  # The positions stay behind, and the watermarks say what is done.
            patience = _PATIENCE * self._service.engine.patience
            some = entries[at : at + min(BATCH, patience)]
            async with self._emitting:
                with self._fatal_to_checkpoints():
                    await self._emit(self._service.process(_unseen(some), received=some[0][2]))
            at, self._unlearned = at + len(some), self._unlearned + len(some)
            if self._unlearned >= patience:
                await self.checkpoint()
                await self._follower.reach(self.learning_end, timeout=0.5)
            await asyncio.sleep(0)
        positions = fetched.positions | {partition: held[0][1] for partition, held in self.merger.held.items()}
        for partition, position in positions.items():
            self.shards[partition.partition].position = position

    async def checkpoint(self) -> None:
        """Saves every shard that changed, while events go on being served."""
        async with self._saving:
            async with self._emitting:
                if self._failure:
                    raise self._failure
                now = now_ms()
                for shard in self.shards.values():
                    shard.expire_idle(now)
                taken = [(shard, shard.take(now)) for shard in self.shards.values() if shard.changed]
                sent, self._unacknowledged, self._unlearned = asyncio.gather(*self._unacknowledged), [], 0
            saves = (self.changelogs[shard.partition].save(shard, checkpoint, sent) for shard, checkpoint in taken)
            with self._fatal_to_checkpoints():
                async with asyncio.timeout(_CHECKPOINT_SECONDS):
                    ends = await _all(saves)
            for shard, checkpoint in taken:
                self.done[TopicPartition(self.cluster.events, shard.partition)] = checkpoint.position
                self._service.saved(checkpoint)
            self.learning_end = max([self.learning_end, *ends])

    async def close(self) -> None:
        await asyncio.gather(*(changelog.producer.close() for changelog in self.changelogs.values()))

    def _unpack(self, shard: Shard, records: list[Any]) -> list[tuple[Delivery, int, int]]:
        entries = []
        for raw in records:
            routed = ROUTED_FORMAT.decode(raw.value)
            if routed.sources == [FORWARDED]:  # These are known by their own place in the events partition.
                routed.sources = [Source(raw.topic, raw.partition, self._topics[raw.topic].id)]
                routed.records = [(0, raw.offset << 20 | i, entry[2]) for i, entry in enumerate(routed.records)]
            for source, offset, record in routed.records:
                entries.append((Delivery(shard, record, routed.sources[source], offset), raw.offset, routed.time))
        return entries

    async def _emit(self, lists: list[Recommendations]) -> None:
        outgoing: dict[tuple[str, int], list[Outgoing]] = defaultdict(list)
        for made in lists:
            topic, key = self.cluster.outputs[made.surface], made.key.encode()
            outgoing[topic, partition_for(key, self._topics[topic].partitions)].append((key, encode_list(made), []))
        for (topic, partition), records in outgoing.items():
            self._unacknowledged += await self.lists.enqueue(topic, partition, records)

    @contextmanager
    def _fatal_to_checkpoints(self) -> Iterator[None]:
        """A batch or a checkpoint that stops halfway leaves shards that must never be saved."""
        try:
            yield
        except BaseException as error:
            self._failure = error if isinstance(error, Exception) else ConnectionAbortedError("interrupted")
            raise


def _unseen(entries: list[tuple[Delivery, int, int]]) -> list[Delivery]:
    """Drops what a router has sent twice, and what is read again because a checkpoint fell within a fetch."""
    unseen = []
    for delivery, _, _ in entries:
        watermarks, source = delivery.shard.watermarks, delivery.source
        if delivery.offset > watermarks.get(source, -1):
            watermarks[source] = delivery.offset
            unseen.append(delivery)
    return unseen


async def _all(saves: Iterable[Coroutine[Any, Any, int]]) -> list[int]:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(save) for save in saves]
    return [task.result() for task in tasks]
