"""Real processes for tests and benchmarks: a broker, workers, and librdkafka as the shop's own client."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import closing, suppress

import psutil
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from prometheus_client.parser import text_string_to_metric_families

from connectors.kafka.local_broker import free_port
from streamrec.settings import load_settings

STREAMREC = [sys.executable, "-P", "-m", "streamrec"]


def streamrec(*arguments, check=True, timeout=900, **options):
    command = [*STREAMREC, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def eventually(probe, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(pause)
    return found


class Broker:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.address, self.properties = f"127.0.0.1:{self.port}", []

    def start(self, *properties):
        command = [*STREAMREC, "broker", "--port", str(self.port), "--data", str(self.folder)]
        command += [f"--property={line}" for line in (*self.properties, *properties)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        assert any("listening" in line for line in self.process.stdout), "the broker did not start"
        return self.address

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.communicate(timeout=60)
            self.process = None


class Worker:
    def __init__(self, command, state, log, **options):
        self.state, self.log_path, self.address = state, log, f"127.0.0.1:{free_port()}"
        with log.open("w") as file:
            command = [*command, "--state", str(state), "--http", self.address]
            self.process = subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True, **options)

    @property
    def log(self):
        return self.log_path.read_text()

    def request(self, path, body=None, **headers):
        """The status and the body; status 0 if nothing answers."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(
                urllib.request.Request(f"http://{self.address}{path}", data, headers), timeout=60
            ) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def json(self, path, body=None):
        status, text = self.request(path, body)
        assert 200 <= status < 300, (status, text, self.log)
        return json.loads(text)

    def ready(self, seconds=120):
        def probe():
            assert self.process.poll() is None, self.log
            return self.request("/readyz")[0] == 200

        eventually(probe, seconds)
        return self

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.request("/metrics")[1])
        samples = (sample for family in families for sample in family.samples if sample.name == f"streamrec_{name}")
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def children(self):
        return psutil.Process(self.process.pid).children()

    def stop(self, how=signal.SIGTERM, seconds=10):
        self.process.send_signal(how)
        return self.process.wait(seconds)


class Deployment:
    def __init__(self, folder, broker, name=""):
        self.folder, self.broker, self.workers = folder, broker, []
        self.assignments = ["kafka.session_timeout_seconds=3"]
        if name:
            roles = ("clicks", "purchases", "items", "users", "recommendations")
            self.assignments += [f"kafka.name={name}", *(f"topics.{role}={name}-{role}" for role in roles)]
        if broker:
            self.topics = self.settings.topics
            self.admin = AdminClient({"bootstrap.servers": broker, "log_level": 0})
            self.producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True, "log_level": 0})
            self.create_topics(
                **{self.topics.clicks: 3, self.topics.purchases: 2, self.topics.items: 1, self.topics.users: 1}
            )

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        for worker in self.workers:
            with suppress(ProcessLookupError):
                worker.stop(signal.SIGKILL)
            if failure or "PYTEST_CURRENT_TEST" in os.environ:
                print(worker.log[-3000:], file=sys.stderr)

    @property
    def settings(self):
        return load_settings(None, self.assignments, broker=self.broker)

    def options(self, *assignments):
        broker = ["--broker", self.broker] if self.broker else []
        return broker + [f"--set={assignment}" for assignment in (*self.assignments, *assignments)]

    def start(self, *assignments, state="a", program=STREAMREC, trainer=False, **options):
        command = [*program, "worker", *self.options(f"trainer.in_worker={trainer}", *assignments)]
        self.workers.append(Worker(command, self.folder / state, self.folder / f"{len(self.workers)}.log", **options))
        return self.workers[-1]

    def create_topics(self, **partitions):
        for created in self.admin.create_topics([NewTopic(name, count) for name, count in partitions.items()]).values():
            created.result()

    def produce(self, topic, records, **options):
        """A record is a value, or a tuple of a key and a value."""
        for record in records:
            key, value = record if isinstance(record, tuple) else (options.get("key"), record)
            value = value if isinstance(value, bytes | None) else json.dumps(value)
            self.producer.produce(topic, value, **options | {"key": key})
            if len(self.producer) > 50_000:
                self.producer.flush()
        assert self.producer.flush(120) == 0

    def read(self, topic):
        """Every committed record, in order within each partition."""
        options = {"group.id": uuid.uuid4().hex, "enable.partition.eof": True, "fetch.wait.max.ms": 10, "log_level": 0}
        with closing(Consumer({"bootstrap.servers": self.broker, **options})) as consumer:
            unfinished, records = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions), []
            consumer.assign([TopicPartition(topic, partition, -2) for partition in unfinished])
            while unfinished:
                for record in consumer.consume(10_000, 0.05):
                    if not record.error():
                        records.append(record)
                    elif record.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(record.partition())
            return records

    def lists(self, at_least=0):
        def probe():
            found = [json.loads(record.value()) for record in self.read(self.topics.recommendations)]
            return len(found) >= at_least and [found]

        return eventually(probe)[0]
