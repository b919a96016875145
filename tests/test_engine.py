import numpy as np
import pytest

from connectors.records import ItemUpdate, UserUpdate
from models.history import DAY_MS
from streams.replica import Replica
from tests.oracle import Oracle
from tests.rig import T0, Rig, event, shop_events


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


def test_lists_are_as_full_as_the_items_seen_so_far_allow_even_within_the_first_batch(rig):
    lists = rig.feed(*(event(f"u{n}", f"i{n}") for n in range(30)))
    assert [len(made.items) for made in lists] == [*range(20), *[20] * 10]
    assert all(set(made.items) <= {f"i{earlier}" for earlier in range(n)} for n, made in enumerate(lists))


@pytest.mark.parametrize("size", [3, 20, 130])
def test_lists_are_full_distinct_sorted_and_without_the_current_item(tmp_path, size):
    events = shop_events(3000)
    for made, trigger in list(zip(Rig(tmp_path, size=size).feed_slowly(events), events, strict=True))[2000:]:
        assert len(set(made.items) - set(trigger.items)) == len(made.scores) == len(made.reasons) == size
        assert made.scores == sorted(made.scores, reverse=True)


def test_the_current_item_may_be_listed_when_the_setting_allows(tmp_path):
    rig = Rig(tmp_path, exclude_current=False)
    rig.feed(event("ann", "mug"))
    assert rig.feed(event("bob", "mug"))[0].items == ["mug"]


def test_a_purchase_outweighs_two_clicks(tmp_path):
    for model in ("popular", "transitions", "rules", "item-knn"):
        rig = Rig(tmp_path / model, model=model)
        for user, item, kind in (("a", "hat", "click"), ("b", "hat", "click"), ("c", "lid", "purchase")):
            rig.feed(event(user, "mug", type=kind), event(user, item, T0 + 1, type=kind))
        assert rig.feed(event("d", "mug"))[0].items == ["lid", "hat"], model


def test_an_unavailable_or_deleted_item_leaves_lists_and_returns_when_restocked(rig):
    rig.feed(event("ann", "mug"), event("ann", "lid", T0 + 1), event("ann", "hat", T0 + 2))
    for number, (fields, listed) in enumerate(
        [({"available": False}, False), ({"price": 3}, False), ({"available": None}, True), (None, False)]
    ):
        rig.feed(ItemUpdate("lid", fields))
        assert ("lid" in rig.feed(event(f"u{number}", "mug"))[0].items) == listed


def test_one_visitors_ten_thousand_clicks_make_nothing_trend(rig):
    rig.feed_slowly([event(f"u{n}", item, T0 + i) for n in range(3) for i, item in enumerate(["mug", "lid"])])
    rig.feed_slowly([event("bot", ["mug", "spam"][n % 2], T0 + 100 * n) for n in range(10_000)], batch=500)
    assert rig.replica.names[rig.replica.popular.pool].tolist() == ["mug", "lid", "spam"]
    assert rig.feed(event("new", "mug", T0 + 10**6))[0].items == ["lid", "spam"]


@pytest.mark.parametrize("time", ["1970-01-01", "2099-01-01"])
@pytest.mark.parametrize("senders", [1, 20])
def test_wild_dates_neither_move_the_clock_nor_wipe_counts(rig, time, senders):
    rig.feed(event("first", "odd", time))
    rig.feed_slowly(shop_events(500))
    popular, before = rig.replica.popular, rig.replica.clock.time
    counts = popular.counts[2:100] * popular.decay.scale
    rig.feed(*(event(f"odd{n}", "odd", time) for n in range(senders)))
    assert T0 < before <= rig.replica.clock.time <= T0 + 500_000
    np.testing.assert_allclose(popular.counts[2:100] * popular.decay.scale, counts, rtol=0.05)


def test_long_term_history_is_the_last_seven_days(tmp_path):
    for days, expected in ((6.9, "mug"), (7.1, "hat")):
        rig = Rig(tmp_path / str(days), model="item-knn")
        rig.feed(
            event("ann", "mug"), event("ann", "lid", T0 + int(days * DAY_MS)), event("x", "hat"), event("y", "hat")
        )
        assert rig.feed(event("bob", "lid", T0 + 8 * DAY_MS))[0].items[0] == expected


