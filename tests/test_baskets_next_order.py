"""`next_order`: its models, their training, and their evaluation."""

import json

import msgspec
import numpy as np
import pytest
import torch

from connectors.records import Event, Kind
from connectors.wire import to_wire
from models.baskets.lstm import BasketLSTM
from models.baskets.next_order import FEATURES, describe
from models.baskets.orders import Orders, Pasts, pasts_of
from models.baskets.training import as_they_were, fit_lstm, reorders_in
from models.config.baskets import BasketLSTMConfig
from models.history import DAY_MS
from models.vocabulary import key_of
from streamrec.inputs import Inputs
from streamrec.next_order import evaluate_next_order
from streamrec.settings import load_settings
from streams.baskets.surfaces import shop_of
from streams.config import EngineConfig
from streams.messages import Learning
from streams.replay import Replay
from streams.replica import Replica
from streams.training import baskets as learning
from streams.training.baskets import NAME, BasketLearner
from streams.training.learner import Round
from streams.versions import Version
from tests.rig import T0, Rig

CONFIG = EngineConfig(surfaces="next_order", size=3, models={"basket_lstm": {"width": 16}})
CPU = torch.device("cpu")


def order(user, items, day):
    return Event(f"u:{user}", f"{user} {day}", Kind.PURCHASE, T0 + round(day * DAY_MS), list(items))


