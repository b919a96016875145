"""The worker's asynchronous producers and readers."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterable
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.partitioner import murmur2

from connectors.kafka.config import MAX_MESSAGE_BYTES, Cluster

Headers = list[tuple[str, bytes]]
Outgoing = tuple[bytes | None, bytes | None, Headers]

_BATCH_BYTES = 512 << 10
_TRANSACTION_MS = 15_000
"""A dead worker's open transaction holds up the learning topic's readers for this long at most."""


class Producer:
    """Sends whole batches, which costs a tenth as much per record as `send`."""

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str | None = None,
        compress: bool = True,
        batch_bytes: int = _BATCH_BYTES,
    ) -> None:
        self.client = AIOKafkaProducer(
            **cluster.options,
            enable_idempotence=True,
            transactional_id=transactional_id,
            transaction_timeout_ms=_TRANSACTION_MS,
            compression_type="snappy" if compress else None,  # aiokafka's lz4 is the slow, high-ratio kind.
            max_batch_size=batch_bytes,
            max_request_size=MAX_MESSAGE_BYTES,
            retry_backoff_ms=50,
        )

    async def enqueue(self, topic: str, partition: int, records: Iterable[Outgoing]) -> list[asyncio.Future[Any]]:
        """Returns as soon as their order is fixed. The caller must await every acknowledgement."""
        return [await self.client.send_batch(batch, topic, partition=partition) for batch in self._batches(records)]

    async def deliver(self, topic: str, partition: int, records: Iterable[Outgoing]) -> int:
        """Each batch waits for the last to be acknowledged, so a failure leaves no gap. Returns the next offset."""
        end = 0
        for batch in self._batches(records):
            acknowledged = await (await self.client.send_batch(batch, topic, partition=partition))
            end = acknowledged.offset + batch.record_count()
        return end

    async def close(self) -> None:
        """Gives up on whatever is unsent."""
        await _briefly(self.client.stop())
        await _briefly(self.client.client.close())

    def _batches(self, records: Iterable[Outgoing]) -> Iterable[Any]:
        batch = self.client.create_batch()
        for key, value, headers in records:
            # A batch always takes its first record, whatever its size.
            while batch.append(key=key, value=value, timestamp=None, headers=headers) is None:
                yield batch
                batch = self.client.create_batch()
        if batch.record_count():
            yield batch


@lru_cache(maxsize=1 << 16)
def partition_for(key: bytes, partitions: int) -> int:
    """The one that Kafka's Java client would choose."""
    hashed: int = murmur2(key)
    return (hashed & 0x7FFFFFFF) % partitions


@asynccontextmanager
async def reading(cluster: Cluster, partition: TopicPartition | None, committed: bool = True) -> AsyncIterator[Any]:
    """A consumer outside any group. An offset that is gone raises, so that nothing is skipped unnoticed."""
    consumer = AIOKafkaConsumer(
        **cluster.options,
        enable_auto_commit=False,
        auto_offset_reset="none",
        isolation_level="read_committed" if committed else "read_uncommitted",
    )
    try:
        await consumer.start()
        if partition:
            consumer.assign([partition])
        yield consumer
    finally:
        await _briefly(consumer.stop())


async def _briefly(closing: Coroutine[Any, Any, None]) -> None:
    """With the broker down, closing a client can hang, and go on hanging when it is cancelled."""
    task = asyncio.create_task(closing)
    await asyncio.wait([task], timeout=0.5)
    task.cancel()
