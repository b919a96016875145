from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from connectors.errors import StreamrecError
from connectors.records import ItemUpdate
from connectors.wire import WireLine
from models.history import DAY_MS
from models.vocabulary import key_of
from streamrec.settings import load_settings
from streams.estimates import mean
from streams.logbook.slates import slates_in
from streams.messages import LEARNING_FORMAT
from tests.rig import HOUR, NOW, T0, Rig, event, impression


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path).with_history(600)
    rig.engine.journal.shown.wants = lambda list_id: True
    return rig


def reported(rig):
    logged = [slates_in(m.slates, rig.engine.funnel.features.names) for m in rig.learning if m.slates]
    return {
        f"{list_id:016x}": [set(slates.items[row][mask[row] > 0].tolist()) for mask in responses[2:4]]
        + [responses.value[row].sum()]
        for slates, responses in logged
        for row, list_id in enumerate(responses.ids.tolist())
        if responses.reported[row]
    }


def test_an_item_that_is_shown_and_ignored_sinks_for_that_user_until_they_choose_it(rig):
    made, unreported = rig.feed(event("ann", "sku-1", NOW), event("bob", "sku-1", NOW))
    first = made.items[0]
    rig.feed(*(impression(made, n, [first]) for n in range(8)))
    rig.feed(*(event("bob", "sku-1", NOW + n) for n in range(1, 8)))
    assert rig.preview("ann", NOW, size=100).items.index(first) > 3
    assert rig.preview("bob", NOW).items[0] == unreported.items[0] == first
    assert rig.preview("ann", NOW + 8 * DAY_MS, item_id="sku-1").items.index(first) <= 1
    rig.feed(event("ann", first, NOW + 9))
    assert rig.local.shard.user("u:ann").ignored == b""


def test_an_impression_counts_once_and_may_name_only_its_list(rig):
    (made,) = rig.feed(event("ann", "sku-1", NOW))
    rig.feed(impression(made, 1), impression(made, 1))
    rig.pass_time(NOW + HOUR)
    assert (rig.replica.outcomes["duplicate"], reported(rig)) == (1, {made.id: [{*map(key_of, made.items)}, set(), 0]})


def test_only_reported_lists_become_examples_with_their_clicks_and_sales(rig):
    made, _ = rig.feed(event("ann", "sku-1", NOW), event("bob", "sku-1", NOW))
    chosen = made.items[1]
    rig.feed(event("ann", chosen, NOW + 2, recommendation_id=made.id), impression(made, 1, made.items[:3]))
    rig.feed(event("ann", chosen, NOW + 3, type="purchase", price=12.5, quantity=2))
    rig.pass_time(NOW + HOUR)
    assert reported(rig) == {made.id: [{*map(key_of, made.items[:3])}, {key_of(chosen)}, 25]}


def test_a_click_without_an_impression_says_nothing_of_how_far_the_user_looked(rig):
    (made,), done = rig.feed(event("ann", "sku-1", NOW)), len(rig.learning)
    rig.feed(event("ann", made.items[2], NOW + 1, recommendation_id=made.id))
    rig.pass_time(NOW + HOUR)
    logged = (slates_in(m.slates, m.slates.feature_names) for m in rig.learning[done:] if m.slates)
    ((slates, responses),) = (pair for pair in logged if int(made.id, 16) in pair[1].ids)
    assert (responses.reported.any(), responses.clicked.sum()) == (False, 1)
    assert responses.shown.sum() == np.count_nonzero(slates.items) > 20


@pytest.mark.parametrize(("bought", "refunded", "amounts"), [(6, 35, [30, -10]), (6, 37, [30]), (8, 9, [])])
def test_late_purchases_and_refunds_amend_their_list_within_their_windows(rig, bought, refunded, amounts):
    (made,) = rig.feed(event("ann", "sku-1", NOW))
    rig.feed(event("ann", item := made.items[0], NOW + 1, recommendation_id=made.id))
    rig.pass_time(NOW + HOUR)
    rig.feed(event("ann", item, NOW + bought * DAY_MS, order_id="o", price=10, quantity=3))
    rig.feed(event("ann", item, NOW + refunded * DAY_MS, order_id="o", price=10, quantity=-1))
    amendments = [amendment for message in rig.learning for amendment in message.amendments]
    assert amendments == [(int(made.id, 16), key_of(item), amount) for amount in amounts]


