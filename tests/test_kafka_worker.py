import json
import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import NewTopic
from kafka.partitioner import murmur2

from connectors.records import Event, Kind
from streamrec.shop import Shop
from tests.conftest import missing
from tests.deployment import STREAMREC, eventually, streamrec
from tests.oracle import sessions_of

T0 = 1_750_000_000_000


def clicks(user, items, start=T0):
    return [{"user_id": user, "item_id": item, "timestamp": start + 1000 * i} for i, item in enumerate(items)]


def test_a_running_worker_answers_each_kind_of_record(shop):
    worker, topics, cluster = shop.start().ready(), shop.topics, shop.settings.cluster
    shop.produce(topics.items, [{"item_id": f"sku-{i}"} for i in range(30)] + [{"item_id": "gone", "available": False}])
    eventually(lambda: worker.metric("items") == 31)

    bad = [b"not json", b'{"item_id": "x"}', b'{"user_id": "%s", "item_id": 1}' % (b"x" * 300), b" " * 600_000, None]
    shop.produce(topics.clicks, [*bad, {"user_id": 7, "item_id": "gone", "event_id": "e1"}], partition=1, key=b"k")
    shop.produce(topics.purchases, [{"anonymous_id": "7", "items": ["sku-1", "sku-2"], "event_id": "e2"}])
    click, order = sorted(shop.lists(2), key=lambda made: made["event_id"])
    assert (click["user_id"], order["anonymous_id"], click["position"], order["position"]) == ("7", "7", 1, 1)
    assert len(set(order["items"]) - {"gone", "sku-1", "sku-2"}) == len(order["scores"]) == 20
    assert {record.key() for record in shop.read(topics.recommendations)} == {b"7"}

    eventually(lambda: worker.metric("records_total") == 31 + 5 + 2)
    letters = shop.read(cluster.dead_letters)
    assert [letter.value() for letter in letters] == bad
    headers = [{name: value.decode() for name, value in letter.headers()} for letter in letters]
    assert [h["reason"] for h in headers] == ["bad_json", "no_user", "id_too_long", "too_large", "bad_json"]
    assert [(h["topic"], h["partition"], h["offset"]) for h in headers] == [
        (topics.clicks, "1", str(i)) for i in range(5)
    ]
    assert worker.metric("rejects_total", reason="bad_json") == 2

    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer({"bootstrap.servers": shop.broker, "compression.type": codec})
        producer.produce(topics.clicks, json.dumps({"user_id": codec, "item_id": "sku-1", "padding": "x" * 5000}))
        producer.flush()
    aborting = Producer({"bootstrap.servers": shop.broker, "transactional.id": topics.purchases})
    aborting.init_transactions()
    aborting.begin_transaction()
    aborting.produce(topics.purchases, json.dumps({"user_id": "aborted", "item_id": "sku-1"}))
    aborting.flush()
    aborting.abort_transaction()
    assert worker.json("/events", {"user_id": "http", "item_id": "sku-3"})["queued"] == 1
    shop.lists(7)

    assert worker.stop() == 0
    assert {made.get("user_id") for made in shop.lists()} == {"7", None, "gzip", "snappy", "lz4", "zstd", "http"}
    group = Consumer({"bootstrap.servers": shop.broker, "group.id": cluster.group})
    committed = group.committed([TopicPartition(topics.clicks, partition) for partition in range(3)])
    assert sum(partition.offset for partition in committed) == len(shop.read(topics.clicks))

    again = shop.start().ready(15)
    assert again.json("/recommendations/gzip")["position"] == 1


def test_kcat_produces_and_subscribes_and_tail_prints_the_same(shop):
    if not shutil.which("kcat"):
        missing("install kcat")
    shop.start().ready()
    kcat, events = ["kcat", "-b", shop.broker, "-t"], clicks("ann", "ab") + clicks("bob", "c")
    subprocess.run([*kcat, shop.topics.clicks, "-P"], input="\n".join(map(json.dumps, events)), text=True, check=True)
    printed = subprocess.check_output(
        [*kcat, shop.topics.recommendations, "-C", "-c", "3", "-q"], text=True, timeout=60
    )
    with subprocess.Popen([*STREAMREC, "tail", "--from-start", "--user", "bob", *shop.options()], stdout=-1) as tail:
        line = tail.stdout.readline().decode()
        tail.terminate()
    assert json.loads(line)["user_id"] == "bob"
    assert line in printed


