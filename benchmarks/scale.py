"""What more users and items, and more workers, do to the CPU per event."""

from itertools import islice
from statistics import median

import typer

from benchmarks.contenders import Streamrec
from benchmarks.harness import deployment, peak_mb, report
from benchmarks.traffic import generated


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
        system.learn(traffic.visitors)
        system.learn(islice(traffic.events, warm_up))
        for count in workers or [1]:
            system.grow_to(count)
            costs = []
            for _ in range(1 + runs):  # The first fills the caches.
                system.await_training()
                costs.append(system.answer(list(islice(traffic.events, burst))).cpu_us)
            report(
                workers=count,
                cpu_us=median(costs[1:]),
                worker_peak_mb=max(map(peak_mb, system.pids)),
                trainer_peak_mb=max(map(peak_mb, system.trainers())),
                models=system.workers[0].json("/recommendations/anyone")["model"],
            )


if __name__ == "__main__":
    typer.run(main)
