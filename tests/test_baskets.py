"""Orders, carts and rules."""

import csv
import json
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlxtend.frequent_patterns import apriori, association_rules

from connectors.errors import StreamrecError
from connectors.records import Event, Kind
from models.baskets import mining
from models.baskets.mining import Thresholds, mine
from models.baskets.orders import ORDER_LINE
from models.config.baskets import BasketsConfig
from models.history import DAY_MS
from models.vocabulary import key_of
from streamrec.mining import run_rules
from streamrec.settings import load_settings
from streams.baskets.notes import asker_of, merge, note
from streams.baskets.surfaces import BasketSurfaces
from streams.config import EngineConfig
from streams.engine import Engine
from streams.messages import LEARNING_FORMAT, Source
from streams.replay import Replay
from streams.replica import Replica
from streams.users.intake import Delivery
from streams.users.sessions import User
from streams.users.shard import Shard
from streams.versions import Served, Version
from tests.rig import T0, Rig

CONFIG = BasketsConfig()
TEXTBOOK = {"rules": {"combine": "best", "prior": 0, "sessions": 0}}
SURFACES = "bought_together,next_order"
NAMES = {key_of(name): name for name in "abcdefgh"}


def did(kind, items, time=0, order=None, user="ann", quantities=None):
    identity = f"{kind} {items} {time} {order}"
    return Event(f"u:{user}", identity, kind, T0 + time, list(items), order_id=order, quantities=quantities)


def bought(baskets, gap=1000):
    return [did(Kind.PURCHASE, basket, gap * i, user=f"u{i}") for i, basket in enumerate(baskets)]


def after(*events, config=CONFIG):
    user = User()
    for event in events:
        note(user, event, config)
    return user


def orders_of(user):
    orders = {}
    for _, order, item, _ in np.frombuffer(user.orders, ORDER_LINE).tolist():
        orders[order] = orders.get(order, "") + NAMES[item]
    return list(orders.values())


def cart_of(user, time=100):
    return "".join(NAMES[key] for key in asker_of("u:ann", user, T0 + time, CONFIG).basket)


def baskets_in(replica):
    orders = replica.baskets.orders()
    return ["".join(sorted(part)) for part in np.split(replica.names[orders.items], orders.starts[1:-1]) if len(part)]


def rules_of(replica, *least):
    rules = mine(replica.baskets.orders(), replica.names, Thresholds(*least))[1]
    return {("".join(rule.antecedent), "".join(rule.consequent)): rule[3:] for rule in rules}


def replica_after(*batches, **settings):
    """Through an engine whose store is a dictionary, which is quick enough for property tests."""
    config = EngineConfig(surfaces=SURFACES, **settings)
    replica, shard = Replica(config), Shard(0, {}, config)
    engine = Engine(config, replica, Served(Version(), config))
    for batch in batches:
        engine.intake.apply(Delivery(shard, event, Source("test", 0, ""), 0) for event in batch)
        users = shard.pending.users
        for message in shard.take(T0 + 10**12).learning:
            replica.fold(message)
        shard.pending.users = users
    return replica


def together(replica, cart, depth=8):
    asker = asker_of("u:new", User(), T0, CONFIG, list(cart))
    items, scores, _ = BasketSurfaces(replica.config, replica).propose("bought_together", [asker], None, depth)
    return dict(zip(replica.names[items[items > 0]], scores[0].tolist(), strict=False))


def test_the_worked_example():
    rules = rules_of(replica_after(bought(["abc", "abc", "ab", "a", "c"])))
    assert rules["ac", "b"] == pytest.approx((0.4, 1, 5 / 3))
    assert rules["a", "bc"] == pytest.approx((0.4, 0.5, 1.25))


def test_rules_from_a_file_equal_those_of_mlxtend(tmp_path, capsys):
    rng = np.random.default_rng(0)
    table = rng.random((400, 14)) < np.linspace(0.02, 0.4, 14)
    table[:, :2] |= table[:, 9:10] & table[:, 12:13]
    table = pd.DataFrame(table[table.any(1)], columns=[f"sku-{i}" for i in range(14)])
    lines = [f"o{order},sku-{item}" for order, item in np.argwhere(table.to_numpy())]
    (log := tmp_path / "orders.csv").write_text("\n".join(["order_id,item_id", *rng.permutation(lines + lines[::5])]))

    run_rules(load_settings(None, []), log, None, Thresholds(0.01, 0.201, 4), None, None, True)
    ours = {
        (frozenset(rule["antecedent"]), frozenset(rule["consequent"])): (
            rule["support"],
            rule["confidence"],
            rule["lift"],
        )
        for rule in json.loads(capsys.readouterr().out)
    }
    theirs = association_rules(apriori(table, 0.01, use_colnames=True, max_len=4), min_threshold=0.201)
    assert len(ours) == len(theirs) > 500 and (2, 2) in {tuple(map(len, sides)) for sides in ours}
    for rule in theirs.itertuples():
        assert ours[rule.antecedents, rule.consequents] == pytest.approx((rule.support, rule.confidence, rule.lift))


