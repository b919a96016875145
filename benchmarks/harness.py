"""What the benchmarks share."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.deployment import Broker, Deployment


@contextmanager
def deployment() -> Iterator[tuple[Deployment, Broker]]:
    with tempfile.TemporaryDirectory(prefix="streamrec-bench-", ignore_cleanup_errors=True) as folder:
        broker = Broker(Path(folder, "kafka"))
        try:
            with Deployment(Path(folder), broker.start()) as shop:
                yield shop, broker
        finally:
            broker.stop()


def sharing(host: Deployment, name: str) -> Deployment:
    """Another deployment on the same broker."""
    (host.folder / name).mkdir()
    return Deployment(host.folder / name, host.broker, name)


def cpu_seconds(*pids: int) -> float:
    """Of every thread, without children."""
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


def report(**figures: object) -> None:
    print(json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}), flush=True)
