import copy
import random
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import checks, optim, reco

from models.item_knn import ItemKNN
from models.online import compress
from models.online_mf import OnlineMF, initialize
from models.pairs import PairTable
from models.popular import Popular
from models.registry import MODELS, names_of
from models.rules import Rules
from models.selection import order_best
from models.transitions import Transitions
from models.vocabulary import Vocabulary, key_of


def test_compressing_is_a_logarithm_that_keeps_zero_and_does_not_depend_on_the_batch():
    values = np.concatenate(([0], np.exp(np.random.default_rng(0).uniform(-20, 15, 999)))).astype(np.float32)
    whole, singly = values.copy(), values.copy()
    compress(whole, 1e-3)
    for at in range(len(singly)):
        compress(singly[at : at + 1], 1e-3)
    np.testing.assert_allclose(whole, 0.3 * np.log1p(values.astype(np.float64) * 1e3), atol=2e-6, rtol=0)
    assert (whole[0], whole.tolist()) == (0, singly.tolist())


@pytest.mark.parametrize("name", names_of("online"))
def test_an_online_model_passes_rivers_checks_and_reading_changes_nothing(name):
    model = MODELS[name].load()()
    assert isinstance(model, reco.base.Ranker)
    checks.check_estimator(model)
    model.learn_one("ann", "b", 1, {"session": ["a"]})
    before = copy.deepcopy(model.state(3))
    assert np.isfinite([model.predict_one("stranger", item, {"session": ["a"]}) for item in ("b", "new")]).all()
    np.testing.assert_equal(model.state(3), before)


def test_the_batch_path_of_online_mf_matches_rivers_biased_mf():
    chance, rate = random.Random(0), optim.SGD(0.02)
    ours = OnlineMF(n_factors=4, lr=0.02, l2=0.01)
    rivers = reco.BiasedMF(4, bias_optimizer=rate, latent_optimizer=rate, l2_bias=0.01, l2_latent=0.01, clip_gradient=5)
    for number in range(1, 9):
        for latents, seed in ((rivers.u_latents, key_of(repr(number)) >> 33), (rivers.i_latents, number)):
            initialize(row := np.zeros(5, np.float32), seed)
            latents[number] = row[1:].astype(float)
    ratings = [(chance.randint(1, 8), chance.randint(1, 8), chance.randint(0, 5)) for _ in range(500)]
    for rating in ratings:
        rivers.learn_one(*rating)
    users, items, targets = zip(*ratings, strict=True)
    ours.reserve(9)
    keys = np.array([key_of(repr(user)) for user in users], np.uint64)
    ours.learn_targets(keys, np.array(items, np.int32), np.array(targets, float))
    ours._vocabulary.add(np.array([key_of(repr(item)) for item in range(1, 9)], np.uint64))
    for user, item, _ in ratings[:50]:
        assert ours.predict_one(user, item) == pytest.approx(rivers.predict_one(user, item), abs=1e-3)


@given(st.lists(st.lists(st.sampled_from("abcde"), min_size=1, max_size=7), min_size=1, max_size=8))
def test_rules_and_cosines_equal_their_definitions(baskets):
    rules, knn = Rules(), ItemKNN()
    for basket in baskets:
        for at, item in enumerate(basket):
            for model in (rules, knn):
                model.learn_one("ann", item, 1, {"session": basket[:at]})
    n = Counter(item for basket in baskets for item in set(basket))
    pairs = Counter(pair for basket in baskets for pair in permutations(set(basket), 2))
    for (a, b), both in pairs.items():
        assert rules.rule(a, b) == pytest.approx(
            (both / len(baskets), both / n[a], both / n[a] / (n[b] / len(baskets)))
        )
        assert knn.predict_one("bob", b, {"session": [a]}) == pytest.approx(both / (n[a] * n[b]) ** 0.5, rel=1e-5)


@pytest.mark.parametrize("kind", [Popular, Transitions, Rules])
def test_counts_halve_with_every_half_life(kind):
    model = kind(tuple([3600.0] * len(kind().half_lives)))

    def learn(user, item, weight, time):
        model.learn_one(user, item, weight, {"session": ["a"], "time": time})

    for user in range(9):
        learn(user, "old", 1, 1e9)
    for user in range(9):
        learn(user, "other", 1, 1e9 + 5 * 3600)
    learn("ann", "new", 1, 1e9 + 5 * 3600)
    old, new = (model.predict_one("cy", item, {"session": ["a"]}) for item in ("old", "new"))
    assert old / new == pytest.approx(9 / 32, rel=1e-4)


@given(st.lists(st.floats(0, 1e6, width=32), min_size=1, max_size=300), st.integers(1, 50))
def test_selection_equals_a_stable_sort(values, depth):
    scores, order = np.abs(np.array(values, np.float32)), np.zeros(len(values), np.int32)
    assert order[: order_best(scores, depth, order)].tolist() == np.argsort(-scores, kind="stable")[:depth].tolist()


@given(st.lists(st.lists(st.integers(0, 40), max_size=30), max_size=6))
def test_a_vocabulary_equals_a_dictionary(batches):
    vocabulary, plain = Vocabulary(), {}
    for batch in batches:
        keys = np.array(batch, np.uint64) << np.uint64(4)
        assert vocabulary.find(keys).tolist() == [plain.get(key, 0) for key in batch]
        assert vocabulary.add(keys).tolist() == [plain.setdefault(key, len(plain) + 1) for key in batch]


def test_a_pair_table_stays_within_its_limits_and_keeps_the_strong_pairs():
    table, rng = PairTable((np.inf,), row_limit=32, cell_limit=1000), np.random.default_rng(0)
    table.reserve(1000)
    for _ in range(50):
        rows, columns = rng.integers(1, 100, 500, np.int32), rng.integers(2, 1000, 500, np.int32)
        table.add(np.arange(1, 100, dtype=np.int32), np.ones(99, np.int32), np.full((99, 1), 2))
        table.add(rows, columns, np.ones((500, 1)))
        assert table.size.sum() <= 1000
    for item in range(1, 100):
        partners, counts = table.row(item)
        assert counts[partners == 1].tolist() == [[100]]
