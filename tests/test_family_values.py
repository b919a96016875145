"""Values worked by hand, and the kernels against plain references."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import nnls
from scipy.sparse import csr_array

from models.config.family import UserKNNConfig
from models.family.ncf import unobserved
from models.family.ridge import solve_rows
from models.family.similarity import Neighbourhood
from models.family.skipgram import partners, skipgram_loss
from models.family.tastes import rows_of
from models.family.two_towers import matching_loss
from tests.family import build, dataset, keys, scores

SIMILARITIES = ("cosine", "pearson", "euclidean")


def sparse(*rows):
    return csr_array(np.array(rows, np.float32))


@pytest.mark.parametrize(("similarity", "expected"), [("euclidean", 0.2240), ("cosine", 0.9827), ("pearson", 1)])
def test_similarities_are_taken_over_what_both_rated(similarity, expected):
    config = UserKNNConfig(feedback="ratings", similarity=similarity, shrinkage=0)
    found = Neighbourhood(sparse([0, 3, 4, 5, 1, 0]), config, 9, 9).nearest(sparse([0, 1, 2, 3, 0, 5]), np.int32([-1]))
    assert found.toarray().item() == approx(expected, abs=1e-4)


def test_a_neighbours_rating_counts_from_their_own_mean():
    model = build("user-knn", feedback="ratings").fit(dataset({"v": {"a": 3, "b": 4, "c": 5}}))
    assert scores(model, {"u": {"a": 1, "b": 3}}, "c").item() == approx(3)


def plain_similarity(a, b, similarity):
    both = ~np.isnan(a + b)
    overlap, a, b = np.count_nonzero((a * b)[both]), a[both], b[both]
    if similarity == "pearson" and overlap:
        a, b = a - a.mean(), b - b.mean()
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    value = 1 / (1 + np.linalg.norm(a - b)) if similarity == "euclidean" else a @ b / lengths if lengths else 0
    return max(value, 0) * overlap / (overlap + 2)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
@pytest.mark.parametrize("similarity", SIMILARITIES)
@pytest.mark.parametrize("name", ["user-knn", "item-knn"])
def test_knn_matches_a_plain_reference(name, similarity, feedback):
    rng, by_user, rated = np.random.default_rng(0), name == "user-knn", feedback == "ratings"
    table = np.where(rng.random((14, 16)) < 0.6, rng.uniform(1, 5, (14, 16)), np.nan)
    users = {u: {i: r for i, r in enumerate(row) if r > 0} for u, row in enumerate(table)}
    means = np.nanmean(table, 1, keepdims=True)
    rows = table if rated else 1.0 * (table > 0)
    rows = rows if by_user else rows.T
    alike = np.array([[plain_similarity(a, b, similarity) for b in rows] for a in rows]) * (1 - np.eye(len(rows)))

    def predicted(u, i):
        weights, values = (alike[u], (table - means)[:, i]) if by_user else (alike[i], table[u])
        votes = sorted(((w, v) for w, v in zip(weights, values, strict=True) if w > 0 and v == v), reverse=True)
        if not rated:
            return sum(weight for weight, _ in votes)
        weights, values = np.array(votes[:4]).T if votes else ([1], [means[u, 0] * (not by_user)])
        return np.average(values, weights=weights) + means[u, 0] * by_user

    settings = {"similarity": similarity, "feedback": feedback, "neighbours": 4, "shrinkage": 2, "recency": 0}
    found = scores(build(name, **settings).fit(dataset(users)), users, range(16))
    assert found == approx(np.array([[predicted(u, i) for i in range(16)] for u in range(14)]), abs=1e-4)


def test_svd_and_pca_are_different_algorithms():
    users = {"u": {"a": 3, "b": 1}, "v": {"a": 1, "b": 3}}
    svd = build("svd", feedback="ratings", factors=1, centre=False).fit(dataset(users))
    pca = build("pca", feedback="ratings", factors=1).fit(dataset(users))
    assert scores(svd, users, "ab") == approx(np.full((2, 2), 2), abs=1e-4)
    assert scores(pca, users, "ab") == approx(np.array([[3, 1], [1, 3]]), abs=1e-4)


def test_pmf_fits_only_the_observed_cells():
    users = {"u": {"a": 1, "b": 2}, "v": {"a": 2}}
    vanishing = {"penalty": 0, "user_penalty": 1e-7, "item_penalty": 1e-7}
    model = build("pmf", feedback="ratings", factors=1, sweeps=100, **vanishing).fit(dataset(users))
    assert scores(model, users, "b")[1, 0] == approx(4, abs=0.01)


@pytest.mark.parametrize("feedback", ["ratings", "implicit"])
def test_nmfs_masked_error_never_rises(feedback):
    rng, model = np.random.default_rng(0), build("nmf", feedback=feedback, penalty=0)
    table = (rng.integers(1, 6, (20, 15)) * (rng.random((20, 15)) < 0.4)).astype(np.float32)
    left, right, errors = rng.random((20, 3), np.float32), rng.random((15, 3), np.float32), []
    for _ in range(30):
        left = model.updated(csr_array(table), left, right)
        right = model.updated(csr_array(table.T), right, left)
        errors.append(np.square((table - left @ right.T) * (table > 0 if feedback == "ratings" else 1)).sum())
    assert (np.diff(errors) < 0).all() and min(left.min(), right.min()) >= 0


def test_a_non_negative_fold_in_matches_scipy():
    rng = np.random.default_rng(0)
    inputs, targets = rng.normal(size=(30, 5)), rng.normal(size=30)
    solved = solve_rows(sparse(targets), inputs, np.zeros((5, 5)), non_negative=True)[0]
    assert solved == approx(nnls(inputs, targets)[0], abs=1e-4) and 0 < np.count_nonzero(solved) < 5


def test_content_spares_the_intercept_and_counts_a_rating_of_zero():
    films = {"a": (0.9, 0), "b": (1, 0.01), "c": (0.1, 1), "d": (0, 0.9), "new": (0.99, 0)}
    users = {"u": {"a": 5, "b": 5, "c": 0, "d": 0}}
    data = dataset(users, {film: {"romance": x, "action": y} for film, (x, y) in films.items()})
    model = build("content", feedback="ratings").fit(data)
    assert model.score(np.float32([[0, 5, 0]]), model.vocabulary.find(keys(["new"]))[None]).item() == approx(4.95)
    theta = np.linalg.lstsq(model.vectors[1:], scores(model, users, films)[0])[0]
    assert theta == approx([2.5059, 1.6598, -1.7504], abs=1e-4)
    assert scores(model, users, ["new"]).item() == approx(4.1491, abs=1e-4)
    assert scores(build("content", feedback="ratings", penalty=1e9).fit(data), users, ["new"]).item() == approx(2.5)


def test_skipgram_loss():
    assert skipgram_loss(torch.ones(1, 1), torch.ones(1, 1), torch.tensor([[0.5]]), 1).item() == approx(
        1.2873, abs=1e-4
    )


def test_twelve_items_yield_132_pairs_and_none_crosses_a_set():
    tokens, sizes = np.arange(1, 53), np.array([12, 40])
    begin, end = np.repeat(sizes.cumsum() - sizes, sizes), np.repeat(sizes.cumsum(), sizes)
    found = partners(tokens, tokens - 1, begin, end, np.random.default_rng(0))
    pairs = [(a, b) for a, row in zip(tokens, found, strict=True) for b in row if b]
    assert sorted(p for p in pairs if p[0] <= 12) == [(a, b) for a in range(1, 13) for b in range(1, 13) if a != b]
    assert {b for a, b in pairs if a > 12} == set(range(13, 53))


def test_convmf_weighs_the_ratings_against_the_text():
    model = build("convmf", feedback="ratings", factors=1, penalty=0, item_penalty=1)
    assert model.solve_items(sparse([4]), np.float32([[2]]), np.float32([[1]])).item() == approx(1.8)


def test_dssm_loss():
    assert matching_loss(torch.tensor([0.8]), torch.tensor([[0.6]]), 10).item() == approx(0.1269, abs=1e-4)


def test_gmf_with_a_head_of_ones_is_an_inner_product():
    assert build("gmf", factors=2).branches(torch.tensor([[1.0, 2]]), torch.tensor([[[3.0, 4]]])).item() == 11


def test_a_freshly_joined_neumf_is_the_mean_of_its_branches():
    model = build("neumf", factors=4, layers=(8, 4)).fit(dataset({"u": "ab", "v": "bc"}))
    users, items = model.users(np.array([1, 2])), model.items(np.array([[1, 2, 3]] * 2))
    apart = model.branches(users, items).detach()
    model.join()
    assert model.branches(users, items).sum(0).detach().numpy() == approx(apart.mean(0).numpy(), abs=1e-6)


@given(st.sets(st.integers(1, 9)))
def test_negatives_are_spread_evenly_over_the_unobserved_items(chosen):
    free = sorted(set(range(1, 10)) - chosen) or [0]
    row, draws = rows_of(sparse([item in chosen for item in range(10)])), (np.arange(len(free)) + 0.5) / len(free)
    assert unobserved(row, np.zeros(1, np.int32), 10, draws[None])[0].tolist() == free
