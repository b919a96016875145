"""streamrec beside its peers on one broker. They take turns, and each figure is the median of the turns."""

import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import typer

from benchmarks import latency
from benchmarks.contenders import COUNTS_ONLY, Contender, Streamrec, peer
from benchmarks.harness import cpu_seconds, deployment, report, sharing
from benchmarks.traffic import from_log, generated

_STOCK_SHARE = 5
"""The stock pipeline gets one event in this many, to keep the run short."""
_PACED_SECONDS, _REQUESTS, _IDLE_SECONDS = 10, 1000, 10


def main(
    events: Path | None = None,
    items: Path | None = None,
    users: int = 500_000,
    warm_up: int = 150_000,
    burst: int = 50_000,
    runs: int = 3,
    rate: int = 1000,
) -> None:
    """Without --events, a generated shop with an item for every ten users."""
    traffic = from_log(events, items) if events else generated(users, users // 10)

    def take(count: int) -> list[Any]:
        if len(taken := list(islice(traffic.events, count))) < count:
            raise SystemExit("the log is too short: lower --warm-up, --burst or --runs")
        return taken

    with deployment() as (host, _), ExitStack() as stack:
        default = Streamrec(stack.enter_context(sharing(host, "default")))
        counts = Streamrec(stack.enter_context(sharing(host, "counts")), COUNTS_ONLY)
        peers = {n: stack.enter_context(peer(stack.enter_context(sharing(host, n)), n)) for n in ("stock", "quix")}
        contenders: dict[str, Contender] = {**peers, "counts": counts, "default": default}
        turns: dict[str, list[dict[str, float]]] = defaultdict(list)

        def take_turns(some: list[Any]) -> dict[str, dict[str, float]]:
            default.await_training()
            shares = {name: some[: len(some) // _STOCK_SHARE] if name == "stock" else some for name in contenders}
            return {name: contender.answer(shares[name])._asdict() for name, contender in contenders.items()}

        visitors, history = list(traffic.visitors), take(warm_up)
        peers["quix"].answer(visitors + history)
        for name, system in (("counts", counts), ("default", default)):
            system.stock(traffic.catalogue)
            system.learn(iter(visitors))
            turns[f"{name}: history"] = [cost._asdict() for cost in system.learn(iter(history))]
        take_turns(take(burst // 2))  # The ranker trains on lists that the sequence models had a part in.
        for _ in range(runs):
            for name, cost in take_turns(take(burst)).items():
                turns[name].append(cost)
        for _ in range(runs):
            paced, trained = take(rate * _PACED_SECONDS), cpu_seconds(*default.trainers())
            started = time.monotonic()
            waits = latency.over_kafka(default.shop, paced, rate)
            waits["trainer_busy"] = (cpu_seconds(*default.trainers()) - trained) / (time.monotonic() - started)
            turns["default: produce to list"].append(waits)
        default.await_training()
        for _ in range(runs):
            default.answer(recent := take(_REQUESTS))
            turns["default: GET"].append(latency.over_http(default.workers[0], [key for key, _ in recent]))
        report(models=default.workers[0].json("/recommendations/anyone")["model"])
        before = cpu_seconds(*default.pids)
        time.sleep(_IDLE_SECONDS)
        turns["default: idle"].append({"share_of_a_core": (cpu_seconds(*default.pids) - before) / _IDLE_SECONDS})

    medians = {name: {key: median(turn[key] for turn in own) for key in own[0]} for name, own in turns.items()}
    for name, figures in medians.items():
        report(measure=name, **figures)
    cpu = {name: medians[name]["cpu_us"] for name in contenders}
    report(default_to_stock_rate=cpu["stock"] / cpu["default"], counts_to_quix_rate=cpu["quix"] / cpu["counts"])


if __name__ == "__main__":
    typer.run(main)