@pytest.mark.logs_errors
def test_a_fault_on_one_event_spares_the_rest_of_its_batch(rig, monkeypatch):
    rig.feed_slowly(shop_events(500))
    add, rank, unrankable = rig.engine.intake.sessionizer.add, rig.engine.funnel.rank, event("c", "sku-3")
    key = add(rig.local.shard.user("u:c"), unrankable).user
    monkeypatch.setattr(
        rig.engine.intake.sessionizer, "add", lambda user, e: 1 / 0 if e.user == "u:b" else add(user, e)
    )
    monkeypatch.setattr(
        rig.engine.funnel, "rank", lambda ms, *rest: 1 / 0 if key in [m.user for m in ms] else rank(ms, *rest)
    )
    lists = rig.feed(event("a", "sku-1"), event("b", "sku-2"), unrankable, event("d", "sku-4"))
    assert [(made.user_id, len(made.items), made.scores[0] > 0) for made in lists] == [
        ("a", 20, True),
        ("c", 20, False),
        ("d", 20, True),
    ]
    ((_, _, rejected),) = rig.dead_letters
    assert (rejected.reason, b'"user_id":"b"' in rejected.value) == ("internal_error", True)


def test_a_replica_from_a_snapshot_goes_on_exactly_like_the_original(rig):
    events = shop_events(1500)
    rig.feed(ItemUpdate("sku-1", {"category": "a/b", "price": 4}))
    rig.feed_slowly(events[:700])
    restored, done = Replica(rig.config), len(rig.learning)
    restored.restore(rig.replica.snapshot())
    rig.feed_slowly(events[700:] + events[:10])
    for message in rig.learning[done:]:
        restored.fold(message)
    assert restored.snapshot() == rig.replica.snapshot()
    assert restored.outcomes == Oracle(events + events[:10]).outcomes + Oracle([ItemUpdate("", {})]).outcomes


def test_a_changed_half_life_applies_from_then_on(rig, tmp_path):
    rig.feed_slowly(shop_events(3000), 500)
    changed = Rig(tmp_path / "changed", models={"half_lives": {"popular": [10**7] * 4}})
    changed.replica.restore(rig.replica.snapshot())
    for each in (rig, changed):
        each.feed(event("ann", "new", T0 + 2_990_000))
    ours, theirs = (each.replica.popular.counts[1:100] * each.replica.popular.decay.scale for each in (rig, changed))
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)


def test_dead_items_are_evicted_and_live_ones_keep_their_counts(tmp_path):
    rig = Rig(tmp_path, max_items=200, item_idle_days=10)
    rig.feed(ItemUpdate("listed", {}))
    for day in range(40):
        time = T0 + day * DAY_MS
        rig.feed(
            *(
                event(f"{day}-{n}", item, time + i)
                for n in range(30)
                for i, item in enumerate([f"x{day}-{n}", "mug", "lid"])
            )
        )
        assert len(rig.replica.vocabulary) <= 200
    assert rig.replica.index_of(["x0-0", "listed", "x39-0"]).astype(bool).tolist() == [False, True, True]
    assert rig.feed(event("new", "mug", time))[0].items[0] == "lid"


def test_idle_users_expire(rig):
    rig.feed(event("idle", "mug"), now=T0)
    rig.feed(event("active", "mug"), now=T0 + 29 * DAY_MS)
    rig.local.shard.expire_idle(T0 + 31 * DAY_MS)
    rig.feed()
    assert [bool(rig.local.shard.user(name).lines) for name in ("u:idle", "u:active")] == [False, True]


def test_a_forgotten_user_is_erased_and_older_events_do_not_bring_them_back(rig):
    rig.feed(UserUpdate("u:ann", {"age": 30}), event("ann", "mug"), event("ann", None, T0 + 5, type="forget"))
    assert rig.feed(event("ann", "hat", T0 + 1)) == []
    user = rig.local.shard.user("u:ann")
    assert (user.lines, user.profile) == (b"", None)
    assert rig.feed(event("ann", "hat", T0 + 9))[0].position == 1


def test_a_click_dated_2099_does_not_become_the_users_present(rig):
    rig.feed(event("ann", "odd", "2099-01-01"), event("ann", "mug"), event("ann", "lid", T0 + 1))
    assert rig.preview("ann", T0 + 2).position == 2
