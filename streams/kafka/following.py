"""Keeping a worker's replica level with the learning topic."""

import asyncio
import logging
from contextlib import suppress

from aiokafka import TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from connectors.kafka.clients import reading
from connectors.kafka.config import Cluster
from streams.messages import LEARNING_FORMAT
from streams.releases import Releases
from streams.replica import Replica

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, cluster: Cluster, replica: Replica, releases: Releases) -> None:
        self.cluster, self.replica, self._releases = cluster, replica, releases
        self.caught_up = asyncio.Event()
        self._moved = asyncio.Condition()

    async def run(self) -> None:
        partition, replica = TopicPartition(self.cluster.learning, 0), self.replica
        async with reading(self.cluster, partition) as reader:
            reader.seek(partition, replica.offset)
            end = (await reader.end_offsets([partition]))[partition]
            while True:
                if replica.offset >= end:
                    self.caught_up.set()
                try:
                    fetched = await reader.getmany(timeout_ms=1000 if self.caught_up.is_set() else 20)
                except OffsetOutOfRangeError:
                    await self._skip_to((await reader.beginning_offsets([partition]))[partition])
                    reader.seek(partition, replica.offset)
                    continue
                for record in fetched.get(partition, ()):
                    replica.fold(LEARNING_FORMAT.decode(record.value))
                    await asyncio.sleep(0)
                replica.offset = await reader.position(partition)
                async with self._moved:
                    self._moved.notify_all()

    async def reach(self, offset: int, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), self._moved:
                await self._moved.wait_for(lambda: self.replica.offset >= offset)

    async def _skip_to(self, first: int) -> None:
        """The log no longer holds the replica's offset; a snapshot should bridge the gap."""
        behind = self.replica.offset < first
        if behind and (blob := await asyncio.to_thread(self._releases.newest_snapshot)):
            self.replica.restore(blob)
        if not behind or self.replica.offset < first:
            log.error("%s lacks offset %d, so the counts miss some events", self.cluster.learning, self.replica.offset)
            self.replica.offset = first
