"""Confluent's own serializers, against a registry small enough to switch off."""

import asyncio
import base64
import json
import sys
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from connectors.decoding import Decoder, InputConfig, SchemaUnavailable
from connectors.errors import StreamrecError
from connectors.records import Event, ItemUpdate, Kind
from streamrec.settings import load_settings
from tests.deployment import eventually, streamrec
from tests.test_dialects import NOON, ga4_row, identify, track

PASSWORD = "not-for-the-log"
LOGIN = base64.b64encode(f"shop:{PASSWORD}".encode()).decode()
CLICK = {"user_id": "u", "item_id": "a"}


def record_of(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind} for field, kind in fields.items()]}


CLICK_SCHEMA = record_of("Click", user_id="string", item_id="string")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        registry, subject = self.server, unquote(self.path.split("/")[2])
        registry.schemas.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        registry.paths[f"/subjects/{subject}/versions/1"] = registry.paths[f"/schemas/ids/{len(registry.schemas)}"] = (
            registry.schemas[-1] | {"id": len(registry.schemas), "subject": subject, "version": 1}
        )
        self.answer(200, {"id": len(registry.schemas)})

    def do_GET(self):
        registry, path = self.server, unquote(urlsplit(self.path).path)
        registry.asked.append(path)
        if registry.fault == "hangs up":
            self.close_connection = True
        elif registry.fault:
            self.answer(registry.fault, {"error_code": registry.fault})
        elif self.headers["Authorization"] not in (f"Basic {LOGIN}", f"Bearer {PASSWORD}"):
            self.answer(401, {"error_code": 401})
        elif path in registry.paths:
            self.answer(200, registry.paths[path])
        else:
            self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def answer(self, status, content):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


class MockRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.schemas, self.paths, self.asked, self.fault = [], {}, [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.client = SchemaRegistryClient({"url": self.url, "basic.auth.user.info": f"shop:{PASSWORD}"})
        self.settings = {"url": self.url, "username": "shop", "password": PASSWORD}

    def avro(self, schema, record):
        serializer = AvroSerializer(self.client, schema if isinstance(schema, Schema) else json.dumps(schema))
        return serializer(record, SerializationContext("topic", MessageField.VALUE))

    def json(self, record):
        serializer = JSONSerializer(json.dumps({"title": "Any", "type": "object"}), self.client)
        return serializer(record, SerializationContext("topic", MessageField.VALUE))

    def decoder(self, **settings):
        return Decoder(InputConfig(**{"registry": self.settings} | settings))


@pytest.fixture
def registry():
    with MockRegistry() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def decode(decoder, value, role="events", key=None):
    asyncio.run(decoder.prepare([key, value], wait=False))
    return decoder.decode(role, key, value, 5, "here")


def test_framed_json_needs_no_registry_and_avro_names_the_setting(registry):
    assert decode(Decoder(), registry.json(CLICK)) == Event("u:u", "here", Kind.CLICK, 5, ["a"])
    rejected = decode(Decoder(), avro := registry.avro(CLICK_SCHEMA, CLICK))
    assert (rejected.reason, rejected.value) == ("bad_json", avro)
    assert "input.registry.url" in rejected.detail


def test_avro_is_read_with_its_references_unions_and_logical_types(registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 8, "scale": 2}
    line = record_of("shop.Line", sku="long", price=price)
    registry.client.register_schema("shared/line", Schema(json.dumps(line), "AVRO"))
    order = record_of(
        "Order",
        user_id=["null", "string"],
        anonymous_id=["null", "string"],
        timestamp={"type": "long", "logicalType": "timestamp-micros"},
        items={"type": "array", "items": "shop.Line"},
    )
    schema = Schema(json.dumps(order), "AVRO", [SchemaReference("shop.Line", "shared/line", 1)])
    fields = {"user_id": None, "anonymous_id": "v", "timestamp": datetime(2026, 3, 1, 12, tzinfo=UTC)}
    framed = registry.avro(schema, fields | {"items": [{"sku": 7, "price": Decimal("19.90")}]})
    event = decode(registry.decoder(line_fields={"item_id": "sku"}), framed, "purchases")
    assert (event.user, event.kind, event.time, event.items, event.prices) == (
        "a:v",
        Kind.PURCHASE,
        NOON,
        ["7"],
        [19.9],
    )


def test_a_topic_may_hold_a_union_of_referenced_event_types(registry):
    references = []
    for schema in (record_of("Ping", at="long"), CLICK_SCHEMA):
        registry.client.register_schema(schema["name"], Schema(json.dumps(schema), "AVRO"))
        references.append(SchemaReference(schema["name"], schema["name"], 1))
    framed = registry.avro(Schema('["Ping", "Click"]', "AVRO", references), ("Click", CLICK))
    assert decode(registry.decoder(), framed).items == ["a"]


def test_a_framed_key_names_the_item_that_a_tombstone_deletes(registry):
    keys = [
        registry.avro("string", "7"),
        registry.avro(record_of("Key", id="long"), {"id": 7}),
        registry.json({"item_id": 7, "shop": 1}),
    ]
    decoder = registry.decoder()
    assert [decode(decoder, None, "items", key) for key in keys] == [ItemUpdate("7", None)] * 3
    assert decode(decoder, b'{"item_id": 8}', "items", (7).to_bytes(8)) == ItemUpdate("8", {})


def test_a_fault_of_the_record_is_a_rejection_and_a_schema_is_fetched_once(registry):
    good, decoder = (
        registry.avro(CLICK_SCHEMA, CLICK),
        registry.decoder(registry={"url": registry.url, "token": PASSWORD}),
    )
    protobuf = registry.client.register_schema("other", Schema('syntax = "proto3";', "PROTOBUF"))
    faults = {
        good[:-1]: "bad_avro",
        good + b"x": "bad_avro",
        b"\0\0\0\0\x63{}": "unknown_schema",
        b"\0\xff\xff\xff\xff{}": "unknown_schema",
        b"\0" + protobuf.to_bytes(4) + b"\0": "unknown_schema",
        b"\0\0": "bad_json",
    }
    registry.asked.clear()
    assert {value: decode(decoder, value).reason for value in faults} == faults
    assert sorted(registry.asked) == ["/schemas/ids/1", "/schemas/ids/2", "/schemas/ids/99"]
    registry.fault = 500
    assert decode(decoder, good).items == ["a"]


@pytest.mark.parametrize("fault", [500, 429, 401, 404, 200, "hangs up"])
def test_records_wait_for_a_failing_registry_while_the_loop_runs(registry, fault, caplog):
    framed, decoder = registry.avro(CLICK_SCHEMA, CLICK), registry.decoder()
    registry.fault = fault
    with pytest.raises(SchemaUnavailable, match=registry.url) as failure:
        decode(decoder, framed)

    async def outage():
        waiting = asyncio.create_task(decoder.prepare([framed]))
        while "the records wait" not in caplog.text:
            assert not waiting.done()
            await asyncio.sleep(0.01)
        registry.fault = None
        await waiting

    asyncio.run(outage())
    assert decoder.decode("events", None, framed, 5, "here").items == ["a"]
    assert not any(secret in f"{caplog.text} {failure.value}" for secret in (PASSWORD, LOGIN))


def test_avro_without_the_extra_stops_and_rejects_nothing(registry, monkeypatch):
    framed = registry.avro(CLICK_SCHEMA, CLICK)
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(StreamrecError, match=r"streamrec\[avro\]"):
        asyncio.run(registry.decoder().prepare([framed]))


@pytest.mark.parametrize(
    "assignments",
    [
        [f"url=http://shop:{PASSWORD}@127.0.0.1"],
        [f"password={PASSWORD}"],
        [f"token={PASSWORD}"],
        ["url=127.0.0.1:8081"],
    ],
)
def test_bad_registry_settings_are_refused_without_the_secret(assignments):
    with pytest.raises(StreamrecError, match=r"setting input\.registry") as failure:
        load_settings(None, [f"input.registry.{assignment}" for assignment in assignments])
    assert PASSWORD not in str(failure.value)


def outcomes(worker):
    return [
        worker.metric("deployment_records", outcome=name) for name in ("accepted", "duplicate", "skipped", "rejected")
    ]


def test_a_kafka_worker_reads_segment_in_any_framing_through_a_registry_outage(shop, registry, tmp_path):
    texts = dict.fromkeys(["type", "event", "messageId", "anonymousId", "timestamp"], "string")
    call = record_of("Call", **texts, userId=["null", "string"], properties={"type": "map", "values": "string"})
    views = [track("Product Viewed", number, product_id=f"p{number}") for number in range(5)]
    stranger = b"\0\0\0\0\x63" + json.dumps(views[0]).encode()
    records = [registry.avro(call, views[0]), registry.json(views[1]), views[2], views[2], track("Cart Viewed", 9)]
    settings = ["input.format=segment", *(f"input.registry.{name}={text}" for name, text in registry.settings.items())]
    worker = shop.start(*settings).ready()

    registry.fault = 503
    shop.produce(shop.topics.clicks, [*records, stranger], partition=0)
    eventually(lambda: "the records wait" in worker.log)
    assert worker.request("/healthz")[0] == 200
    assert worker.request("/events", records[0])[0] == 503
    assert outcomes(worker) == [0, 0, 0, 0]

    registry.fault = None
    eventually(lambda: outcomes(worker) == [3, 1, 1, 1])
    assert worker.json("/events", {"batch": [views[3], identify(8, userId="u")]})["queued"] == 2
    (log := tmp_path / "calls.jsonl").write_text(json.dumps(views[4] | {"anonymousId": "w"}))
    streamrec("send", log, *shop.options("input.format=segment"))
    eventually(lambda: outcomes(worker) == [6, 1, 1, 1])
    assert sorted(answer["event_id"] for answer in shop.lists(5)) == ["m0", "m1", "m2", "m3", "m4"]
    (letter,) = shop.read(shop.settings.cluster.dead_letters)
    assert (letter.value(), dict(letter.headers())["reason"]) == (stranger, b"unknown_schema")
    assert PASSWORD not in worker.log and LOGIN not in worker.log


def test_an_embedded_worker_reads_remapped_ga4_rows_and_what_send_sends(embedded, registry, tmp_path):
    worker = embedded.start("input.format=ga4", "input.event_names.select_item=click", "input.fields.user_id=member")
    rows = [ga4_row("select_item", member="u"), ga4_row("scroll"), ga4_row("view_item", items=())]
    receipt = worker.ready().json("/events", rows)
    assert (receipt["accepted"], receipt["skipped"], receipt["rejected"][0]["reason"]) == (1, 1, "no_item")
    assert receipt["lists"][0]["user_id"] == "u"
    assert worker.json("/events", registry.json(ga4_row("view_item", items="b")))["accepted"] == 1
    (log := tmp_path / "log.csv").write_text("user_id,item_id\nu,c")
    streamrec("send", log, "--http", worker.address)
    assert sorted(worker.json("/recommendations/stranger")["items"]) == ["a", "b", "c"]
