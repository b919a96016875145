import random

import pytest
from msgspec.structs import replace

from connectors.records import UserUpdate
from models.history import DAY_MS
from models.vocabulary import key_of
from streams.kafka.routing import forwarding
from streams.messages import ROUTED_FORMAT, Source
from streams.users.intake import Delivery
from streams.users.shard import Shard, partition_of
from tests.oracle import expected_sessions, stored_sessions
from tests.rig import T0, Rig, event, shop_events

MINUTE = 60_000


class Partitioned(Rig):
    """Several shards, which pass records to each other as they do through Kafka."""

    def __init__(self, folder, partitions):
        super().__init__(folder, without="hrnn,sdm,ltr,prm")
        self.shards = [Shard(n, self.local.store, self.config, partitions) for n in range(partitions)]

    def feed(self, *records, now=T0):
        lists = []
        while records:
            deliveries = [Delivery(self.shard_of(record.user), record, Source("", 0, ""), 0) for record in records]
            lists += [made for made in self.engine.process(deliveries) if made.surface == "next_item"]
            records = [record for shard in self.shards for record in self._checkpoint(shard, now)]
        return lists

    def shard_of(self, name):
        return self.shards[partition_of(name, len(self.shards))]

    def sessions(self, name):
        return stored_sessions(self.shard_of(name).user(name))

    def items(self, name):
        return [[item for _, item, _ in session] for session in self.sessions(name)]

    def _checkpoint(self, shard, now):
        shard.save(checkpoint := shard.take(now))
        self.learning += checkpoint.learning
        for message in checkpoint.learning:
            self.replica.fold(message)
        for _, messages in forwarding(checkpoint.forwarded, len(self.shards), now):
            yield from (record for _, value, _ in messages for _, _, record in ROUTED_FORMAT.decode(value).records)


@pytest.fixture(params=[1, 3])
def rig(tmp_path, request):
    assert len({partition_of(name, 3) for name in ("u:ann", "u:bob", "a:tablet")}) == 3
    return Partitioned(tmp_path, request.param)


def on_tablet(user, item, time, **fields):
    return event(user, item, T0 + time, anonymous_id="tablet", **fields)


def keys(*sessions):
    return [[key_of(item) for item in session] for session in sessions]


def test_the_login_event_itself_continues_the_visitors_session_and_nothing_counts_twice(rig):
    rig.feed(event("ann", "z", T0 - DAY_MS), on_tablet(None, "y", -60 * MINUTE))
    _, before = rig.feed(on_tablet(None, "a", 0), on_tablet(None, "b", 1))
    login, after = rig.feed(on_tablet("ann", "c", 2)) + rig.feed(event("ann", "d", T0 + 3))
    assert (login.user_id, login.session_id, login.position, after.position) == ("ann", before.session_id, 3, 4)
    assert (rig.items("u:ann"), rig.items("a:tablet")) == (keys("z", "y", "abcd"), [])
    assert rig.feed(on_tablet(None, "b", 1), on_tablet("ann", "c", 2)) == []
    assert (rig.replica.outcomes, rig.replica.popular.events.sum()) == ({"accepted": 6, "duplicate": 2}, 6)


def test_identify_links_and_brings_the_visitors_profile_and_orders(rig):
    rig.feed(on_tablet(None, "a", 0, type="purchase"), UserUpdate("a:tablet", {"city": "Oslo", "age": 1}))
    assert rig.feed(UserUpdate("u:ann", {"age": 30}), on_tablet("ann", None, 1, type="identify")) == []
    ann = rig.shard_of("u:ann").user("u:ann")
    assert (rig.items("u:ann"), ann.profile, bool(ann.orders)) == (keys("a"), {"city": "Oslo", "age": 30}, True)


@pytest.mark.parametrize(("pause", "own"), [(MINUTE, ""), (60 * MINUTE, "c")])
def test_a_second_person_gets_only_what_cannot_be_the_first_ones(rig, pause, own):
    for record in (on_tablet(None, "a", 0), on_tablet("ann", "b", 1), on_tablet(None, "x", 2)):
        rig.feed(record)
    rig.feed(on_tablet(None, "c", pause))
    rig.feed(on_tablet("bob", "d", pause + 1))
    rig.feed(on_tablet("bob", "e", pause + 2 * MINUTE))
    assert (rig.items("u:ann"), rig.items("u:bob")) == (keys("ab"), keys(own + "de"))


@pytest.mark.parametrize("twist", ["late", "idle", "forgotten", "imported", "misdated"])
def test_a_second_person_never_gets_the_first_ones_order(rig, twist):
    order, later = on_tablet(None, "a", 1, type="purchase"), 40 * DAY_MS
    ann, bob = on_tablet("ann", "b", 0), on_tablet("bob", "c", later)
    before, after = {
        "late": ([on_tablet("ann", "b", later - 9), bob, replace(order, time=T0 + later - 5)], []),
        "idle": ([ann, order], [bob]),
        "forgotten": ([ann, event("ann", None, T0, type="forget"), order], [bob]),
        "imported": ([bob, order, on_tablet("ann", "b", 2)], []),
        "misdated": ([event("bob", "c", "2099-01-01", anonymous_id="tablet"), order], []),
    }[twist]
    for record in before:
        rig.feed(record, now=T0 if record is order else T0 + later)
    for shard in rig.shards:
        shard.expire_idle(T0 + later)
    rig.feed(*after, *[on_tablet("bob", "d", later + 5 * MINUTE)] * (twist != "misdated"))
    assert not any(key_of("a") in session for session in rig.items("u:bob"))
    assert not rig.shard_of("u:bob").user("u:bob").orders


