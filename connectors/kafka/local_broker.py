"""A real single-node Apache Kafka, for trials and tests."""

import base64
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import filelock

from connectors.errors import StreamrecError

KAFKA_VERSION = "4.4.0"

_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamrec</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{KAFKA_VERSION}</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version></dependency>
  </dependencies>
</project>"""
_JAVA_OPTIONS = (
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_START_SECONDS = 90


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port: int = server.getsockname()[1]
    return port


def run_broker(port: int, data: Path | None, extra: list[str], say: Callable[[str], None]) -> None:
    """Until it is signalled. Without `data`, everything is deleted then. `extra` holds KEY=VALUE lines."""
    java = shutil.which("java")
    if java is None:
        raise StreamrecError("Kafka needs Java 17 or later: install it (apt install default-jre, brew install openjdk)")
    if _accepts(port):
        raise StreamrecError(f"port {port} is in use: pass another --port")
    command = [java, *_JAVA_OPTIONS, "-cp", _class_path(say)]
    with tempfile.TemporaryDirectory(prefix="streamrec-kafka-") as scratch:
        folder = (data or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        settings, output = folder / "server.properties", folder / "server.log"
        settings.write_text(
            "\n".join([*(f"{key}={value}" for key, value in _properties(port, folder).items()), *extra])
        )
        with output.open("w") as log:
            if not (folder / "logs" / "meta.properties").exists():
                cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
                formatting = ["kafka.tools.StorageTool", "format", f"--cluster-id={cluster_id}", "-c", str(settings)]
                if subprocess.run([*command, *formatting], stdout=log, stderr=log, check=False).returncode:
                    raise _failure(output)
            process = subprocess.Popen([*command, "kafka.Kafka", str(settings)], stdout=log, stderr=log)
        if not _attend(process, port, say):
            raise _failure(output)


def _attend(process: subprocess.Popen[bytes], port: int, say: Callable[[str], None]) -> bool:
    """Returns whether the broker ran until it was told to stop."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _accepts(port):
            if process.poll() is not None or time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        say(f"Kafka {KAFKA_VERSION} is listening on 127.0.0.1:{port}")
        process.wait()
    except KeyboardInterrupt:
        return True
    finally:
        process.terminate()
        process.wait()
    return False


def _properties(port: int, folder: Path) -> dict[str, object]:
    controller = f"127.0.0.1:{free_port()}"
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
        "listener.security.protocol.map": ",".join(["CONTROLLER:PLAINTEXT", *(f"{p}:{p}" for p in _PROTOCOLS)]),
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "log.dirs": folder / "logs",
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 2,
        "group.initial.rebalance.delay.ms": 0,
        "group.min.session.timeout.ms": 1000,
    }


def _class_path(say: Callable[[str], None]) -> str:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streamrec", f"kafka-{KAFKA_VERSION}")
    cache.mkdir(parents=True, exist_ok=True)
    listing = cache / "classpath"
    with filelock.FileLock(cache / "lock"):
        if not listing.exists() or not all(Path(jar).is_file() for jar in listing.read_text().split(os.pathsep)):
            maven = shutil.which("mvn")
            if maven is None:
                raise StreamrecError("fetching Kafka needs Maven: install it (apt install maven, brew install maven)")
            say(f"Fetching Kafka {KAFKA_VERSION} with Maven")
            (cache / "pom.xml").write_text(_POM)
            goal = [maven, "-q", "-B", "dependency:build-classpath", f"-Dmdep.outputFile={listing}"]
            with (cache / "maven.log").open("w") as log:
                if subprocess.run(goal, cwd=cache, stdout=log, stderr=log, check=False).returncode:
                    raise StreamrecError(f"Maven could not fetch Kafka: see {cache / 'maven.log'}")
        return listing.read_text()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _failure(output: Path) -> StreamrecError:
    text = output.read_text()
    if "UnsupportedClassVersionError" in text:
        return StreamrecError("Kafka needs Java 17 or later: install a newer Java")
    causes = [line for line in text.splitlines() if "Exception" in line or "Error" in line]
    return StreamrecError(f"Kafka stopped: {causes[-1][:300] if causes else 'it gave no reason'}")
