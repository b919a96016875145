"""A shop's day on real Kafka: logins, stock, erasure, and a policy that learns."""

import json
from contextlib import closing
from itertools import islice

import msgspec
import torch
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import ConfigResource

from connectors.lists import decode_list
from connectors.wire import to_wire
from models.pages import LEVERS
from streamrec.listing import releases_of
from streams.loading import load_version
from streams.simulation.loop import play
from streams.simulation.policies import Default
from streams.simulation.populations import POPULATIONS
from streams.simulation.shoppers import Crowd
from streams.users.shard import partition_of
from streams.versions import Served
from tests.deployment import eventually
from tests.rig import T0


def test_logins_stock_and_erasure_cross_partitions_and_workers(shop):
    first, second = shop.start(), shop.start(state="b")
    eventually(lambda: first.ready().metric("partitions") == second.ready().metric("partitions") == 2)
    cluster, people = shop.settings.cluster, [(f"person{n}", f"device{n}") for n in range(12)]
    assert {(partition_of(f"u:{user}", 4) - partition_of(f"a:{device}", 4)) % 4 for user, device in people} == {
        0,
        1,
        2,
        3,
    }
    shop.produce(shop.topics.items, [{"item_id": f"i{n}"} for n in range(25)])

    def steps(*numbers, **fields):
        events = [
            {"anonymous_id": device, "user_id": user if n > 1 else None, "item_id": f"i{n}", "timestamp": T0 + n}
            for user, device in people
            for n in numbers
        ]
        shop.produce(shop.topics.clicks, [event | fields for event in events])

    steps(0, 1)
    sessions = {made["anonymous_id"]: made["session_id"] for made in shop.lists(24)}
    steps(2, type="purchase")
    logins = {made["user_id"]: (made["session_id"], made["position"]) for made in shop.lists(36) if "user_id" in made}
    assert logins == {user: (sessions[device], 3) for user, device in people}
    for surface in ("bought_together", "next_order"):
        emitted = [json.loads(record.value()) for record in shop.read(cluster.outputs[surface])]
        assert sorted((made["user_id"], made["surface"]) for made in emitted) == sorted((u, surface) for u in logins)

    for available in (False, True):
        shop.produce(shop.topics.items, [{"item_id": "i1", "available": available}])
        for worker in (first, second):
            eventually(lambda w=worker, a=available: ("i1" in w.json("/recommendations/x?size=30")["items"]) == a)

    shop.produce(shop.topics.clicks, [{"user_id": user, "type": "forget"} for user, _ in people])

    def erased():
        compacted = {record.key(): record.value() for record in shop.read(cluster.changelog)}
        left = b"".join(key + value for key, value in compacted.items() if value)
        return b"person" not in left and b"device" not in left

    eventually(erased)
    steps(0, 3)
    eventually(lambda: first.metric("deployment_records", outcome="skipped") == 24)
    assert (erased(), first.metric("deployment_records", outcome="accepted")) == (True, 25 + 36 + 2 + 12)

    ours = [*cluster.outputs.values(), cluster.events, cluster.learning, cluster.history, cluster.dead_letters]
    for described in shop.admin.describe_configs([ConfigResource("topic", name) for name in ours]).values():
        assert int(described.result()["retention.ms"].value) > 0 and not described.result()["retention.ms"].is_default


def test_the_policy_learns_from_simulated_shoppers_through_kafka_and_wins_traffic(shop):
    shop.assignments += ["size=10", "surfaces=next_item", "without=hrnn,sdm,prm", "models.dpg_fbe.explore=0.5"]
    worker, crowd = shop.start(trainer=True).ready(), Crowd(POPULATIONS["mixed"], 256, seed=0)
    shop.produce(shop.topics.items, [{"item_id": item.item_id, **item.fields} for item in crowd.catalogue()])
    with closing(Consumer({"bootstrap.servers": shop.broker, "group.id": "shop", "fetch.wait.max.ms": 5})) as consumer:
        consumer.assign([TopicPartition(shop.topics.recommendations, number, 0) for number in range(4)])

        def exchange(feedback, views):
            shop.produce(shop.topics.clicks, [msgspec.json.encode(to_wire(e)) for e in feedback + views], partition=0)
            lists = {}

            def answered():
                lists.update(
                    (made.event_id, made) for r in consumer.consume(999, 0.01) for made in [decode_list(r.value())]
                )
                return all(view.event_id in lists for view in views)

            eventually(answered, pause=0)
            return [lists[view.event_id] for view in views]

        sessions = play(crowd, Default(crowd, 0), exchange)
        assert worker.metric("policy_share") == 0
        releases = releases_of(shop.settings)

        def favours_price():
            actor = Served(load_version(releases, releases.latest()), shop.settings).policy.actor
            return actor(torch.clone(actor.centre))[LEVERS.index("price")] > 0.1

        eventually(lambda: list(islice(sessions, 200)) and worker.metric("policy_share") > 0 and favours_price(), 700)
