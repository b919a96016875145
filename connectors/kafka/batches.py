"""Faust, one event per fetch. Every use of Faust's and aiokafka's internals is in this file.

Stock Faust hands records to an agent one by one, acknowledges those whose agent raised, reads aborted transactions,
and commits offsets on its own schedule. Here it keeps its agents, its consumer thread and its group membership,
while the worker decides when to fetch, where to seek and what to commit.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

import aiokafka
import faust
from aiokafka import TopicPartition
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from faust.types.tuples import ConsumerMessage

from connectors.kafka.config import Cluster
from connectors.kafka.directory import Directory
from connectors.tasks import stop_tasks

T = TypeVar("T")

_FETCH_WAIT_MS = 250
_FETCH_BYTES = 512 << 10
_OTHER_BROKERS_SECONDS = 0.003


@dataclass
class Parcel:
    """The value of a Faust event. Whoever sent it gets the agent's result, or its exception."""

    content: Any
    done: asyncio.Future[Any] = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    async def hand_to(self, step: Callable[[Any], Awaitable[Any]]) -> None:
        if self.done.cancelled():
            return
        # A sender that gives up stops the step, and the agent carries on with the next parcel.
        work = asyncio.ensure_future(step(self.content))
        await asyncio.wait([work, self.done], return_when=asyncio.FIRST_COMPLETED)
        await stop_tasks([work])
        error = ConnectionAbortedError("the step was cancelled") if work.cancelled() else work.exception()
        if self.done.done():
            return
        if error:
            self.done.set_exception(error)
        else:
            self.done.set_result(work.result())


class Fetched(NamedTuple):
    records: dict[TopicPartition, list[Any]]
    positions: dict[TopicPartition, int]
    lag: dict[TopicPartition, int | None]
    """How much more each partition holds; None before the broker has said."""

    def only(self, partitions: Iterable[TopicPartition]) -> "Fetched":
        wanted = set(partitions)
        parts: list[Any] = [{tp: value for tp, value in part.items() if tp in wanted} for part in self]
        return Fetched(*parts)

    def then(self, later: "Fetched") -> "Fetched":
        records = {tp: self.records.get(tp, []) + more for tp, more in later.records.items()}
        return Fetched(self.records | records, later.positions, later.lag)


class Member(Protocol):
    directory: Directory

    def assigned(self, partitions: set[TopicPartition]) -> None:
        """Must return at once: no heartbeats are sent until it does."""

    async def revoked(self) -> None: ...


async def committed_offsets(consumer: Any, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, Any]:
    """With their metadata, which aiokafka's `committed` leaves out."""
    found = await consumer._coordinator.fetch_committed_offsets(list(partitions))
    return {partition: committed for partition, committed in found.items() if committed.offset >= 0}


async def one_answer_each(consumer: Any, wanted: set[TopicPartition], timeout: float) -> dict[TopicPartition, Any]:
    """From each broker. No request is sent after it: the answer would go stale during a batch, and hold up the next."""
    records: dict[TopicPartition, Any] = {}
    waiting, leader_of = set(wanted), consumer._client.cluster.leader_for_partition
    # A broker has one request at a time, which must not outlast this call by much if it leaves partitions out.
    consumer._fetcher._fetch_max_wait_ms = min(round(1000 * timeout), _FETCH_WAIT_MS)
    consumer.resume(*waiting)
    while waiting and (more := await consumer.getmany(*waiting, timeout_ms=1000 * timeout)):
        brokers = set(map(leader_of, more))
        consumer.pause(*(answered := {partition for partition in waiting if leader_of(partition) in brokers}))
        records, waiting, timeout = records | more, waiting - answered, _OTHER_BROKERS_SECONDS
    consumer.pause(*waiting)
    return records