def test_a_backlog_on_separate_topics_gives_the_sessions_of_the_merged_stream(shop):
    chance, events, time_ms = random.Random(0), [], T0
    for number in range(20_000):
        time_ms += chance.randrange(1, 1500)
        kind = Kind.PURCHASE if chance.random() < 0.05 else Kind.CLICK
        events.append(Event(f"u{chance.randrange(400)}", str(number), kind, time_ms, [f"i{chance.randrange(99)}"]))
    for kind, topic in ((Kind.CLICK, shop.topics.clicks), (Kind.PURCHASE, shop.topics.purchases)):
        fields = ((e.event_id, e.user, e.time, e.items[0], "x" * 200) for e in events if e.kind is kind)
        shop.produce(
            topic, (dict(zip(("event_id", "user_id", "timestamp", "item_id", "pad"), f, strict=True)) for f in fields)
        )

    worker = shop.start().ready()
    assert worker.metric("deployment_records") == len(events)
    by_user = [[event for event in events if event.user == user] for user in {event.user for event in events}]
    expected = {e.event_id: n for own in by_user for session in sessions_of(own) for n, e in enumerate(session, 1)}
    assert {made["event_id"]: made["position"] for made in shop.lists()} == expected


def test_old_records_and_an_overlapping_backfill_teach_once_and_emit_nothing(shop, tmp_path):
    old = [event for user in range(300) for event in clicks(f"u{user}", ["mug", f"x{user % 30}", "hat", "cap"])]
    shop.produce(shop.topics.clicks, old[:800], timestamp=int(time.time() - 7200) * 1000, partition=0)
    worker = shop.start().ready()
    assert worker.metric("deployment_records", outcome="accepted") == 800

    (log := tmp_path / "old.jsonl").write_text("\n".join(map(json.dumps, old)))
    streamrec("send", log, "--history", *shop.options())
    eventually(lambda: worker.metric("deployment_records") == 2000)
    assert worker.metric("deployment_records", outcome="duplicate") == 800
    shop.produce(shop.topics.clicks, [{"user_id": "new", "item_id": "hat"}])
    assert [made["items"][0] for made in shop.lists(1)] == ["cap"]


def test_send_puts_each_user_where_a_java_client_would_in_order_and_says_when_kafka_refuses(shop, tmp_path):
    rows = [(f"u{n % 7}", f"i{n}") for n in range(2500)]
    (log := tmp_path / "log.csv").write_text("user_id,item_id\n" + "".join(f"{user},{item}\n" for user, item in rows))
    streamrec("send", log, *shop.options())
    records = shop.read(shop.topics.clicks)
    sent = [(record.key().decode(), json.loads(record.value())["item_id"]) for record in records]
    assert sorted(sent, key=lambda row: row[0]) == sorted(rows, key=lambda row: row[0])
    assert all(record.partition() == (murmur2(record.key()) & 0x7FFFFFFF) % 3 for record in records)

    small = NewTopic(f"{shop.topics.items}-small", 1, config={"max.message.bytes": "100000"})
    shop.admin.create_topics([small])[small.topic].result()
    items, options = tmp_path / "items.jsonl", shop.options(f"topics.items={small.topic}")
    items.write_text("\n".join(json.dumps({"item_id": n, "title": "x" * 1000}) for n in range(1000)))
    streamrec("send", log, "--items", items, *options)
    assert len(shop.read(small.topic)) == 1000
    items.write_text(json.dumps({"item_id": "i1", "title": "x" * 400_000}))
    refused = streamrec("send", log, "--items", items, *options, check=False)
    assert refused.returncode == 1
    assert f"did not take every record for {small.topic}" in refused.stderr.splitlines()[-1]

    tiny = NewTopic(f"{shop.topics.purchases}-tiny", 1, config={"max.message.bytes": "99"})
    shop.admin.create_topics([tiny])[tiny.topic].result()
    log.write_text("user_id,item_id,type\n" + "u,i,click\n" * 2500 + "u,i,purchase\n")
    refused = streamrec("send", log, *shop.options(f"topics.purchases={tiny.topic}"), check=False)
    assert refused.stderr.endswith("The first 2,000 events arrived, and some of the next 501 may have.\n")


def test_expired_and_recreated_input_is_noticed(shop):
    topic = shop.topics.clicks
    shop.produce(topic, clicks("ann", "abc"), partition=0)
    assert shop.start().ready().stop() == 0
    shop.produce(topic, clicks("bob", "abcde"), partition=0)
    next(iter(shop.admin.delete_records([TopicPartition(topic, 0, 7)]).values())).result()

    worker = shop.start().ready()
    assert worker.metric("expired_offsets_total", topic=topic) == 4
    assert f"ERROR streams.kafka.tenure: 4 offsets of {topic}[0] expired" in worker.log
    assert len(shop.lists()) == 4

    shop.admin.delete_topics([topic])[topic].result()
    with suppress(KafkaException):  # The broker may have created it again for the worker.
        shop.create_topics(**{topic: 3})
    shop.producer = Producer({"bootstrap.servers": shop.broker})
    shop.produce(topic, clicks("cy", "ab"), partition=0)
    assert sum(made["user_id"] == "cy" for made in shop.lists(6)) == 2


