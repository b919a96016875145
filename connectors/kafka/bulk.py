"""Producing a file's records in whole batches. kafka-python takes them one by one, slower than a worker learns."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from aiokafka.errors import KafkaError

from connectors.errors import StreamrecError
from connectors.kafka.admin import is_denial
from connectors.kafka.clients import Outgoing, Producer, partition_for
from connectors.kafka.config import Cluster

_STALL_SECONDS = 120
"""Outlasts a broker's restart. The idempotent producer would retry for ever."""
_BATCH_BYTES = 64 << 10
"""Small enough for a topic with a low `max.message.bytes`, since a batch that is refused is not split."""

Addressed = tuple[str, bytes, bytes]
"""A topic, a key and a value."""


@contextmanager
def bulk_sender(cluster: Cluster) -> Iterator[Callable[[Iterable[Addressed]], None]]:
    """Each call returns once all of its records are acknowledged."""
    with closing(asyncio.new_event_loop()) as loop:
        producer = loop.run_until_complete(_producer(cluster))
        try:
            loop.run_until_complete(_explained(producer.client.start(), f"cannot reach Kafka at {cluster.broker}"))
            yield lambda records: loop.run_until_complete(_deliver(producer, records))
        finally:
            loop.run_until_complete(producer.close())


async def _producer(cluster: Cluster) -> Producer:
    """Made in its event loop. Not every reader of a shop's topics has the codecs."""
    return Producer(cluster, compress=False, batch_bytes=_BATCH_BYTES)


async def _deliver(producer: Producer, records: Iterable[Addressed]) -> None:
    by_topic: dict[str, list[tuple[bytes, bytes]]] = defaultdict(list)
    for topic, key, value in records:
        by_topic[topic].append((key, value))
    for topic, own in by_topic.items():
        await _explained(_deliver_to(producer, topic, own), f"Kafka did not take every record for {topic}")


async def _deliver_to(producer: Producer, topic: str, records: list[tuple[bytes, bytes]]) -> None:
    partitions = len(await producer.client.partitions_for(topic))
    outgoing: dict[int, list[Outgoing]] = defaultdict(list)
    for key, value in records:
        outgoing[partition_for(key, partitions)].append((key, value, []))
    await asyncio.gather(*(producer.deliver(topic, partition, own) for partition, own in outgoing.items()))


async def _explained(work: Awaitable[Any], failure: str) -> None:
    try:
        await asyncio.wait_for(work, _STALL_SECONDS)
    except TimeoutError:
        raise StreamrecError(f"{failure}: no answer in {_STALL_SECONDS} s") from None
    except KafkaError as error:
        raise StreamrecError(f"{failure}: {'it denies access' if is_denial(error) else error}") from error
