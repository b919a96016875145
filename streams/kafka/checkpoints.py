"""A partition's durable state: restoring it from the changelog, and the one order in which it is saved."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any

from aiokafka import TopicPartition
from msgspec import Struct

from connectors.clock import now_ms
from connectors.formats import Format
from connectors.kafka.admin import TOMBSTONE_MS, Described
from connectors.kafka.clients import Outgoing, Producer, reading
from connectors.kafka.config import Cluster
from connectors.records import Rejected
from connectors.store import Store
from models.history import DAY_MS
from streams.kafka.routing import forwarding
from streams.messages import LEARNING_FORMAT, Source
from streams.users.shard import Checkpoint, Shard, prefix_of

_COPY_KEY = b"copy"


class Copy(Struct, array_like=True):
    """How much of which changelog the local store holds, and since when."""

    topic_id: str
    offset: int
    written: int


COPY_FORMAT = Format("local copy", 1, Copy)


class Changelog:
    def __init__(self, cluster: Cluster, topic: Described, partition: int, store: Store) -> None:
        self.cluster, self.partition, self._store = cluster, partition, store
        self._topic_id, self._partitions = topic
        self.producer = Producer(cluster, transactional_id=f"{cluster.group}-{partition}")
        self._prefix = prefix_of(partition)

    async def restore(self) -> None:
        """Fences any earlier owner and settles its last transaction, so that the end read here is final."""
        await self.producer.client.start()
        partition = TopicPartition(self.cluster.changelog, self.partition)
        async with reading(self.cluster, None, committed=False) as everything:
            first = (await everything.beginning_offsets([partition]))[partition]
            end = (await everything.end_offsets([partition]))[partition]
        stored = self._store.get(self._prefix + _COPY_KEY)
        copy = COPY_FORMAT.decode(stored) if stored else Copy("", -1, 0)
        # An old copy may have missed deletions that the changelog no longer shows.
        recent = copy.written > now_ms() - (TOMBSTONE_MS - DAY_MS)
        if not (recent and copy.topic_id == self._topic_id and first <= copy.offset <= end):
            self._store.delete_range(self._prefix, prefix_of(self.partition + 1))
            copy.offset = first
        if copy.offset >= end:
            return
        async with reading(self.cluster, partition) as reader:
            reader.seek(partition, copy.offset)
            while copy.offset < end:
                records = (await reader.getmany(timeout_ms=20)).get(partition, [])
                copy.offset = await reader.position(partition)
                self._store.write([*((self._prefix + r.key, r.value) for r in records), self._copy(copy.offset)])

    async def save(self, shard: Shard, checkpoint: Checkpoint, lists_sent: Awaitable[Any]) -> int:
        """After any failure the shard must be dropped and restored. Returns the learning log's next offset, or 0."""
        # 1. Once the position has moved, nothing would make these lists again.
        await lists_sent
        # 2. State, position, learning, dead letters and records for other partitions become visible together.
        await self.producer.client.begin_transaction()
        changelog_end, learning_end = await self.write(checkpoint)
        await self.commit()
        # 3. The local copy never runs ahead of the changelog.
        self.copy_locally(shard, checkpoint, changelog_end)
        return learning_end

    async def write(self, checkpoint: Checkpoint) -> tuple[int, int]:
        """Awaits every acknowledgement, because aiokafka would commit even after a failed send."""
        cluster, deliver = self.cluster, self.producer.deliver
        ends = await asyncio.gather(
            deliver(cluster.changelog, self.partition, ((key, value, []) for key, value in checkpoint.changes)),
            deliver(cluster.learning, 0, ((None, LEARNING_FORMAT.encode(m), []) for m in checkpoint.learning)),
            deliver(cluster.dead_letters, 0, _dead_letters(checkpoint.dead_letters)),
            *(deliver(cluster.events, *part) for part in forwarding(checkpoint.forwarded, self._partitions, now_ms())),
        )
        return ends[0], ends[1]

    async def commit(self) -> None:
        await self.producer.client.commit_transaction()

    def copy_locally(self, shard: Shard, checkpoint: Checkpoint, changelog_end: int) -> None:
        shard.save(checkpoint, self._copy(changelog_end))

    def _copy(self, offset: int) -> tuple[bytes, bytes]:
        return self._prefix + _COPY_KEY, COPY_FORMAT.encode(Copy(self._topic_id, offset, now_ms()))


def _dead_letters(rejections: list[tuple[Source, int, Rejected]]) -> Iterable[Outgoing]:
    for source, offset, rejected in rejections:
        place = {"topic": source.topic, "partition": source.partition, "offset": offset}
        headers = {"reason": rejected.reason, "detail": rejected.detail} | place
        yield rejected.key, rejected.value, [(name, str(value).encode()) for name, value in headers.items()]
