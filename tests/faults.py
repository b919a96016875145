"""Traffic with every kind of record, faults to inflict on its workers, and the audit that nothing was lost."""

import json
import random
import shutil
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from connectors.kafka.shelf import KafkaShelf
from connectors.records import Event
from streams.kafka.routing import FORWARDED
from streams.loading import load_replica
from streams.messages import LEARNING_FORMAT, ROUTED_FORMAT
from streams.releases import Releases
from streams.users.sessions import USER_FORMAT
from tests.deployment import eventually
from tests.oracle import Oracle, expected_sessions, stored_sessions

NO_DECAY = "models.half_lives.transitions=[inf, inf, inf]"
CHECKPOINT_STEPS = ("before-write", "after-write", "after-commit", "after-copy")
FAULTS = (*CHECKPOINT_STEPS, "kill", "freeze", "leave", "delete-state", "corrupt-state", "restart-broker")


class Traffic(threading.Thread):
    """Unkeyed clicks and orders, with logins, duplicates, late events, bad records and foreign kinds among them."""

    def __init__(self, shop, seed):
        super().__init__(daemon=True)
        self.shop, self.random, self.stopping = shop, random.Random(seed), threading.Event()
        self.sent, self.ids, self.bad = Counter(), set(), []
        self._unseen = defaultdict(lambda: self.random.sample(range(150), 150))

    def run(self):
        while not self.stopping.wait(0.05):
            for _ in range(15):
                topic, record = self.next_record()
                self.shop.producer.produce(topic, record)
            self.log_in()
            self.shop.producer.poll(0)

    def log_in(self):
        """A visitor clicks twice and logs in. The three records may arrive in any order."""
        number = self.sent.total()
        for step in range(3):
            event = {"event_id": f"e{number}-{step}", "anonymous_id": f"m{number}", "item_id": f"login{step}"}
            event |= {
                "user_id": f"m{number}" if step == 2 else None,
                "timestamp": 1_750_000_000_000 + 5001 * number + step,
            }
            self.shop.producer.produce(self.shop.topics.clicks, json.dumps(event))
            self.ids.add(event["event_id"])
        self.sent["accepted"] += 3

    def finish(self):
        self.stopping.set()
        self.join()
        assert self.shop.producer.flush(120) == 0

    def next_record(self):
        chance, number, topics = self.random, self.sent.total(), self.shop.topics
        outcome = chance.choices(["accepted", "duplicate", "skipped", "rejected"], [90, 4 * bool(self.ids), 3, 3])[0]
        self.sent[outcome] += 1
        if outcome == "rejected":
            self.bad.append(b'{"broken": %d' % number)
            return topics.clicks, self.bad[-1]
        if outcome == "skipped":
            return topics.clicks, json.dumps({"user_id": "u", "type": "newsletter"})
        if outcome == "accepted":
            user = f"u{number // 20 + chance.randrange(20)}"
            late = chance.randrange(200) * 5000 if chance.random() < 0.1 else 0
            event = {"event_id": f"e{number}", "user_id": user, "timestamp": 1_750_000_000_000 + 5001 * number - late}
            if chance.random() < 0.1:
                items = [f"i{self._unseen[user].pop()}" for _ in range(2)]
                self._last = topics.purchases, json.dumps(event | {"order_id": number, "items": items})
            else:
                self._last = topics.clicks, json.dumps(event | {"item_id": f"i{self._unseen[user].pop()}"})
            self.ids.add(event["event_id"])
        return self._last


