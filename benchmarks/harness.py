"""What the benchmarks share."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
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


def peak_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def timed(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def report(**figures: object) -> None:
    print(json.dumps({k: round(v, 3) if isinstance(v, float) else v for k, v in figures.items()}), flush=True)
