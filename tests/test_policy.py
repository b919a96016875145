import json

import numpy as np
import pytest

from models.dpg_fbe import BUY, CONTINUE, LEAVE, Actor
from models.pages import LEVERS, STATES
from models.weights import weights_of
from streams.logbook.episodes import PAGE
from streams.ranking.steering import Policy
from streams.simulation.policies import CascadingBandit
from streams.simulation.populations import POPULATIONS
from streams.simulation.shoppers import Crowd
from streams.training.trial import Trial
from streams.versions import Served, Version
from tests.deployment import streamrec
from tests.rig import HOUR, NOW, Rig, event, impression


def stocked(folder, **settings):
    return Rig(folder, **settings).with_history(900)


def pricey(config, share):
    """A policy that wants dear items."""
    actor = Actor(config.models.dpg_fbe, len(STATES), len(LEVERS))
    actor.network[-1].bias.data[LEVERS.index("price")] = 2
    served = Served(Version(), config)
    arrays = {f"actor.{name}": array for name, array in weights_of(actor).items()}
    served.policy = Policy(config.models.dpg_fbe, arrays | {"share": np.array([share])})
    return served


def episodes_of(rig):
    rig.pass_time(NOW + HOUR)
    return [(revenue, np.frombuffer(pages, PAGE)) for m in rig.learning for _, revenue, pages in m.episodes]


def test_a_session_is_an_episode_that_ends_in_a_purchase_or_in_leaving_and_history_is_none(tmp_path):
    rig = stocked(tmp_path)
    rig.feed(event("ann", "sku-1", NOW), event("bob", "sku-1", NOW))
    rig.feed(event("ann", "sku-5", NOW + 1), event("ann", "sku-5", NOW + 2, order_id="o", price=7, quantity=2))
    rig.feed(event("ann", "sku-9", NOW + 2, order_id="o", price=3))
    (nothing, bob), (revenue, ann) = episodes_of(rig)
    assert (nothing, bob["outcome"].tolist(), bob["shown"].tolist()) == (0, [LEAVE], [20])
    assert (revenue, ann["outcome"].tolist(), ann["price"].tolist()) == (17, [CONTINUE, BUY], [0, 17])
    assert np.array_equal(ann["next_state"][0], ann["state"][1])


def test_where_impressions_are_sent_the_page_is_what_was_shown(tmp_path):
    rig = stocked(tmp_path)
    made, _ = rig.feed(event("ann", "sku-1", NOW), event("bob", "sku-1", NOW))
    rig.feed(impression(made, 1, [made.items[4], made.items[0]]))
    (_, ann), (_, bob) = episodes_of(rig)
    assert (ann["shown"][0], bob["shown"][0]) == (2, 0)
    assert np.exp(ann["relevance"][0, :2]) == pytest.approx([made.scores[4], made.scores[0]], rel=0.01)


@pytest.mark.parametrize(
    ("share", "settings", "steers", "changed"),
    [
        (0, {}, True, 0.05),
        (0.3, {}, True, 0.35),
        (1, {}, True, 0.95),
        (1, {}, False, 0),
        (1, {"without": "dpg-fbe"}, True, 0),
    ],
)
def test_the_policy_changes_its_share_of_sessions_and_no_others(tmp_path, share, settings, steers, changed):
    rig = stocked(tmp_path, **settings)
    rig.engine.funnel.served, rig.engine.funnel.steers = pricey(rig.config, share), steers
    lists = rig.feed(*(event(f"u{n}", "sku-1", NOW) for n in range(2000)))
    rig = stocked(tmp_path / "neutral")
    (neutral,) = rig.feed(event("u", "sku-1", NOW))
    assert np.mean([made.items[:10] != neutral.items[:10] for made in lists]) == pytest.approx(changed, abs=0.02)


def shares_won(gain, seed, rounds=60):
    chance, trial, shares = np.random.default_rng(seed), Trial(), []

    def sessions(count, scale):
        return (scale * chance.lognormal(3, 0.8, count) * (chance.random(count) < 0.2)).tolist()

    for number in range(rounds):
        treated, season = round(1000 * (0.05 + trial.share)), 1 + number / 10
        trial.weigh(sessions(1000 - treated, season), sessions(treated, season * (1 + gain(number))))
        shares.append(trial.share)
    return shares


def test_traffic_is_won_by_a_real_lead_and_not_by_noise_or_a_rising_season():
    assert all(shares_won(lambda _: 0.6, seed)[-1] == 0.9 for seed in range(10))
    assert np.mean([shares_won(lambda _: 0, seed) for seed in range(30)]) < 0.1
    assert np.mean([shares_won(lambda _: -0.3, seed) for seed in range(10)]) < 0.005


def test_a_policy_that_turns_bad_loses_its_traffic():
    for seed in range(5):
        shares = shares_won(lambda number: 0.8 if number < 40 else -0.5, seed, rounds=70)
        assert (shares[39], shares[-1]) == (0.9, 0)


def test_shoppers_favour_the_top_of_a_list_and_tire_of_what_they_pass_by():
    def clicks(**changes):
        crowd, chosen = Crowd(POPULATIONS["mixed"]._replace(**changes), 1000, seed=0), []
        pages = np.array([np.random.default_rng(n).permutation(300)[:10] for n in range(1000)])
        for _ in range(8):
            chosen += crowd.respond(pages).chose.tolist()
        return np.bincount(np.array(chosen) + 1)[1:]

    assert clicks()[0] > 2 * clicks()[9]
    assert clicks(position_bias=0)[0] < 1.3 * clicks(position_bias=0)[9]
    assert clicks(position_bias=0, fatigue=5).sum() < 0.8 * clicks(position_bias=0, fatigue=0).sum()


def test_the_bandit_learns_which_candidates_get_clicked():
    crowd = Crowd(POPULATIONS["one-price"]._replace(items=100), 200, seed=0)
    bandit, items, rates = CascadingBandit(crowd, 0), np.tile(np.arange(100), (200, 1)), []
    for _ in range(150):
        pages = bandit.pages(viewed := crowd.item.copy(), items, items * 0)
        bandit.learn(viewed, pages, moves := crowd.respond(pages))
        rates.append(np.mean(moves.chose >= 0))
    assert np.mean(rates[-20:]) > 1.3 * np.mean(rates[:5])


def test_simulate_reports_each_policy_and_says_that_it_is_simulated():
    options = ["--policy=relevance", "--policy=random", "--discount=0.5", "--set=without=hrnn,sdm,prm,ltr"]
    results = json.loads(streamrec("simulate", "--sessions=2400", "--json", *options).stdout)
    relevance, random = (results["policies"][name] for name in ("relevance", "random"))
    assert (results["simulated"], [*results["policies"]]) == (True, ["relevance", "random", "discount=0.5"])
    assert relevance["revenue_per_session"] - relevance["ci95"] > random["revenue_per_session"] + random["ci95"]