class Chaos:
    """Two workers, one of which suffers each fault in turn."""

    def __init__(self, shop, broker, seed):
        self.shop, self.broker, self.random = shop, broker, random.Random(seed)
        shop.assignments += [NO_DECAY, "trainer.snapshot_seconds=5"]
        self.workers = {state: self._start(state) for state in "ab"}
        self._settle()

    def inflict(self, fault):
        state = self.random.choice("ab")
        worker = self.workers[state]
        time.sleep(self.random.random())
        if fault == "restart-broker":
            self.broker.stop()
            self.broker.start()
        elif fault == "freeze":
            worker.process.send_signal(signal.SIGSTOP)
            eventually(lambda: self.workers["ab".replace(state, "")].metric("partitions") == 4)
            time.sleep(1)
            worker.process.send_signal(signal.SIGCONT)
        else:
            if fault in CHECKPOINT_STEPS:
                (self.shop.folder / f"{state}.trap").write_text(fault)
                assert worker.process.wait(60) == -signal.SIGKILL
            elif fault == "leave":
                assert worker.stop() == 0
            else:
                worker.stop(signal.SIGKILL)
            self._damage(worker.state, fault)
            self.workers[state] = self._start(state)
        self._settle()

    def _start(self, state):
        trap = self.shop.folder / f"{state}.trap"
        trap.unlink(missing_ok=True)
        program = [sys.executable, str(Path(__file__).with_name("trapped_worker.py")), str(trap)]
        return self.shop.start("without=hrnn,sdm,prm,dpg-fbe,basket-lstm", state=state, program=program, trainer=True)

    def _damage(self, state, fault):
        if fault == "delete-state":
            shutil.rmtree(state)
        elif fault == "corrupt-state":
            for path in state.glob("*/rocksdb/*"):
                path.write_bytes(self.random.randbytes(path.stat().st_size))

    def _settle(self):
        """Until both workers own partitions and have saved something with them."""
        workers = [worker.ready() for worker in self.workers.values()]
        eventually(lambda: all(worker.ready().metric("partitions") == 2 for worker in workers), 120)


def audit(shop, traffic, worker):
    """Compares the topics with what was sent, and the final state with the oracle's."""
    cluster = shop.settings.cluster
    eventually(lambda: worker.metric("deployment_records") >= traffic.sent.total(), 120)
    time.sleep(1)  # Anything counted twice would arrive now.

    routed = {}
    for record in shop.read(cluster.events):
        message = ROUTED_FORMAT.decode(record.value())
        for source, offset, content in message.records:
            if isinstance(content, Event):
                content.user = content.user.replace("a:", "u:")
            if message.sources[source] != FORWARDED:
                routed.setdefault((message.sources[source], offset), content)
    oracle = Oracle(routed.values())
    assert oracle.outcomes == traffic.sent
    assert {outcome: worker.metric("deployment_records", outcome=outcome) for outcome in traffic.sent} == traffic.sent
    assert sorted(record.value() for record in shop.read(cluster.dead_letters)) == sorted(traffic.bad)

    lists = shop.lists()
    assert {made["event_id"] for made in lists} == traffic.ids
    assert len({(made["event_id"], made["id"]) for made in lists}) == len(traffic.ids)

    changelog = {record.key().decode(): record.value() for record in shop.read(cluster.changelog)}
    stored = {name: stored_sessions(USER_FORMAT.decode(value)) for name, value in changelog.items() if ":" in name}
    assert not any(stored.pop(name) for name in [*stored] if name.startswith("a:"))
    assert stored == {name: expected_sessions(events) for name, events in oracle.events.items()}

    replica = load_replica(Releases(KafkaShelf(cluster)), shop.settings)
    for record in shop.read(cluster.learning):
        if record.offset() >= replica.offset:
            replica.fold(LEARNING_FORMAT.decode(record.value()))
    assert_counts(replica, oracle)
    return {"records": traffic.sent.total(), "lists": len(traffic.ids), "lists_repeated": len(lists) - len(traffic.ids)}


def assert_counts(replica, oracle):
    names, table, transitions = replica.names[: len(replica.vocabulary)], replica.models["transitions"].table, {}
    assert dict(zip(names[1:], replica.popular.events[1:].tolist(), strict=False)) == oracle.lines
    for item in range(1, len(names)):
        partners, counts = table.row(item)
        transitions |= {(names[item], names[other]): n for other, n in zip(partners, counts[:, 2], strict=True) if n}
    ours, theirs = (
        {pair: n for pair, n in both.items() if pair[0][0] == "i"} for both in (transitions, oracle.transitions)
    )
    assert ours == pytest.approx(theirs)
