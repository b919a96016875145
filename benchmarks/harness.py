"""What the benchmarks share."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil

from connectors.kafka.local_broker import free_port
from tests.deployment import Broker, Deployment

_REPLICATED = ("default", "offsets.topic", "transaction.state.log")


@contextmanager
def deployment(brokers: int = 1) -> Iterator[tuple[Deployment, Broker]]:
    """And the last of its brokers. The first is the controller too."""
    with ExitStack() as stack:
        scratch = tempfile.TemporaryDirectory(prefix="streamrec-bench-", ignore_cleanup_errors=True)
        folder, controller, cluster = Path(stack.enter_context(scratch)), f"127.0.0.1:{free_port()}", []
        for node in range(1, brokers + 1):
            cluster.append(broker := Broker(folder / f"kafka-{node}"))
            stack.callback(broker.stop)
            listeners = f"PLAINTEXT://{broker.address}" + (f",CONTROLLER://{controller}" if node == 1 else "")
            broker.properties = [
                f"node.id={node}",
                f"listeners={listeners}",
                f"controller.quorum.voters=1@{controller}",
            ]
            broker.properties += [f"{name}.replication.factor={brokers}" for name in _REPLICATED]
            if node > 1:
                _join(broker, node, cluster[0])
            broker.start()
        yield stack.enter_context(Deployment(folder, cluster[0].address)), cluster[-1]


def _join(broker: Broker, node: int, controller: Broker) -> None:
    broker.properties.append("process.roles=broker")
    lines = (controller.folder / "logs/meta.properties").read_text().splitlines()
    cluster_id = next(line for line in lines if line.startswith("cluster.id"))
    (broker.folder / "logs").mkdir(parents=True)
    (broker.folder / "logs/meta.properties").write_text(f"{cluster_id}\nnode.id={node}\nversion=1\n")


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
