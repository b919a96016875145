"""Producing a file's records in whole batches. kafka-python takes them one by one, slower than a worker learns."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from aiokafka.errors import KafkaError

from connectors.errors import StreamrecError
from connectors.kafka.admin import describe_topics
from connectors.kafka.clients import Outgoing, Producer, partition_for
from connectors.kafka.config import Cluster

_STALL_SECONDS = 120

Addressed = tuple[str, bytes, bytes]
"""A topic, a key and a value."""


@contextmanager
def bulk_sender(cluster: Cluster) -> Iterator[Callable[[Iterable[Addressed]], None]]:
    """Each call returns once all of its records are acknowledged."""
    topics = describe_topics(cluster)

    def run(work: Awaitable[Any]) -> Any:
        try:
            return loop.run_until_complete(asyncio.wait_for(work, _STALL_SECONDS))
        except (KafkaError, TimeoutError) as error:
            cause = "denies access" if "Authorization" in type(error).__name__ else "did not take every record"
            raise StreamrecError(f"Kafka at {cluster.broker} {cause}: {error!r}") from error

    async def connect() -> Producer:
        # Not every reader of a shop's topics has the codecs.
        await (producer := Producer(cluster, compress=False)).client.start()
        return producer

    async def deliver(records: Iterable[Addressed]) -> None:
        outgoing: dict[tuple[str, int], list[Outgoing]] = defaultdict(list)
        for topic, key, value in records:
            outgoing[topic, partition_for(key, topics[topic].partitions)].append((key, value, []))
        await asyncio.gather(*(producer.deliver(*place, own) for place, own in outgoing.items()))

    with closing(asyncio.new_event_loop()) as loop:
        producer = run(connect())
        try:
            yield lambda records: run(deliver(records))
        finally:
            run(producer.close())
