"""How long a shop waits for a list: over Kafka at a steady rate, and over HTTP."""

import http.client
import time
from contextlib import closing
from urllib.parse import quote

import msgspec
import numpy as np
from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.traffic import Message
from tests.deployment import Deployment, Worker


class _Identified(msgspec.Struct):
    event_id: str


_identified = msgspec.json.Decoder(_Identified).decode


def over_kafka(shop: Deployment, events: list[Message], rate: float) -> dict[str, float]:
    """Each wait counts from when the event was due, so that a stalled sender hides nothing."""
    options, topics = {"bootstrap.servers": shop.broker, "socket.nagle.disable": True}, shop.topics
    producer = Producer(options | {"linger.ms": 0})
    producer.list_topics(topics.clicks)
    numbers, waits, sent = {_identified(value).event_id: n for n, (_, value) in enumerate(events)}, [], 0
    with closing(Consumer(options | {"group.id": "latency"})) as consumer:
        partitions = consumer.list_topics(topics.recommendations).topics[topics.recommendations].partitions
        consumer.assign([TopicPartition(topics.recommendations, n, -1) for n in partitions])
        consumer.poll(1.5)
        started = time.monotonic()
        while len(waits) < len(events):
            while sent < len(events) and started + sent / rate <= time.monotonic():
                producer.produce(topics.clicks, events[sent][1], events[sent][0])
                sent += 1
            if record := consumer.poll(0.001):
                waits.append(time.monotonic() - started - numbers[_identified(record.value()).event_id] / rate)
    producer.flush()
    return _percentiles(waits)


def over_http(worker: Worker, users: list[bytes]) -> dict[str, float]:
    waits = []
    with closing(http.client.HTTPConnection(worker.address)) as connection:
        for user in users:
            started = time.monotonic()
            connection.request("GET", f"/recommendations/{quote(user)}")
            response = connection.getresponse()
            assert response.read() and response.status == 200
            waits.append(time.monotonic() - started)
    return _percentiles(waits)


def _percentiles(seconds: list[float]) -> dict[str, float]:
    return dict(zip(("median_ms", "p99_ms"), (1000 * np.percentile(seconds, (50, 99))).tolist(), strict=True))
