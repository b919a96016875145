"""From the shop's topics to the events partition of each record's user."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from aiokafka import TopicPartition

from connectors.decoding import Decoder
from connectors.kafka.admin import Described
from connectors.kafka.batches import Fetched
from connectors.kafka.clients import Outgoing, Producer
from connectors.kafka.config import Cluster
from connectors.packing import in_messages
from connectors.records import Event, Forwarded, Record, Rejected, UserUpdate
from streams.kafka.merging import Merger
from streams.messages import ROUTED_FORMAT, Routed, Source
from streams.users.shard import partition_of

HISTORY_MS = 3_600_000
"""Records produced this long before the deployment's first start are history."""
MAX_DEAD_LETTER_BYTES = 900_000
_MAX_DEAD_KEY_BYTES = 16_000
FORWARDED = Source("", -1, "")
"""The source of what one partition sends another. It is written within a checkpoint, so only once."""
_PERSONAL = (Event, UserUpdate)


def time_of(record: Record, received: int) -> int:
    """What to merge by. An event cannot have happened after it was received."""
    return (record.time if record.time < received else received) if isinstance(record, Event) else 0


def forwarding(records: list[Forwarded], partitions: int, now: int) -> Iterator[tuple[int, list[Outgoing]]]:
    """The messages for each events partition."""
    outgoing = defaultdict(list)
    for record in records:
        outgoing[partition_of(record.user, partitions)].append(record)
    for partition, own in outgoing.items():
        groups = in_messages(own, lambda record: len(msgspec.msgpack.encode(record)))
        routed = (Routed(now, [FORWARDED], [(0, 0, record) for record in some]) for some in groups)
        yield partition, [(None, ROUTED_FORMAT.encode(message), []) for message in routed]


class Router:
    """Sends each source partition's records in order and without gaps, so that owners can drop repeats by offset."""

    def __init__(
        self,
        cluster: Cluster,
        producer: Producer,
        topics: Mapping[str, Described],
        first_start: int,
        decoder: Decoder,
    ) -> None:
        self.cluster, self._producer, self.topics, self._decoder = cluster, producer, topics, decoder
        self.merger: Merger[TopicPartition, tuple[Source, Any, Record]] = Merger()
        self.done: dict[TopicPartition, int] = {}
        """Everything before these offsets is acknowledged, so they may be committed."""
        self.source_ids: dict[TopicPartition, str] = {}
        """The topic's id, with a suffix if the partition's offsets have ever gone backwards."""
        self._history_before, self._partitions = first_start - HISTORY_MS, topics[cluster.events].partitions
        self._roles = {topic: role for role, topic in cluster.by_role.items()}

    async def route(self, fetched: Fetched, live: bool) -> set[TopicPartition]:
        """Returns the partitions written to. Once `live`, a backfill no longer holds up the shop's events."""
        lag = {tp: more for tp, more in fetched.lag.items() if not live or tp.topic in self.cluster.event_inputs}
        await self._decoder.prepare(self._framed(fetched))
        for partition, records in fetched.records.items():
            decoded = self._decode(partition, records)
            self.merger.add(partition, (time_of(record, raw.timestamp) for _, raw, record in decoded), decoded)
        outgoing = defaultdict(list)
        for entry in self.merger.release(lag, time.monotonic()):
            record = entry[2]
            if isinstance(record, _PERSONAL):
                outgoing[partition_of(record.user, self._partitions)].append(entry)
            else:  # The catalogue's updates all take one path, which keeps them in order.
                outgoing[0].append(entry)
        await asyncio.gather(*(self._send(partition, entries) for partition, entries in outgoing.items()))
        self.done |= fetched.positions | {partition: held[0][1].offset for partition, held in self.merger.held.items()}
        return {TopicPartition(self.cluster.events, partition) for partition in outgoing}

    def _framed(self, fetched: Fetched) -> Iterator[bytes | None]:
        """Whatever may name a schema. An event's key is never read."""
        for partition, records in fetched.records.items():
            yield from (raw.value for raw in records)
            if self._roles.get(partition.topic) in ("items", "users"):
                yield from (raw.key for raw in records)

    def _decode(self, partition: TopicPartition, records: list[Any]) -> list[tuple[Source, Any, Record]]:
        source = Source(partition.topic, partition.partition, self.source_ids[partition])
        role, place = (
            self._roles.get(source.topic, "events"),
            f"{source.topic}-{source.topic_id[:8]}-{source.partition}",
        )
        decoded: list[tuple[Source, Any, Record]] = []
        for raw in records:
            record = self._decoder.decode(role, raw.key, raw.value, raw.timestamp, f"{place}-{raw.offset}")
            if isinstance(record, Event):
                record.silent = record.silent or 0 <= raw.timestamp < self._history_before
            elif isinstance(record, Rejected):
                record.key = record.key and record.key[:_MAX_DEAD_KEY_BYTES]
                record.value = record.value and record.value[:MAX_DEAD_LETTER_BYTES]
            decoded.append((source, raw, record))
        return decoded

    async def _send(self, partition: int, entries: list[tuple[Source, Any, Record]]) -> None:
        messages = []
        for some in in_messages(entries, _size):
            sources: dict[Source, int] = {}
            records = [(sources.setdefault(source, len(sources)), raw.offset, record) for source, raw, record in some]
            messages.append(ROUTED_FORMAT.encode(Routed(max(raw.timestamp for _, raw, _ in some), [*sources], records)))
        await self._producer.deliver(self.cluster.events, partition, ((None, message, []) for message in messages))


def _size(entry: tuple[Source, Any, Record]) -> int:
    size: int = 400 + entry[1].serialized_key_size + entry[1].serialized_value_size
    return size