@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 7), st.sampled_from("abcde")), min_size=1, max_size=50),
    st.integers(1, 9),
    st.sets(st.sampled_from("abcde"), min_size=1, max_size=3),
)
def test_lists_fire_the_rules_of_the_orders_as_they_stand(lines, batch, cart):
    """Whatever the order in which single lines and their refunds arrive."""
    events, truth = [], {}
    for time, (refund, order, item) in enumerate(lines):
        refund = refund and item in truth.get(order, ())
        events.append(did(Kind.REFUND if refund else Kind.PURCHASE, item, time, f"o{order}", f"u{order % 3}"))
        truth[order] = truth.get(order, set()) - {item} | (set() if refund else {item})
    replica = replica_after(*(events[at : at + batch] for at in range(0, len(events), batch)), baskets=TEXTBOOK)
    baskets = [basket for basket in truth.values() if basket]
    assert sorted(baskets_in(replica)) == sorted("".join(sorted(basket)) for basket in baskets)

    n = Counter(frozenset(s) for basket in baskets for size in (1, 2, 3) for s in combinations(basket, size))
    antecedents = [frozenset(s) for size in (1, 2) for s in combinations(cart, size)]
    best = {c: max(n[x | {c}] / max(1, n[x]) for x in antecedents) for c in set("abcde") - cart}
    found = together(replica, sorted(cart))
    assert found == pytest.approx({item: confidence for item, confidence in best.items() if confidence})
    ranks = [(-round(best[item], 6), n[frozenset(item)]) for item in found]
    assert ranks == sorted(ranks)
    sales = replica.baskets.sales.months[: len(replica.vocabulary)].sum(1)
    assert sales[1:].tolist() == [n[frozenset(item)] for item in replica.names[1 : len(sales)]]


def test_two_items_together_call_for_what_neither_does_alone():
    replica = replica_after(bought(["ad"] * 30 + ["bd"] * 30 + ["abc"] * 25))
    assert [next(iter(together(replica, cart))) for cart in ("a", "b", "ab")] == ["d", "d", "c"]


def test_purchases_with_one_order_id_or_one_time_are_one_basket_in_event_time_order():
    user = after(
        did(Kind.PURCHASE, "a", 10, "o1"),
        did(Kind.PURCHASE, "b", 20),
        did(Kind.PURCHASE, "ca", 30, "o1"),
        did(Kind.PURCHASE, "d", 20),
        did(Kind.PURCHASE, "ef", 5, quantities=[1, -1]),
    )
    assert orders_of(user) == ["e", "ac", "bd"]


@pytest.mark.parametrize(
    ("refund", "left"),
    [
        ({"items": "a"}, ["ab", "c"]),
        ({"items": "a", "order": "o1"}, ["b", "ac"]),
        ({"items": "a", "order": "credit note", "quantities": [-2]}, ["ab", "ac"]),
        ({"items": "a", "quantities": [-4]}, ["b", "c"]),
        ({"items": "", "order": "o2"}, ["ab"]),
        ({"items": "", "order": "unknown"}, ["ab", "ac"]),
        ({"items": "h"}, ["ab", "ac"]),
    ],
)
def test_a_refund_takes_back_what_it_names(refund, left):
    events = [did(Kind.PURCHASE, "ab", 1, "o1"), did(Kind.PURCHASE, "ac", 2, "o2", quantities=[3, 1])]
    events.append(did(Kind.REFUND, time=3, **refund))
    assert orders_of(after(*events)) == left == baskets_in(replica_after(events))


def test_a_cart_is_emptied_by_uncart_by_an_order_and_by_time():
    filled = did(Kind.CART, "a", 1, quantities=[2]), did(Kind.CART, "b", 2), did(Kind.CART, "b", 3)
    assert cart_of(after(*filled)) == "ab"
    assert cart_of(after(*filled, did(Kind.UNCART, "b", 4))) == "a"
    assert cart_of(after(*filled, did(Kind.UNCART, "a", 4, quantities=[1]))) == "ab"
    assert cart_of(after(*filled, did(Kind.UNCART, "a", 0))) == "ab"
    assert cart_of(after(*filled, did(Kind.CART, "c", 6), did(Kind.PURCHASE, "a", 5), did(Kind.CART, "d", 4))) == "c"
    assert cart_of(after(*filled), 8 * DAY_MS) == ""


def test_orders_expire_but_one_wrong_date_wipes_nothing():
    config = BasketsConfig(retention_days=10)
    orders = [did(Kind.PURCHASE, item, day * DAY_MS) for item, day in zip("abcd", (0, 11, 12, 9000), strict=True)]
    assert orders_of(after(*orders, config=config)) == ["b", "c", "d"]
    assert orders_of(after(*orders, config=BasketsConfig(user_lines=2))) == ["c", "d"]


