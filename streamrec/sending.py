"""`send`."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from connectors.errors import StreamrecError
from connectors.files.events import read_events
from connectors.http_client import WorkerClient
from connectors.kafka.admin import ensure_topics
from connectors.kafka.bulk import bulk_sender
from connectors.packing import in_messages
from connectors.records import Event, ItemUpdate, Kind, UserUpdate, id_of
from connectors.wire import native, to_wire
from streamrec.console import errors, progress
from streamrec.inputs import Inputs, reported, rows_in
from streamrec.settings import Settings

_STEP = 1000

Sendable = Event | ItemUpdate | UserUpdate
Send = Callable[[Sequence[Sendable]], None]


def send_files(settings: Settings, inputs: Inputs, history: bool, rate: float | None) -> None:
    updates, log = inputs.updates(settings.files), read_events(inputs.events, settings.files, settings.input)
    destination = _to_kafka if settings.broker else _to_worker
    with destination(settings, history) as send, progress("Sending", log.rows) as advance:
        for at in range(0, len(updates), _STEP):
            send(updates[at : at + _STEP])
        sent, started, step = 0, time.monotonic(), max(1, int(rate / 50)) if rate else _STEP
        for batch in reported(log):
            for at in range(0, len(batch), step):
                if rate:
                    time.sleep(max(0, started + sent / rate - time.monotonic()))
                try:
                    send(events := batch[at : at + step])
                except StreamrecError as error:
                    arrived = f"The first {sent:,} events arrived, and some of the next {len(events):,} may have."
                    raise StreamrecError(f"{error}. {arrived}") from error
                advance(rows_in(events))
                sent += len(events)
    errors.print(f"Sent {sent:,} events to {settings.broker or settings.http}")


def _on_the_wire(record: Sendable, history: bool) -> tuple[str, str, bytes]:
    """Its role, key and value."""
    if isinstance(record, Event):
        return "history" if history else "events", id_of(record.user), native(to_wire(record))
    if isinstance(record, ItemUpdate):
        return "items", record.item_id, native({"item_id": record.item_id} | (record.fields or {}))
    user_id = id_of(record.user)
    return "users", user_id, native({"user_id": user_id} | (record.fields or {}))


@contextmanager
def _to_kafka(settings: Settings, history: bool) -> Iterator[Send]:
    cluster = settings.cluster
    ensure_topics(cluster, settings.sessions.retention_ms)

    def addressed(record: Sendable) -> tuple[str, bytes, bytes]:
        role, key, value = _on_the_wire(record, history)
        bought = role == "events" and isinstance(record, Event) and record.kind in (Kind.PURCHASE, Kind.REFUND)
        return cluster.by_role["purchases" if bought else role], key.encode(), value

    with bulk_sender(cluster) as send:
        yield lambda records: send(map(addressed, records))


@contextmanager
def _to_worker(settings: Settings, history: bool) -> Iterator[Send]:
    client, refusals = WorkerClient(settings.http, settings.plain_token), Counter[str]()

    def send(records: Sequence[Sendable]) -> None:
        for role, group in groupby((_on_the_wire(record, history) for record in records), lambda sent: sent[0]):
            for values in in_messages((value for _, _, value in group), len):
                refusals.update(why["detail"] for why in client.post(f"/{role}?lists=false", values)["rejected"])

    yield send
    if refusals:
        raise StreamrecError(f"the worker rejected {refusals.total()} records: {refusals.most_common(1)[0][0]}")
