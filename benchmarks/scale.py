"""What more users and items, and more workers, do to the CPU per event."""

import time
from itertools import islice
from statistics import median

import typer

from benchmarks.contenders import Streamrec
from benchmarks.harness import deployment, peak_mb, report
from benchmarks.traffic import generated
from connectors.kafka.blocking import PartitionReader
from connectors.kafka.config import Cluster
from connectors.kafka.shelf import KafkaShelf
from streams.loading import load_replica
from streams.messages import LEARNING_FORMAT
from streams.releases import Releases
from streams.replica import Replica


def folding_us(cluster: Cluster, replica: Replica) -> float:
    """What every worker spends on decoding and learning an event. The log's first half only warms `replica` up."""
    records = list(PartitionReader(cluster, cluster.learning, 0).read(replica.offset))
    for half in (records[: len(records) // 2], records[len(records) // 2 :]):
        events, started = replica.outcomes["accepted"], time.thread_time()
        for record in half:
            replica.fold(LEARNING_FORMAT.decode(record.value))
    return 1e6 * (time.thread_time() - started) / (replica.outcomes["accepted"] - events)


def main(
    users: int = 500_000,
    items: int = 50_000,
    workers: list[int] | None = None,
    warm_up: int = 150_000,
    burst: int = 50_000,
    runs: int = 3,
) -> None:
    """--workers may be repeated, rising: 1, 2 or 4."""
    traffic = generated(users, items)
    with deployment() as (shop, _):
        system = Streamrec(shop)
        system.stock(traffic.catalogue)
        report(measure="history of one-time visitors, last step", **system.learn(traffic.visitors)[-1]._asdict())
        system.learn(islice(traffic.events, warm_up))
        replica = load_replica(Releases(KafkaShelf(cluster := shop.settings.cluster)), shop.settings)
        for count in workers or [1]:
            system.grow_to(count)
            costs = []
            for _ in range(1 + runs):  # The first fills the caches.
                system.await_training()
                costs.append(system.answer(list(islice(traffic.events, burst))).cpu_us)
            report(
                workers=count,
                cpu_us=median(costs[1:]),
                each=[round(cost) for cost in costs[1:]],
                worker_peak_mb=max(map(peak_mb, system.pids)),
                trainer_peak_mb=max(map(peak_mb, system.trainers())),
                models=system.workers[0].json("/recommendations/anyone")["model"],
            )
        system.await_training()
        folding = folding_us(cluster, replica)
        report(folding_us=folding, ceiling_per_second=round(1e6 / folding))


if __name__ == "__main__":
    typer.run(main)
