"""The long fault run: two workers under traffic, then the same audit as in the tests."""

import random
import sys
from collections import Counter

import typer

from benchmarks.harness import deployment, report
from tests.faults import FAULTS, Chaos, Traffic, audit


def main(faults: int = 50, seed: int = 7, brokers: int = 1) -> None:
    """With several brokers, every topic is replicated on all, and the last one is restarted."""
    plan = [FAULTS[number % len(FAULTS)] for number in range(faults)]
    random.Random(seed).shuffle(plan)
    with deployment(brokers) as (shop, broker):
        chaos, traffic = Chaos(shop, broker, seed), Traffic(shop, seed)
        traffic.start()
        for number, fault in enumerate(plan, 1):
            print(f"{number}/{faults} {fault}", file=sys.stderr)
            chaos.inflict(fault)
        traffic.finish()
        report(**audit(shop, traffic, chaos.workers["a"]), faults=Counter(plan))


if __name__ == "__main__":
    typer.run(main)
