"""Memory and disk under one-time visitors and a churning catalogue."""

import random
from collections.abc import Iterator

import psutil
import typer

from benchmarks.harness import deployment, peak_mb, report
from tests.deployment import eventually

_STEP = 100_000
_MS_PER_VISITOR = 12_000
_VISITORS_PER_NEW_ITEM = 10
_ON_SALE = 20_000


def visits(first: int, chance: random.Random) -> Iterator[bytes]:
    """Each visitor clicks once, and one in ten goes on to two similar items."""
    for visitor in range(first, first + _STEP):
        item = visitor // _VISITORS_PER_NEW_ITEM + int(_ON_SALE * (1 - chance.random() ** 2))
        for click in range(1 if visitor % 10 else 3):
            time = 1_600_000_000_000 + visitor * _MS_PER_VISITOR + click
            yield b'{"anonymous_id":"v%d","item_id":"i%d","timestamp":%d}' % (visitor, item, time)
            item += chance.randint(1, 30)


def main(visitors: int = 5_000_000) -> None:
    """Sends history, with users expiring after half a minute in place of 30 days."""
    with deployment() as (shop, _):
        worker = shop.start("sessions.retention_days=0.00035", "sessions.long_term_days=0", trainer=True).ready()
        chance, sent, history = random.Random(0), 0, shop.settings.cluster.history
        for first in range(0, visitors, _STEP):
            shop.produce(history, records := list(visits(first, chance)))
            eventually(lambda least=sent: worker.metric("deployment_records") >= least, 300, pause=0.3)
            sent += len(records)
            if (first + _STEP) % (visitors // 10) < _STEP:
                eventually(lambda least=sent: worker.metric("deployment_records") >= least, 300, pause=0.3)
                report(
                    visitors=first + _STEP,
                    items=worker.metric("items"),
                    worker_peak_mb=peak_mb(worker.process.pid),
                    worker_mb=psutil.Process(worker.process.pid).memory_info().rss >> 20,
                    trainer_mb=sum(child.memory_info().rss for child in worker.children()) >> 20,
                    state_mb=int(worker.metric("state_bytes")) >> 20,
                )


if __name__ == "__main__":
    typer.run(main)
