"""`tail`."""

import os
import sys
from collections.abc import Iterable

import msgspec

from connectors.errors import StreamrecError
from connectors.http_client import WorkerClient
from connectors.kafka.admin import describe_topics
from connectors.kafka.blocking import subscribe
from connectors.lists import decode_list
from streamrec.settings import Settings


def print_lists(settings: Settings, user: str | None, from_start: bool) -> None:
    try:
        for line in _lines(settings, from_start):
            if user is None or _is_for(user, line):
                sys.stdout.buffer.write(line.rstrip() + b"\n")
                sys.stdout.buffer.flush()
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(0)


def _lines(settings: Settings, from_start: bool) -> Iterable[bytes]:
    if settings.broker is None:
        if from_start:
            raise StreamrecError("--from-start needs --broker: an embedded worker keeps no lists")
        return WorkerClient(settings.http, settings.plain_token).lists()
    wanted, existing = [*settings.cluster.outputs.values()], describe_topics(settings.cluster)
    if not (topics := [topic for topic in wanted if topic in existing]):
        raise StreamrecError(f"the topic {wanted[0]} does not exist: has a worker run on this broker?")
    return (record.value for record in subscribe(settings.cluster, topics, from_start) if record.value)


def _is_for(user: str, line: bytes) -> bool:
    try:
        return decode_list(line).key == user
    except msgspec.DecodeError:
        return False