def test_logins_cannot_grow_a_profile_past_its_limit(rig):
    for number in range(2):
        rig.feed(UserUpdate("a:tablet", {f"field{number}": "x" * 60_000}))
        rig.feed(on_tablet("ann", None, number, type="identify"))
    assert [*rig.shard_of("u:ann").user("u:ann").profile] == ["field0"]


def test_a_session_with_a_login_in_it_is_one_session_in_the_tally(rig):
    for record in (on_tablet(None, "a", 5), on_tablet(None, "b", 0), on_tablet("ann", "a", 9, order_id=1, price=10)):
        rig.feed(record)
    (found,) = rig.replica.tally.variants()
    assert (found.sessions, found.conversion.value, found.revenue_per_session.value) == (1, 1, 10)


def test_browsing_between_two_logins_of_one_user_is_theirs(rig):
    for record in (on_tablet("ann", "a", 0), on_tablet(None, "b", DAY_MS), on_tablet("ann", "c", DAY_MS + 1)):
        rig.feed(record)
    assert rig.items("u:ann") == keys("a", "bc")


@pytest.mark.parametrize("seed", range(10))
def test_the_merged_history_does_not_depend_on_the_order_of_arrival(rig, seed):
    chance = random.Random(seed)
    times = sorted(chance.sample(range(0, 120 * MINUTE, 1000), 14))
    events = [on_tablet(None if n < 8 else "ann", f"i{n}", time) for n, time in enumerate(times)]
    shuffled = chance.sample(events, len(events))
    for at in range(0, len(events), 3):
        rig.feed(*shuffled[at : at + 3])
    assert (rig.sessions("u:ann"), rig.replica.outcomes) == (expected_sessions(events), {"accepted": 14})


def test_forget_follows_links_leaves_no_id_behind_and_outlasts_the_retention(rig):
    old = [on_tablet(None, "a", 0), on_tablet("ann", "b", 1, type="purchase"), on_tablet(None, "c", 2)]
    rig.feed(UserUpdate("u:ann", {"age": 30}), *old)
    rig.feed(event("ann", None, T0 + 9, type="forget"))
    assert {key for message in rig.learning for key in message.forgotten} == {key_of("u:ann"), key_of("a:tablet")}
    for shard in rig.shards:
        shard.expire_idle(T0 + 1000 * DAY_MS)
    assert rig.feed(*old, UserUpdate("u:ann", {"age": 30})) == []
    stored = b"".join(key + value for key, value in rig.local.store.scan(b"", b"\xff", 1000))
    assert (b"ann" in stored, b"tablet" in stored, rig.replica.outcomes["skipped"]) == (False, False, 4)
    assert rig.feed(on_tablet("ann", "d", 10))[0].position == 1


def test_an_import_that_links_a_forgotten_user_to_another_visitor_erases_that_one_too(rig):
    rig.feed(event("ann", None, T0 + 9, type="forget"), on_tablet(None, "a", 0))
    rig.feed(on_tablet("ann", "b", 1))
    assert (rig.items("u:ann"), rig.items("a:tablet")) == ([], [])


def test_users_are_the_same_whether_read_from_memory_or_from_the_store(tmp_path, monkeypatch):
    records = [*shop_events(300), event("shopper-3", None, T0 + 10**6, type="forget"), *shop_events(400)[300:]]
    found = []
    for budget in (0, 5000, 10**9):
        monkeypatch.setattr("streams.users.shard._RECENT_BYTES", budget)
        rig = Partitioned(tmp_path / str(budget), 2)
        lists = rig.feed_slowly(records, 7)
        found.append((lists, {record.user: rig.sessions(record.user) for record in records}))
    assert found[0] == found[1] == found[2]
    assert (found[0][1]["u:shopper-3"], bool(found[0][1]["u:shopper-4"])) == ([], True)


def test_orders_outlast_the_rest_of_an_idle_user(tmp_path):
    rig = Partitioned(tmp_path, 1)
    rig.feed(UserUpdate("u:ann", {"age": 30}), event("ann", "a", type="purchase"))
    left = []
    for days in (40, 385, 401):
        rig.shards[0].expire_idle(now := T0 + days * DAY_MS)
        rig.shards[0].save(rig.shards[0].take(now))
        left.append(((ann := rig.shards[0].user("u:ann")).lines, ann.profile, bool(ann.orders)))
    assert left == [(b"", None, True), (b"", None, True), (b"", None, False)]
