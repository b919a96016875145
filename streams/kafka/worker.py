"""The Kafka worker: a member of the group, which serves whatever partitions it is given."""

import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path

from aiokafka import TopicPartition
from aiokafka.errors import IllegalStateError, KafkaError

from connectors.clock import now_ms
from connectors.decoding import Decoder
from connectors.errors import StreamrecError
from connectors.formats import Format
from connectors.http.backend import Submission, Unavailable
from connectors.http.messages import Receipt, Refusal
from connectors.http.panels import Worker
from connectors.kafka.admin import Unreachable, describe_topics, ensure_topics, is_denial
from connectors.kafka.batches import Fetched, KafkaApp
from connectors.kafka.clients import Producer
from connectors.kafka.config import Cluster
from connectors.kafka.directory import Directory
from connectors.kafka.shelf import KafkaShelf
from connectors.records import Event, ItemUpdate, Record, Rejected, UserUpdate, id_of
from connectors.store import Store, StoreDamaged
from connectors.tasks import root_cause, stop_tasks, until_first
from streams.agents import add_agents
from streams.config import EngineConfig
from streams.kafka.following import Follower
from streams.kafka.ownership import Owner
from streams.kafka.routing import Router
from streams.kafka.tenure import Tenure
from streams.releases import Releases
from streams.serving.service import Service
from streams.serving.supervision import TrainerChild
from streams.users.shard import Shard, partition_of

log = logging.getLogger(__name__)

DEPLOYMENT_FORMAT = Format("deployment", 1, tuple[int, int])
"""When the deployment first started, and among how many partitions its users are divided."""
_HANDOVER_SECONDS = 4
_SUBMIT_SECONDS = 10


