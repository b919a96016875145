"""Blocking clients, for the commands, the trainer and the shelf."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from connectors.kafka.admin import explained
from connectors.kafka.config import MAX_MESSAGE_BYTES, Cluster

_STALL_SECONDS = 30


class PartitionReader:
    """Reads committed records. Not for several threads at once."""

    def __init__(self, cluster: Cluster, topic: str, partition: int) -> None:
        self.cluster, self.partition = cluster, TopicPartition(topic, partition)
        with explained(cluster):
            self._consumer = KafkaConsumer(
                **cluster.options,
                enable_auto_commit=False,
                isolation_level="read_committed",
                auto_offset_reset="earliest",
                max_partition_fetch_bytes=MAX_MESSAGE_BYTES,
                fetch_max_wait_ms=50,
            )
            self._consumer.assign([self.partition])

    def read(self, offset: int, end: int | None = None) -> Iterator[Any]:
        """From `offset`, or the oldest record after it, up to `end` or the end as it is now."""
        consumer, partition = self._consumer, self.partition
        with explained(self.cluster):
            end = min(end or 2**63, consumer.end_offsets([partition])[partition])
            if offset >= end:
                return
            consumer.seek(partition, offset)
            heard = time.monotonic()
            while consumer.position(partition, 1000 * _STALL_SECONDS) < end:
                if records := consumer.poll(timeout_ms=50).get(partition):
                    yield from (record for record in records if record.offset < end)
                    heard = time.monotonic()
                elif time.monotonic() - heard > _STALL_SECONDS:
                    raise errors.KafkaTimeoutError(f"no answer from {partition.topic}")

    def close(self) -> None:
        self._consumer.close()


@contextmanager
def sender(cluster: Cluster, topic: str) -> Iterator[Callable[[int, str, bytes | None], int]]:
    """Each call takes a partition, a key and a value, and returns the record's offset once it is acknowledged."""

    def send(partition: int, key: str, value: bytes | None) -> int:
        return int(producer.send(topic, value, key.encode(), partition=partition).get().offset)

    with explained(cluster):
        producer = KafkaProducer(**cluster.options, linger_ms=0, allow_auto_create_topics=False)
        try:
            yield send
        finally:
            producer.close(timeout=1)


def subscribe(cluster: Cluster, topics: list[str], from_start: bool) -> Iterator[Any]:
    with explained(cluster):
        start = "earliest" if from_start else "latest"
        yield from KafkaConsumer(*topics, **cluster.options, auto_offset_reset=start, enable_auto_commit=False)
