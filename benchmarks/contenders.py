"""Running systems, each with topics of its own, and what they spend on a burst of events."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kafka import KafkaConsumer, TopicPartition

from benchmarks.harness import cpu_seconds
from benchmarks.traffic import Message
from tests.deployment import Deployment, Worker, eventually

COUNTS_ONLY = "without=hrnn,sdm,ltr,prm,dpg-fbe"
_PEERS = Path(__file__).parent / "peers"
_PYTHONS = {"stock": Path(sys.executable), "quix": Path(sys.prefix, "quix/bin/python")}
_PARTITIONS = 4
_STEP = 100_000


class Cost(NamedTuple):
    cpu_us: float
    """For each event, of every thread."""
    per_second: float
    trainer_us: float


class Contender:
    def __init__(self, shop: Deployment) -> None:
        self.shop, self.pids = shop, []
        self._reader = KafkaConsumer(bootstrap_servers=shop.broker)

    def answer(self, events: list[Message]) -> Cost:
        """Until each has its list in the output topic."""
        return self._cost(self.shop.topics.clicks, events, self._lists)

    def trainers(self) -> list[int]:
        return []

    def _lists(self) -> int:
        partitions = [TopicPartition(self.shop.topics.recommendations, n) for n in range(_PARTITIONS)]
        return sum(self._reader.end_offsets(partitions).values())

    def _cost(self, topic: str, events: list[Message], done: Callable[[], float]) -> Cost:
        goal, trainers = done() + len(events), self.trainers()
        before, started = (cpu_seconds(*self.pids), cpu_seconds(*trainers)), time.monotonic()
        self.shop.produce(topic, events)
        eventually(lambda: done() >= goal, 900, pause=0.2)
        rate = len(events) / (time.monotonic() - started)
        time.sleep(0.6)  # The last checkpoint, and learning from it.
        worker, trainer = cpu_seconds(*self.pids) - before[0], cpu_seconds(*trainers) - before[1]
        return Cost(1e6 * worker / len(events), rate, 1e6 * trainer / len(events))


class Streamrec(Contender):
    def __init__(self, shop: Deployment, *assignments: str) -> None:
        super().__init__(shop)
        shop.assignments += ["surfaces=next_item", *assignments]
        self.workers: list[Worker] = []
        self.grow_to(1)

    def grow_to(self, count: int) -> None:
        self.workers += [self.shop.start(state=str(n), trainer=True) for n in range(len(self.workers), count)]
        eventually(lambda: all(w.ready(600).metric("partitions") == _PARTITIONS // count for w in self.workers), 600)
        self.pids = [worker.process.pid for worker in self.workers]

    def stock(self, catalogue: list[Message]) -> None:
        self._cost(self.shop.topics.items, catalogue, self._learned)

    def learn(self, events: Iterator[Message]) -> list[Cost]:
        """As history, a step at a time."""
        steps = iter(lambda: list(islice(events, _STEP)), [])
        return [self._cost(self.shop.settings.cluster.history, step, self._learned) for step in steps]

    def await_training(self) -> None:
        """Until the trainer has nothing to do, and its last version is being served."""

        def rests() -> bool:
            before = cpu_seconds(*self.pids, *self.trainers())
            time.sleep(2)
            return cpu_seconds(*self.pids, *self.trainers()) - before < 0.2

        eventually(rests, 1800)

    def trainers(self) -> list[int]:
        return [child.pid for worker in self.workers for child in worker.children()]

    def _learned(self) -> float:
        return self.workers[0].metric("deployment_records")


@contextmanager
def peer(shop: Deployment, name: str) -> Iterator[Contender]:
    contender, topics = Contender(shop), shop.topics
    shop.create_topics(**{topics.recommendations: _PARTITIONS})
    arguments = (shop.broker, topics.clicks, topics.recommendations, shop.folder / "state")
    with subprocess.Popen([_PYTHONS[name], _PEERS / f"{name}.py", *arguments]) as process:
        contender.pids = [process.pid]
        try:
            yield contender
        finally:
            process.kill()