def test_a_login_hands_over_orders_and_cart_once():
    user = after(did(Kind.PURCHASE, "a", 1), did(Kind.PURCHASE, "c", 4, "o2"), did(Kind.CART, "f", 9))
    visitor = after(did(Kind.PURCHASE, "b", 2), did(Kind.PURCHASE, "cd", 3, "o2"), did(Kind.CART, "e", 8))
    for _ in range(2):
        merge(user, visitor, CONFIG)
        assert (orders_of(user), cart_of(user), len(user.cart)) == (["a", "b", "cd"], "ef", 2 * ORDER_LINE.itemsize)


def test_the_window_keeps_the_newest_orders_within_its_lines_and_days():
    events = bought(["ab"] * 200 + ["cd"] * 60, gap=DAY_MS // 4)
    for limits in ({"window_lines": 100}, {"retention_days": 10}):
        replica = replica_after(*([event] for event in events), baskets=limits)
        assert set(baskets_in(replica)) == {"cd"} and 80 <= len(replica.baskets.window.lines) <= 101


def test_a_replica_restored_from_a_snapshot_agrees_through_trimming_and_eviction(tmp_path):
    rng = np.random.default_rng(0)
    events = bought([[f"{i // 20 + n}" for n in rng.choice(8, 3, replace=False)] for i in range(400)])
    events.insert(190, did(Kind.REFUND, events[185].items[:1], 10**6, user="u185"))
    rig = Rig(tmp_path, surfaces=SURFACES, max_items=15, baskets={"window_lines": 200})
    rig.feed_slowly(events[:200], batch=10)
    restored, seen = Replica(rig.config), len(rig.learning)
    restored.restore(rig.replica.snapshot())
    rig.feed_slowly(events[200:], batch=10)
    for message in rig.learning[seen:]:
        restored.fold(message)
    assert len(restored.vocabulary) <= 16 and restored.snapshot() == rig.replica.snapshot()
    assert together(restored, ["22", "23"]) == together(rig.replica, ["22", "23"]) != {}


def test_a_forgotten_user_leaves_the_window():
    replica = replica_after(bought(["ab", "cd"]), [did(Kind.FORGET, "", 5000, user="u0")])
    assert baskets_in(replica) == ["cd"] and key_of("u:u0") not in replica.baskets.window.baskets["user"]


def test_the_largest_orders_make_small_messages_and_full_lists(tmp_path):
    rig, items = Rig(tmp_path, surfaces=SURFACES), [f"sku-{i}" for i in range(2000)]
    rig.feed(*bought([items] * 3))
    assert max(len(LEARNING_FORMAT.encode(message)) for message in rig.learning if message.baskets) < 400_000
    (made,) = rig.feed(did(Kind.CART, items[:50], 10**6), surface="bought_together")
    assert made.reasons == ["bought_together"] * 20 and not set(made.items) & set(items[:50])
    assert len(rig.replica.baskets.top_rules(5, rig.replica.names)) == 5


def test_without_orders_the_sessions_say_what_goes_together(tmp_path):
    rig = Rig(tmp_path, surfaces=SURFACES)
    rig.feed(*(did(Kind.CLICK, item, user=f"u{i}") for i, items in enumerate(["ab", "c", "c", "c"]) for item in items))
    (made,) = rig.feed(did(Kind.CART, "a", 1), surface="bought_together")
    assert (made.items, made.reasons) == (["b", "c"], ["goes_with", "trending"])
    assert rig.replica.baskets.top_rules(5, rig.replica.names) == []


def test_a_deployment_exports_rules_that_a_spreadsheet_will_not_run(tmp_path, capsys):
    settings = load_settings(None, [f"surfaces={SURFACES}"], state=tmp_path / "state")
    with Replay(settings, settings.state) as replay:
        list(replay.run([bought([["=1+1", "[b]mug"]] * 3 + [["lid"]])], None, None))
    (items := tmp_path / "items.jsonl").write_text(json.dumps({"item_id": "=1+1", "title": "@SUM(1)\x1b[2J"}))
    run_rules(settings, None, items, Thresholds(), None, output := tmp_path / "rules.csv", False)
    rows = list(csv.DictReader(output.read_text("utf-8-sig").splitlines()))
    assert [(row["antecedent"], row["antecedent_titles"][:5], row["support"]) for row in rows] == [
        ("'=1+1", "'@SUM", "0.75"),
        ("[b]mug", "[b]mu", "0.75"),
    ]
    run_rules(settings, None, items, Thresholds(), 1, None, False)
    printed = capsys.readouterr().out
    assert printed.count("[b]mug") == 1 and "\x1b[2J" not in printed


def test_a_support_that_gives_too_many_rules_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(mining, "MAX_CANDIDATES", 1000)
    (log := tmp_path / "orders.csv").write_text("order_id,item_id\n" + "".join(f"o1,sku-{i}\n" for i in range(20)))
    with pytest.raises(StreamrecError, match="raise --min-support"):
        run_rules(load_settings(None, []), log, None, Thresholds(), None, output := tmp_path / "rules.csv", False)
    assert not output.exists()
