"""What more users and items, and more workers, do to the CPU per event."""

import time
from itertools import islice
from statistics import median

import typer

from benchmarks.contenders import Streamrec
from benchmarks.harness import deployment, peak_mb, report
from benchmarks.traffic import generated
from connectors.kafka.shelf import KafkaShelf
from streamrec.settings import Settings
from streams.loading import load_replica
from streams.releases import Releases
from streams.training.service import TopicLog


def folding_us(settings: Settings, offset: int) -> float:
    """What each worker spends on learning an event, however many workers there are. From `offset` of the log."""
    replica = load_replica(Releases(KafkaShelf(settings.cluster)), settings)
    messages = [message for _, message in TopicLog(settings.cluster).read(offset)]
    for half in (messages[: len(messages) // 2], messages[len(messages) // 2 :]):  # The first loads the kernels.
        started = time.thread_time()
        for message in half:
            replica.fold(message)
    return 1e6 * (time.thread_time() - started) / sum(message.outcomes.get("accepted", 0) for message in half)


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
        for count in workers or [1]:
            system.grow_to(count)
            costs, offset = [], system.end_of(shop.settings.cluster.learning)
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
        folding = folding_us(shop.settings, offset)
        report(folding_us=folding, ceiling_per_second=round(1e6 / folding))


if __name__ == "__main__":
    typer.run(main)