class _Thread(driver.AIOKafkaConsumerThread):
    def _create_consumer(self, loop: asyncio.AbstractEventLoop) -> Any:
        assert isinstance(self.app, KafkaApp)
        cluster = self.app.cluster
        session_ms = round(1000 * cluster.config.session_timeout_seconds)
        return aiokafka.AIOKafkaConsumer(
            **cluster.options,
            group_id=cluster.group,
            partition_assignment_strategy=[self.app.member.directory],
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=session_ms // 8,
            rebalance_timeout_ms=30_000,
            max_poll_interval_ms=3_600_000,  # Restoring a large state fetches nothing.
            max_partition_fetch_bytes=_FETCH_BYTES,
            consumer_timeout_ms=_FETCH_WAIT_MS,
            metadata_max_age_ms=30_000,
        )


class BatchConsumer(driver.Consumer):
    app: "KafkaApp"

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.app.member.revoked()

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await self.app.topics.on_partitions_assigned(assigned)
        self.app.rebalancing = False
        self.app.member.assigned({TopicPartition(*tp) for tp in assigned})

    async def verify_all_partitions_active(self) -> None:
        """Faust's check reads the per-record bookkeeping that is bypassed here."""

    def track_message(self, message: Any) -> None:
        """Likewise."""

    def ack(self, message: Any) -> bool:
        return False

    async def call(self, action: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
        """Runs `action` with the aiokafka consumer, in its thread."""
        thread = self._thread
        running = asyncio.run_coroutine_threadsafe(action(thread._ensure_consumer()), thread.thread_loop)
        return await asyncio.wrap_future(running)

    async def fetch(self, wanted: set[TopicPartition], timeout: float) -> Fetched:
        async def fetch(consumer: Any) -> Fetched:
            records = await one_answer_each(consumer, wanted, timeout)
            positions, lag = {}, {}
            for tp in consumer.assignment():
                state = consumer._subscription.subscription.assignment.state_value(tp)
                if state.has_valid_position:
                    positions[tp] = state.position
                lag[tp] = None if state.lso is None or tp not in positions else max(0, state.lso - state.position)
            return Fetched(records, positions, lag)

        return await self.call(fetch)

    async def deliver(self, partition: TopicPartition, content: Any) -> Any:
        """To the agent of `partition`'s topic; returns its result."""
        parcel, tp = Parcel(content), TP(*partition)
        value: Any = parcel
        generation = self.app.consumer_generation_id
        await self.callback(
            ConsumerMessage(*tp, 0, time.time(), 0, None, None, value, None, 0, 0, tp, generation_id=generation)
        )
        return await parcel.done

    async def rejoin(self) -> None:
        async def rejoin(consumer: Any) -> None:
            consumer._coordinator.request_rejoin()

        await self.call(rejoin)

    async def leave(self) -> None:
        await self.call(lambda consumer: consumer.stop())


class _Transport(driver.Transport):
    Consumer = BatchConsumer


class _AsIs(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class LocalApp(faust.App):
    """Agents on in-memory channels. Faust's tables, producer and web server are never started."""

    def __init__(self, name: str, folder: Path) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(name, datadir=folder, web_enabled=False, topic_disable_leader=True, loop=loop)

    def on_init_dependencies(self) -> Iterable[Any]:
        return [self.agents]

    async def on_first_start(self) -> None:
        """Faust would create folders for its tables."""

    async def on_start(self) -> None:
        self.finalize()
        self.flow_control.resume()

    async def on_started(self) -> None:
        """Faust would wait for its tables."""

    async def on_stop(self) -> None:
        """Faust would commit offsets."""

    async def deliver(self, channel: Any, content: Any) -> Any:
        await channel.put(parcel := Parcel(content))
        return await parcel.done


class KafkaApp(LocalApp):
    def __init__(self, cluster: Cluster, folder: Path, member: Member) -> None:
        self.cluster, self.member = cluster, member
        super().__init__(cluster.group, folder)

    @property
    def batches(self) -> BatchConsumer:
        assert isinstance(self.consumer, BatchConsumer)
        return self.consumer

    def batch_topic(self, *names: str) -> Any:
        return self.topic(*names, schema=_AsIs())

    def on_init_dependencies(self) -> Iterable[Any]:
        tables: Any = self.tables
        tables._tables_registered.set()
        return [self.consumer, self.agents, self.topics]

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)