class KafkaWorker(Service):
    def __init__(
        self,
        config: EngineConfig,
        state: Path,
        trainer: TrainerChild | None,
        decoder: Decoder,
        cluster: Cluster,
        from_start: bool,
    ) -> None:
        super().__init__(config, state, trainer, decoder)
        self.cluster, self.deployment, self._from_start = cluster, cluster.group, from_start
        self._store = Store(state / cluster.group)
        self.directory = Directory(cluster.events)
        self._app = KafkaApp(cluster, state, self)
        add_agents(self._app, self._app.batch_topic(*cluster.inputs), self._app.batch_topic(cluster.events), self)
        self._tenure: Tenure | None = None
        self._serving: asyncio.Task[None] | None = None
        self._fatal: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._stopping = False

    async def run(self, stop: asyncio.Event) -> None:
        await until_first(asyncio.to_thread(self._load), stop.wait())
        if stop.is_set():
            return
        self._follower = Follower(self.cluster, self.engine.replica, self.releases)
        try:
            await until_first(self._follower.run(), self.adopt_versions(), self.take_samples(), self._participate(stop))
        except KafkaError as error:
            raise _explained(error) from error
        finally:
            self.host_trainer(False)

    async def route(self, inputs: Fetched) -> set[TopicPartition]:
        assert self._tenure
        return await self._tenure.router.route(inputs, live=self.ready)

    async def recommend(self, events: Fetched) -> None:
        assert self._tenure
        await self._tenure.owner.recommend(events)

    def assigned(self, partitions: set[TopicPartition]) -> None:
        if not self._stopping:
            self.host_trainer(TopicPartition(self.cluster.events, 0) in partitions)
            self._serving = asyncio.create_task(self._serve(partitions))

    async def revoked(self) -> None:
        """Lets the batch and a last checkpoint finish. Cutting them short loses nothing, and only repeats lists."""
        if serving := self._serving:
            if self._tenure:
                self._tenure.owner.closing = True
                await asyncio.wait([serving], timeout=_HANDOVER_SECONDS)
            await stop_tasks([serving])

    def shard_of(self, user: str) -> Shard:
        shard = self._tenure and self._tenure.owner.shards.get(partition_of(user, self._partitions))
        if not shard:
            raise Unavailable("the workers are rebalancing, and this user is changing hands")
        return shard

    def holder_of(self, user: str) -> str | None:
        self.require_ready()
        partition, directory = partition_of(user, self._partitions), self.directory
        if self._tenure and partition in self._tenure.owner.shards:
            return None
        holder = directory.holder_of(partition)
        if sum(url == holder for url, _ in directory.workers) > 1:
            raise Unavailable(f"several workers advertise {holder}: give each its own `advertise` and a token")
        return None if holder == directory.own else holder

    def workers(self) -> list[Worker]:
        return [Worker(url, partitions, url == self.directory.own) for url, partitions in self.directory.workers]

    async def submit(self, submission: Submission) -> Receipt:
        """Produces the valid records to the input topics."""
        if (tenure := self._tenure) is None:
            raise Unavailable("the workers are rebalancing, or Kafka cannot be reached")
        topics, receipt, sent = self.cluster.by_role, Receipt(), []
        role, values, key = submission
        await self.decoder.prepare(values, wait=False)
        records = [self.decoder.decode(role, key, value, 0, "") for value in values]
        try:
            async with asyncio.timeout(_SUBMIT_SECONDS):
                for index, (value, record) in enumerate(zip(values, records, strict=True)):
                    if isinstance(record, Rejected):
                        receipt.rejected.append(Refusal(index, record.reason, record.detail))
                        self.watch.reject(record, "HTTP")
                    else:
                        sent.append(await tenure.owner.lists.client.send(topics[role], value, _kafka_key(record)))
                receipt.queued = len(await asyncio.gather(*sent))
        except (KafkaError, TimeoutError) as error:
            raise Unavailable(f"Kafka did not take the records: {error!r}") from error
        return receipt

    def _load(self) -> None:
        ensure_topics(self.cluster, self.config.sessions.retention_ms)
        try:
            self._store.open()
        except StoreDamaged as error:
            self._rebuild(error)
        shelf, partitions = KafkaShelf(self.cluster), describe_topics(self.cluster)[self.cluster.events].partitions
        if not (stored := shelf.get("deployment")):
            shelf.put("deployment", stored := DEPLOYMENT_FORMAT.encode((now_ms(), partitions)))
        self._first_start, self._partitions = DEPLOYMENT_FORMAT.decode(stored)
        self.load(Releases(shelf))

    async def _participate(self, stop: asyncio.Event) -> None:
        await until_first(self._follower.caught_up.wait(), stop.wait())
        if stop.is_set():
            return
        try:
            await self._app.start()
            await until_first(stop.wait(), asyncio.shield(self._fatal), self._app.wait_until_stopped())
            if not stop.is_set():
                raise StreamrecError(f"the Kafka consumer stopped: {self._app.crash_reason!r}")
        finally:
            self._stopping, self.ready = True, False
            await self.revoked()
            await asyncio.wait([asyncio.create_task(self._app.batches.leave())], timeout=1.5)

    async def _serve(self, partitions: set[TopicPartition]) -> None:
        try:
            try:
                await self._hold(partitions)
            except Exception as error:
                await self._recover(root_cause(error))
        except Exception as error:
            self._fatal.set_exception(_explained(error) if isinstance(error, KafkaError) else error)

    async def _recover(self, error: BaseException) -> None:
        """Only a new assignment makes this worker the owner again: new producers now could fence the rightful one."""
        if isinstance(error, StoreDamaged):
            self._rebuild(error)
        elif isinstance(error, _PASSING) and not is_denial(error):
            log.warning("rejoining the group after %r", error)
        else:
            raise error
        await asyncio.sleep(0.5)
        await self._app.batches.rejoin()

    async def _hold(self, partitions: set[TopicPartition]) -> None:
        cluster, topics = self.cluster, await asyncio.to_thread(describe_topics, self.cluster)
        if missing := [name for name in (*cluster.inputs, *cluster.outputs.values()) if name not in topics]:
            raise ConnectionResetError(f"the topic {missing[0]} is gone")
        if {topics[cluster.events].partitions, topics[cluster.changelog].partitions} != {self._partitions}:
            raise StreamrecError(f"{cluster.events} and {cluster.changelog} must keep {self._partitions} partitions")
        async with AsyncExitStack() as stack:
            # Lists are not compressed: not every subscriber has the codecs.
            routed, lists = Producer(cluster), Producer(cluster, compress=False)
            owner = Owner(cluster, topics, self, self._follower, lists)
            stack.push_async_callback(lambda: asyncio.gather(routed.close(), lists.close(), owner.close()))
            await routed.client.start()
            await lists.client.start()
            router = Router(cluster, routed, topics, self._first_start, self.decoder)
            tenure = Tenure(self._app.batches, partitions, router, owner, self.metrics)
            await tenure.begin(self._store, None if self._from_start else self._first_start)
            log.info("serving partitions %s", sorted(owner.shards))
            self._tenure = tenure
            try:
                await until_first(tenure.serve(), self._await_readiness(tenure))
            finally:
                self._tenure = None
                self.metrics.partitions.set(0)

    async def _await_readiness(self, tenure: Tenure) -> None:
        await tenure.caught_up()
        await self._follower.reach(tenure.owner.learning_end, timeout=30)
        self.become_ready()
        await asyncio.Future()

    def _rebuild(self, error: StoreDamaged) -> None:
        log.warning("%s; rebuilding it from Kafka", error)
        self._store.start_afresh()


_PASSING = (KafkaError, IllegalStateError, ConnectionError, TimeoutError, Unreachable)


def _kafka_key(record: Record) -> bytes:
    """Keeps the records of one user or item in order, and names what a null record deletes."""
    if isinstance(record, Event | UserUpdate):
        return id_of(record.user).encode()
    return record.item_id.encode() if isinstance(record, ItemUpdate) else b""


def _explained(error: KafkaError) -> StreamrecError:
    cause = "Kafka denies access" if is_denial(error) else "Kafka failed"
    return StreamrecError(f"{cause}: {error}")