def test_workers_share_what_they_learn_and_adopt_versions_and_a_newcomer_starts_from_a_snapshot(shop):
    shop.assignments += ["trainer.snapshot_seconds=1", "trainer.buffer_lines=1000", "trainer.passes=3"]
    first, second = shop.start(trainer=True), shop.start(state="b", trainer=True)
    eventually(lambda: first.ready().metric("partitions") == second.ready().metric("partitions") == 2)
    crowd, cluster = Shop(0).crowd(30), shop.settings.cluster

    def feed_until(done):
        def probe():
            for _ in range(200):
                shop.producer.produce(shop.topics.clicks, json.dumps(event := next(crowd)), event["user_id"])
            shop.producer.flush()
            return done()

        eventually(probe, 150, pause=0.2)

    feed_until(lambda: min(first.metric("model_version"), second.metric("model_version")) >= 2)
    (trainer,) = first.children() + second.children()
    assert trainer.nice() >= 10
    assert (os.getsid(trainer.pid), os.getpgid(trainer.pid)) == (os.getsid(trainer.ppid()), trainer.pid)
    trainer.kill()
    killed_at = first.metric("model_version")
    feed_until(lambda: first.metric("model_version") > killed_at + 1 and shop.read(cluster.learning)[0].offset() > 0)
    assert first.metric("trainer_restarts_total") + second.metric("trainer_restarts_total") == 1
    assert any(made["model"].startswith("counts+hrnn+sdm+ltr+") for made in shop.lists())

    listed = json.loads(streamrec("versions", "--roll-back", "--json", *shop.options()).stdout)
    (pinned,) = (version["version"] for version in listed if version["pinned"])
    assert pinned < listed[-1]["version"]
    eventually(lambda: first.metric("model_version") == second.metric("model_version") == pinned)

    sent = len(shop.read(shop.topics.clicks))
    eventually(lambda: first.metric("deployment_records") == second.metric("deployment_records") == sent)
    users = [f"/recommendations/shopper-{n}" for n in range(1, 9)]
    before = [first.json(path) for path in users]
    (trainer,) = first.children() + second.children()
    first.stop(signal.SIGKILL), second.stop(signal.SIGKILL)
    eventually(lambda: not trainer.is_running() or trainer.status() == "zombie", 10)
    for topic, count in ((shop.topics.clicks, 3), (cluster.events, 4)):
        for deleted in shop.admin.delete_records([TopicPartition(topic, n, -1) for n in range(count)]).values():
            deleted.result()
    newcomer = shop.start(state="c").ready()
    assert newcomer.metric("deployment_records") == sent
    for made, path in zip(before, users, strict=True):
        again = newcomer.json(path)
        assert (again["items"][:5], again["position"]) == (made["items"][:5], made["position"])


def test_starting_at_the_latest_leaves_retained_events_unread(shop):
    shop.produce(shop.topics.clicks, clicks("early", "ab"))
    shop.start("start=latest").ready()
    shop.produce(shop.topics.clicks, clicks("late", "a"))
    assert [made["user_id"] for made in shop.lists(1)] == ["late"]


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--set", "topics.clicks=clikcs"], "clikcs does not exist"), (["--broker", "127.0.0.1:1"], "cannot reach Kafka")],
)
def test_a_worker_that_cannot_start_says_why_in_one_line(shop, options, message):
    done = streamrec("worker", *shop.options(), *options, "--state", shop.folder, "--http", "127.0.0.1:0", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


def test_live_events_get_their_lists_during_a_long_backfill(shop):
    worker, backfill = shop.start("without=ltr").ready(), 300_000
    worker.process.send_signal(signal.SIGSTOP)
    records = (b'{"user_id":%d,"item_id":%d,"timestamp":%d}' % (n // 3, n % 999, T0 + n) for n in range(backfill))
    shop.produce(shop.settings.cluster.history, records)
    shop.produce(shop.topics.clicks, [{"user_id": "live", "item_id": 1}])
    worker.process.send_signal(signal.SIGCONT)
    eventually(lambda: worker.metric("lists_total") == 1)
    assert worker.metric("deployment_records") < backfill / 2