def test_variants_are_sticky_take_their_shares_and_use_their_own_models(tmp_path):
    rig = Rig(tmp_path, variants={"plain": {"share": 0.3, "model": "popular"}, "idle": {"share": 0}})
    lists = rig.feed_slowly([event(f"u{n % 500}", f"i{n % 7}", T0 + n) for n in range(1000)], 500)
    assert [made.variant for made in lists[:500]] == [made.variant for made in lists[500:]]
    assert {(made.variant, made.model) for made in lists} == {("plain", "popular@0"), ("default", "counts+dpg-fbe@0")}
    assert Counter(made.variant for made in lists)["plain"] == pytest.approx(300, abs=80)
    assert [rig.preview(f"u{n}").variant for n in range(20)] == [made.variant for made in lists[:20]]
    assert {one.name: one.sessions for one in rig.replica.tally.variants()} == Counter(m.variant for m in lists[:500])


def test_shares_beyond_the_whole_are_refused():
    with pytest.raises(StreamrecError, match="add up to 1"):
        load_settings(None, ["variants.a.share=0.6", "variants.b.share=0.6"])


def test_the_tally_equals_a_plain_count_by_user_and_leaves_out_history(rig):
    chance, sessions = np.random.default_rng(0), []
    for number in range(120):
        user, time, revenue = f"u{chance.integers(40)}", NOW + number * HOUR, float(chance.choice([0, 0, 10, 70]))
        (made,) = rig.feed(event(user, "sku-1", time))
        rig.feed(impression(made, number, ["sku-2"]))
        if revenue:
            lines = [WireLine("sku-2", revenue, 1), WireLine("sku-3", 5, 1)]
            rig.feed(event(user, "sku-2", time + 1, recommendation_id=made.id))
            rig.feed(event(user, None, time + 2, order_id=number, items=lines))
            rig.feed(event(user, "sku-3", time + 3, order_id=number, type="refund"))
        sessions.append((user, revenue))
    (found,), (users, revenue) = rig.replica.tally.variants(), map(np.array, zip(*sessions, strict=True))
    assert (found.sessions, found.revenue_per_session) == (120, mean(revenue, users))
    assert found.click_rate == found.conversion == mean(revenue > 0, users)


@pytest.mark.parametrize(
    ("lines", "revenue"),
    [([(0, 1)], 0), ([(None, 3)], 300), ([(5, 1), (None, -1)], 5), ([(1e300, 1e300)], 1e12)],
)
def test_what_an_order_is_worth(rig, lines, revenue):
    rig.feed(ItemUpdate("sku-1", {"price": 100}), replace(event("ann", "sku-2", order_id=0, price=50), silent=True))
    rig.feed(event("ann", "sku-2", NOW, order_id=0, type="refund", recommendation_id="f"))
    rig.feed(event("ann", None, NOW + HOUR, order_id=1, items=[WireLine("sku-1", *line) for line in lines]))
    assert rig.replica.tally.variants()[0].revenue_per_session.value == revenue


def test_two_lists_shown_at_once_are_two_impressions(rig):
    rig.feed(*(event("ann", None, type="impression", recommendation_id=name) for name in "ab"))
    assert not rig.replica.outcomes["duplicate"]


def test_nothing_of_a_user_is_logged_after_a_forget_in_the_batch_of_their_last_events(rig):
    rig.feed(event("ann", "sku-1", NOW), event("ann", "sku-5", NOW + 1), event("ann", None, NOW + 2, type="forget"))
    done = len(rig.learning)
    rig.pass_time(NOW + HOUR)
    assert key_of("u:ann").to_bytes(8, "little") not in b"".join(map(LEARNING_FORMAT.encode, rig.learning[done:]))


def test_an_interval_is_the_usual_one_when_each_user_has_one_value():
    values = np.random.default_rng(0).normal(size=50)
    assert mean(values, np.arange(50)).ci95 == pytest.approx(1.96 * values.std(ddof=1) / 50**0.5, abs=1e-4)