def cycles(users=100, weeks=14):
    """Each user orders two of six baskets as A, A, B, B, from any point in the cycle."""
    rng, events = np.random.default_rng(0), []
    for user in range(users):
        pair, phase = rng.choice(6, 2, replace=False), rng.integers(4)
        for week in range(weeks):
            basket = pair[(week + phase) // 2 % 2]
            events.append(order(user, [f"{basket}{part}" for part in "xyz"], 7 * (week + user / users)))
    return sorted(events, key=lambda event: event.time)


def replayed(events):
    with Replay(CONFIG) as replay:
        return replay, [made for batch in replay.run([events], None, None) for made in replay.engine.recommend(batch)]


@pytest.fixture(scope="module")
def trained():
    return replayed(cycles())


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("form", "window"), [("residual", 5), ("published", 5), ("residual", 1)])
def test_the_lstm_learns_a_a_b_b_and_the_last_basket_alone_gives_half(form, window, seed):
    """Four kinds of shopper have a cycle each. Every basket also holds a stray item, so no two pasts are alike."""
    rng, users, length = np.random.default_rng(seed), 300, 8
    baskets = 2 * rng.integers(4, size=(users, 1)) + (np.arange(length) + rng.integers(4, size=(users, 1))) // 2 % 2
    items = np.stack((1 + 2 * baskets, 2 + 2 * baskets, rng.integers(17, 40, baskets.shape)), axis=2).ravel()
    orders = Orders(items, np.ones(len(items)), np.arange(0, len(items) + 1, 3), np.zeros(baskets.size))
    end = np.flatnonzero(np.arange(baskets.size) % length >= 2)
    pasts, keys = Pasts(orders, end // length * length, end), np.arange(40, dtype=np.uint64)
    held_out = np.flatnonzero(end >= 250 * length)

    torch.manual_seed(seed)
    lstm = BasketLSTM(BasketLSTMConfig(width=16, form=form, window=window, lr=0.03, dropout=0), keys)
    fit_lstm(lstm, pasts.take(rng.integers(held_out[0], size=40_000)), keys, rng)
    best = lstm(pasts.take(held_out), keys).topk(2).indices.numpy()
    precision = np.mean((best - 1) // 2 == baskets.ravel()[end[held_out], None])
    assert precision > 0.95 if window > 1 else 0.4 < precision < 0.6


def test_before_training_the_usual_items_come_first_and_repeats_are_allowed(tmp_path):
    rig = Rig(tmp_path, surfaces="next_order", size=4)
    rig.feed(order("bob", "z", 0), order("cy", "abc", 0), order("ann", "abc", 1), order("ann", "abc", 2))
    rig.feed(order("ann", "ab", 8))
    (made,) = rig.feed(order("ann", "a", 15), surface="next_order")
    assert (made.items, made.reasons) == ([*"abcz"], ["buy_again"] * 3 + ["trending"])
    rig.feed(order("ann", "z", 9000))
    assert rig.preview("ann", T0 + 16 * DAY_MS, surface="next_order").items[:3] == [*"abc"]
    assert set(rig.preview("new", T0 + 16 * DAY_MS, surface="next_order").reasons) == {"trending"}


def test_the_season_is_what_sold_in_the_coming_month_of_last_year(tmp_path):
    rig = Rig(tmp_path, surfaces="next_order")
    rig.feed(*(order(day, ["milk", *["tinsel"] * (100 <= day < 160)], day) for day in range(365)))
    shop, times = shop_of(rig.replica), T0 + DAY_MS * np.array([465, 600])
    season = shop.sales.of(np.tile(rig.replica.index_of(["tinsel"]), (2, 1)), times).season
    assert season[0, 0] > 2 and season[1, 0] < 0.5


def test_training_describes_an_order_as_serving_did(tmp_path):
    rig, served = Rig(tmp_path, surfaces="next_order"), []
    for event in cycles(users=5, weeks=6):
        rig.feed(event)
        pasts = pasts_of([rig.local.shard.user(event.user).orders], rig.replica.vocabulary)
        served.append(describe(pasts, np.array([event.time]), shop_of(rig.replica), None, 1000))
    own = [FEATURES.index(name) for name in ("rate", "split_rate_fast", "interval", "due", "user_gap", "count")]
    window, seen = rig.replica.baskets.window, 0
    for some, times, shop in as_they_were(reorders_in(window), window, shop_of(rig.replica)):
        (asked,), trained_on = some.asked, describe(some.pasts, times, shop, None, 1000)
        assert np.array_equal(trained_on.features[own, :, :3], served[asked - 1].features[own, :, :3])
        assert shop.sales.months[0].sum() == 3 * (asked - 1)  # No later order is counted.
        seen += 1
    assert seen == 25


def test_a_log_cut_short_gives_the_same_lists(trained):
    _, shorter = replayed(cycles()[:1001])
    assert "basket-lstm" in shorter[-1].model and shorter == trained[1][:1001]


def test_a_new_trainer_goes_on_from_a_snapshot_and_promotes_nothing_worse(trained, monkeypatch):
    replay, replica = trained[0], Replica(CONFIG)
    replica.restore(replay.replica.snapshot())
    fresh, weights = BasketLearner(CONFIG).jobs(Round(CONFIG, replica, Version(), CPU))[NAME]()
    assert weights is not None and fresh.candidate > fresh.incumbent + 0.1

    monkeypatch.setattr(learning, "LEAST_EXAMPLES", 5)
    monkeypatch.setattr(learning, "fit_ranker", lambda ranker, *_: None)
    served = Round(CONFIG, replica, Version(1, {NAME: weights}), CPU)
    assert BasketLearner(CONFIG).jobs(served)[NAME]()[0].candidate > fresh.incumbent + 0.1
    for spoiled in (0.0, np.nan):
        monkeypatch.setattr(
            learning, "fit_ranker", lambda ranker, *_, x=spoiled: ranker.network[-1].weight.data.fill_(x)
        )
        assert BasketLearner(CONFIG).jobs(served)[NAME]()[1] is None


def test_a_forgotten_user_leaves_the_rankers_examples(trained):
    learner, user = BasketLearner(CONFIG), key_of("u:7")
    learner.jobs(Round(CONFIG, trained[0].replica, Version(), CPU))[NAME]()
    theirs = learner.examples.users == user
    learner.observe(Learning(0, forgotten=[user]), False)
    assert theirs.any() and not learner.examples.features[theirs].any() and user not in learner.examples.users


def test_evaluate_scores_each_period_frozen_updated_and_rolled_out(tmp_path, capsys):
    log, report = tmp_path / "orders.jsonl", tmp_path / "report.html"
    log.write_bytes(msgspec.json.Encoder().encode_lines(map(to_wire, cycles(weeks=18))))
    settings = load_settings(None, ["size=3", "models.basket_lstm.width=16"])
    evaluate_next_order(settings, Inputs(log, None, None), str(T0 + 14 * 7 * DAY_MS), None, [], 3, report, True)
    first, _, third = periods = json.loads(capsys.readouterr().out)["periods"]
    assert [period["cases"] for period in periods] == [100] * 3 and "Rollout" in report.read_text()
    assert first["modes"]["frozen"] == first["modes"]["updated"] == first["modes"]["rollout"]
    assert first["modes"]["frozen"]["default"]["f1"] > 0.9

    # Two orders later the other basket is always due.
    frozen, updated, rollout = (third["modes"][mode] for mode in ("frozen", "updated", "rollout"))
    assert frozen["default"]["f1"] < 0.1 and frozen["default"]["diversity"] == 0
    assert updated["default"]["f1"] > 0.9 and rollout["default"]["f1"] > 0.8
    assert 0.3 < updated["default"]["diversity"] < 0.7
    assert updated["popular"]["f1"] < 0.3 < updated["item-knn"]["f1"] < 0.7
