import numpy as np
import pytest
import torch
from river import facto, optim

from models.config.rankers import RankersConfig
from models.ltr import PRIOR
from models.rankers.base import PADDING, entries_at
from models.rankers.buffer import SlateBuffer
from models.rankers.building import slate_model
from models.rankers.ftrl import FTRL
from models.rankers.inputs import Field, crossed, rows_of
from models.rankers.training import SlateTraining
from models.slates import HISTORY_ITEMS, Amendment, Responses, Slates
from models.weights import weights_of
from streams.config import EngineConfig
from streams.logbook.slates import logged
from streams.messages import Learning
from streams.ranking.features import Features
from streams.training.learner import Round
from streams.training.slates import SlateLearner
from streams.versions import Version

NAMES = ("wide-deep", "youtube-ranker", "fm", "prm")
FEATURES = [PRIOR, "a", "feedback.ignored"]
SEEDS = (0, 1)


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def lists(count, width, features=3, /, **fields):
    """Blank but for `fields`. Every entry is item 1, and every list another user's."""
    blank = Slates(
        np.zeros((count, width, features), np.float32),
        np.ones((count, width), np.uint64),
        np.zeros((count, width), np.uint16),
        np.zeros((count, width), np.float32),
        np.arange(1, count + 1, dtype=np.uint64),
        np.zeros((count, 8), np.uint16),
        np.zeros((count, HISTORY_ITEMS), np.uint64),
        np.zeros((count, HISTORY_ITEMS), np.float32),
    )
    for name, values in fields.items():
        getattr(blank, name)[tuple(map(slice, np.shape(values)))] = values
    return blank


def random_lists(rng, count, width, features=3):
    ids = {"items": (count, width), "categories": (count, width), "profile": (count, 2), "history": (count, 5)}
    numbers = {"features": (count, width, features), "scores": (count, width), "ages": (count, 5)}
    fields = {name: rng.integers(1, 50, shape) for name, shape in ids.items()}
    return lists(count, width, features, **fields, **{name: rng.random(shape) for name, shape in numbers.items()})


def answers(clicked, reported=True, **fields):
    count, zeros = len(clicked), np.zeros(clicked.shape, np.float32)
    ids = np.arange(1, count + 1, dtype=np.uint64)
    return Responses(ids, np.full(count, reported), zeros == 0, clicked, zeros, zeros)._replace(**fields)


def part(arrays, rows):
    return type(arrays)(*(array[rows] for array in arrays))


def untrained(name, seed=0, features=FEATURES, **settings):
    torch.manual_seed(seed)
    field = name.replace("-", "_")
    config = RankersConfig.model_validate({field: {"buckets": 4096, **settings}})
    return slate_model(name, getattr(config, field), features)


def trained(name, slates, responses, passes=1, seed=0, **settings):
    (buffer := SlateBuffer(len(slates.user))).add(slates, responses)
    training = SlateTraining(untrained(name, seed, **settings), seed)
    training.fit(buffer, np.tile(np.arange(len(buffer)), passes))
    return training.model


def any_trained(name, **settings):
    rng = np.random.default_rng(0)
    slates = random_lists(rng, 200, 8)
    return trained(name, slates, answers(slates.features[..., 1] > 0.7), batch=16, **settings)


def top_is_clicked(model, slates, clicked):
    return clicked[np.arange(len(clicked)), model.score(slates).argmax(1)].mean()


def held_out_hits(name, slates, clicked, **settings):
    """The share of the last 300 lists that start with a click, after training on the others."""
    model = trained(name, part(slates, slice(-300)), answers(clicked[:-300]), **settings)
    return top_is_clicked(model, part(slates, slice(-300, None)), clicked[-300:])


@pytest.mark.parametrize("name", NAMES)
def test_an_exact_score_does_not_depend_on_the_rest_of_the_batch_or_on_its_layout(name):
    model, slates = any_trained(name), random_lists(np.random.default_rng(1), 150, 40)
    by_feature = slates._replace(features=slates.features.transpose(2, 0, 1).copy().transpose(1, 2, 0))
    whole = model.score(by_feature, exact=True)
    for rows in (slice(1), slice(3, 20), slice(70, 150)):
        assert np.array_equal(model.score(part(slates, rows), exact=True), whole[rows])
    assert model.score(slates) == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_padding_comes_last_and_changes_no_other_score(name):
    model, slates = any_trained(name), random_lists(np.random.default_rng(1), 3, 8)
    slates.items[:, 5:] = slates.items[2] = 0
    scores = model.score(slates)
    slates.features[:, 5:], slates.scores[:, 5:], slates.ages[:, 5:] = 9, PADDING, 1e9
    assert np.array_equal(model.score(slates), scores)
    assert np.array_equal(scores == np.float32(PADDING), slates.items == 0)


@pytest.mark.parametrize("name", NAMES)
def test_weights_load_by_feature_name(name):
    old, slates = any_trained(name), random_lists(np.random.default_rng(1), 4, 8)
    new = slate_model(name, old.config, ["feedback.ignored", "added", PRIOR, "a"], weights_of(old), FEATURES)
    moved = slates._replace(features=slates.features[..., [2, 1, 0, 1]])
    assert new.score(moved) == pytest.approx(old.score(slates), abs=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_an_entry_that_was_not_shown_is_no_evidence(name):
    slates = random_lists(np.random.default_rng(0), 64, 8)
    slates.items[:, 4:] = 77
    shown = slates.items != 77
    responses = answers(shown & (slates.features[..., 1] > 0.5), shown=shown)
    settings = {"batch": 16} | ({"blocks": 0} if name == "prm" else {})  # Attention would see the whole list.
    models = [trained(name, slates, responses._replace(shown=seen), **settings) for seen in (shown, shown | True)]
    tables = [
        next(array for key, array in weights_of(model).items() if key.endswith("table"))
        for model in (untrained(name, **settings), *models)
    ]
    before, unshown, ignored = (table[int(rows_of(np.array([77]), Field.ITEM, 4096))] for table in tables)
    assert unshown == pytest.approx(before, rel=1e-3)  # Weight decay
    assert ignored != pytest.approx(before, rel=1e-3)


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_ranker_orders_the_entries_with_most_votes_and_the_rest_follow_by_votes(name):
    model, slates = any_trained(name, depth=4), random_lists(np.random.default_rng(1), 20, 9)
    slates.items[0, 2:] = 0
    scores, by_votes = model.score(slates), np.argsort(-slates.features[1:, :, 0])
    order = np.argsort(-scores[1:])
    assert np.array_equal(order[:, 4:], by_votes[:, 4:])
    assert np.take_along_axis(scores[1:], order[:, :4], 1) == pytest.approx(
        np.take_along_axis(model(slates).detach().numpy()[1:], order[:, :4], 1), abs=1e-5
    )
    assert (scores[0] > -100).tolist() == [True] * 2 + [False] * 7


def test_crosses_hash_to_the_rows_that_stored_weights_expect():
    keys = crossed(np.array([7, 0, 7, 2**64 - 1], np.uint64), np.array([9, 9, 0, 3], np.uint16))
    assert rows_of(keys, Field.LAST_ITEM, 1 << 18).tolist() == [206183, 0, 0, 47423]


def test_a_wide_logit_of_1_and_a_deep_one_of_minus_1_give_a_half_and_get_the_same_gradient():
    model, slates = untrained("wide-deep"), lists(1, 1)
    biases = model.wide.bias, model.deep.tower[-1].bias
    for bias, logit in zip(biases, (1, -1), strict=True):
        torch.nn.init.constant_(bias, logit)
    assert model(slates).sigmoid().item() == 0.5
    model.loss(slates, answers(np.array([[True]]))).backward()
    assert [bias.grad.item() for bias in biases] == [-0.5, -0.5]


def test_ftrl_follows_rivers_holds_weak_weights_at_zero_and_resumes_from_stored_weights():
    ours, theirs = torch.zeros(3, requires_grad=True), dict.fromkeys(range(3), 0.0)
    optimizer, reference = FTRL([ours], lr=0.1, l1=1, l2=2), optim.FTRLProximal(alpha=0.1, l1=1, l2=2)
    for gradient in np.random.default_rng(0).random((20, 3)) * [1, -3, 0.01]:
        ours.grad = torch.tensor(gradient).float()
        optimizer.step()
        reference.step(theirs, dict(enumerate(gradient)))
    reference.step(theirs, dict.fromkeys(theirs, 0.0))  # River's weights lag a step behind its sums.
    assert ours.tolist() == pytest.approx([*theirs.values()], abs=1e-5)
    assert (ours != 0).tolist() == [True, True, False]
    ours.grad = torch.full((3,), 1e-6)
    FTRL([ours], lr=0.1, l1=1, l2=2).step()
    assert ours.tolist() == pytest.approx([*theirs.values()], abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_only_wide_and_deep_together_learn_both_a_preference_and_its_exceptions(seed):
    """Owners of an item like one of two categories, but for arbitrary pairs. A tenth of all pairs are never shown."""
    rng, owners, items = np.random.default_rng(seed), np.arange(1, 41), np.arange(101, 141)
    luck = rng.random((40, 40))
    unseen, exception = luck < 0.1, luck > 0.9
    liked = (owners[:, None] % 2 == items % 2) ^ exception
    grid = np.broadcast_to(items, liked.shape)
    slates = lists(40, 40, items=grid, categories=1 + grid % 2, history=owners[:, None], user=owners * 0)

    def accuracies(parts):
        settings = {"parts": parts, "layers": [8], "embedding": 2, "batch": 10, "wide_lr": 1, "l1": 0.1, "lr": 0.1}
        model = trained("wide-deep", slates, answers(liked & ~unseen, shown=~unseen), 50, seed, depth=40, **settings)
        right = (model.score(slates) > 0) == liked
        return right[unseen].mean(), right[exception].mean()

    assert accuracies("wide")[0] < 0.65
    assert accuracies("deep")[1] < 0.3
    assert min(accuracies("both")) > 0.9


@pytest.mark.parametrize("weight", ["value", "dwell"])
def test_two_of_ten_impressions_watched_for_30_and_50_give_odds_of_10(weight):
    worth = np.array([[30, 50, 0, 0, 0, 0, 0, 0, 0, 0]], np.float32)
    responses = answers(worth > 0, **{weight: worth})
    model = trained("youtube-ranker", lists(1, 10), responses, passes=150, weight=weight, batch=1, lr=0.01)
    assert np.exp(model.score(lists(1, 1))).item() == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("counted", [True, False])
def test_an_ignored_item_sinks_under_frozen_weights_only_if_its_impressions_are_counted(counted, seed):
    rng = np.random.default_rng(seed)
    items, ignored = np.tile(np.arange(1, 6), (2000, 1)), rng.integers(0, 5, (2000, 5))
    slates = lists(2000, 5, items=items)
    slates.features[..., 2] = ignored * counted
    clicked = rng.random(items.shape) < np.where(items == 1, 0.8, 0.3) * 0.5**ignored
    model, probe = trained("youtube-ranker", slates, answers(clicked), 2, seed, lr=0.01), lists(2, 5, items=items[:2])
    probe.features[1, 0, 2] = 4
    scores = model.score(probe)
    assert (scores > scores[:, :1]).sum(1).tolist() == [0, 4 if counted else 0]


def test_the_factorization_machine_learns_and_scores_as_rivers_does():
    slates = random_lists(np.random.default_rng(0), 40, 6)
    slates.profile[:, 1] += 50
    clicked = slates.features[..., 1] > 0.6
    model = untrained("fm", lr=0.05, latent_lr=0.03, l2=0.01, buckets=1 << 16)
    model.calibrate(slates, answers(clicked))
    optimizers = {"weight_optimizer": optim.SGD(0.05), "latent_optimizer": optim.SGD(0.03), "intercept_lr": 0.05}
    river = facto.FMClassifier(model.config.embedding, l2_weight=0.01, l2_latent=0.01, **optimizers)
    terms, entries = model.terms(slates), []
    for row, column in np.ndindex(clicked.shape):
        rows = [int(at) for at in (*terms.of_entry[row, column], *terms.of_list[row]) if at]
        entries.append(dict(zip(FEATURES, terms.numbers[row, column].tolist(), strict=True)) | dict.fromkeys(rows, 1))
        for key, vector in [*zip(FEATURES, model.numbers.T, strict=True), *((at, model.table[at]) for at in rows)]:
            river.latents[key] = vector[1:].double().numpy()

    half = slice(30)
    model.phases(0)[0](part(slates, half), answers(clicked[half]), 1.0)
    for entry, label in zip(entries, clicked[half].ravel().tolist(), strict=False):
        river.learn_one(entry, label)
    expected = [river.predict_proba_one(entry)[True] for entry in entries]
    assert 1 / (1 + np.exp(-model.score(slates).ravel())) == pytest.approx(expected, abs=1e-5)
    assert np.ptp(expected) > 0.2


def opposite_tastes(rng, count=1500):
    """Each user likes the odd items or the even ones; returns which, the items and the clicks."""
    side, items = rng.integers(0, 2, (count, 1)), rng.permuted(np.tile(np.arange(1, 7), (count, 1)), axis=1)
    return side, items, items % 2 == side


@pytest.mark.parametrize("seed", SEEDS)
def test_the_factorization_machine_needs_its_factors_to_match_users_with_items(seed):
    side, items, clicked = opposite_tastes(np.random.default_rng(seed))
    slates = lists(len(side), 6, items=items, profile=1 + side)
    assert held_out_hits("fm", slates, clicked, seed=seed, latent_lr=0.05) > 0.95
    assert held_out_hits("fm", slates, clicked, seed=seed, latent_lr=1e-9) < 0.65


def test_prm_starts_as_the_upstream_order_and_leaves_alone_what_lies_past_its_depth():
    slates = random_lists(np.random.default_rng(1), 5, 8)
    assert np.array_equal(untrained("prm").score(slates), slates.scores)
    assert (any_trained("prm", depth=6).score(slates) == slates.scores).all(0).tolist() == [False] * 6 + [True] * 2


@pytest.mark.parametrize("positions", [False, True])
def test_permuting_a_list_merely_permutes_prms_scores_unless_it_has_position_embeddings(positions):
    model, slates = any_trained("prm", positions=positions, heads=2), random_lists(np.random.default_rng(1), 5, 8)
    backwards = entries_at(slates, np.s_[:, np.arange(8)[::-1]])
    assert np.allclose(model.score(backwards)[:, ::-1], model.score(slates), atol=1e-5) != positions


@pytest.mark.parametrize("seed", SEEDS)
def test_prm_needs_attention_to_find_the_item_whose_complement_is_in_the_list(seed):
    """Kinds 0 to 2 are always listed. Kind 3 + k, the complement of k, is listed for just one of them."""
    rng, count = np.random.default_rng(seed), 2500
    wanted = rng.integers(0, 3, (count, 1))
    kinds = rng.permuted(np.hstack((np.tile([0, 1, 2], (count, 1)), 3 + wanted)), axis=1)
    slates = lists(count, 4, 6)._replace(features=np.eye(6, dtype=np.float32)[kinds])
    settings = {"seed": seed, "features": [*"abcdef"], "personal": 0, "passes": 2, "lr": 0.01}
    assert held_out_hits("prm", slates, kinds == wanted, **settings) > 0.95
    assert held_out_hits("prm", slates, kinds == wanted, blocks=0, **settings) < 0.45


@pytest.mark.parametrize("seed", SEEDS)
def test_prm_gives_opposite_tastes_different_orders_by_its_personalised_vectors_of_recent_history(seed):
    """The latest item shows the taste of the moment. An hour before, it was the opposite."""
    side, items, clicked = opposite_tastes(np.random.default_rng(seed))
    history, ages = np.hstack((11 + side, 12 - side)), np.tile([0, 3600], (len(side), 1))
    slates = lists(len(side), 6, items=items, history=history, ages=ages)
    settings = {"seed": seed, "passes": 3, "personal_lr": 0.03, "lr": 0.01}
    assert held_out_hits("prm", slates, clicked, **settings) > 0.95
    assert held_out_hits("prm", slates, clicked, personal=0, **settings) < 0.65
    assert held_out_hits("prm", slates, clicked, half_life=1e15, **settings) < 0.65


def test_prms_personalised_vectors_are_frozen_while_its_transformer_trains_and_its_dropout_is_seeded():
    slates = random_lists(np.random.default_rng(0), 16, 8)
    responses, scores = answers(slates.features[..., 1] > 0.5), []
    for disturbance in (1, 2):
        model = untrained("prm", dropout=0.3).train()
        before, (_, step) = weights_of(model), model.phases(0)
        torch.manual_seed(disturbance)
        for _ in range(3):
            step(slates, responses, 1.0)
        changed = {name for name, array in weights_of(model).items() if not np.array_equal(array, before[name])}
        assert changed == {name for name in before if not name.startswith("personal.")}
        scores.append(model.eval().score(slates))
    assert np.array_equal(*scores)


class Shop:
    """A learner, fed lists in which the entry with the highest second feature is clicked."""

    def __init__(self, name, version=None, **settings):
        chosen = {} if name == "prm" else {"ranker": name, "without": "prm"}
        self.config = EngineConfig(models={name.replace("-", "_"): {"buckets": 512, **settings}}, **chosen)
        self.name, self.learner, self.version = name, SlateLearner(self.config), version or Version()
        self.features, self.rng, self.users = Features(self.config).names, np.random.default_rng(0), 0

    def send(self, count, upstream_skill=0.0, noise=0.0, reported=False, trained_on=False):
        slates, self.users = random_lists(self.rng, count, 6, 2), self.users + count
        worth = slates.features[..., 1] + noise * self.rng.random((count, 6))
        slates = slates._replace(
            scores=slates.scores + upstream_skill * worth.astype("f4"), user=slates.user + self.users
        )
        responses = answers(worth == worth.max(1, keepdims=True), reported)
        message = logged([(part(slates, row), part(responses, row)) for row in range(count)], self.features[:2])
        self.learner.observe(Learning(0, slates=message), trained_on)

    def train(self):
        """The verdict, or None if there was no job."""
        if job := self.learner.jobs(Round(self.config, None, self.version, torch.device("cpu"))).get(self.name):
            verdict, weights = job()
            if weights:
                self.version = Version(self.version.number + 1, {self.name: weights} if weights.arrays else {})
            return verdict


def test_prm_acts_once_it_clearly_beats_its_upstream_and_is_withdrawn_when_it_no_longer_does():
    shop, acting = Shop("prm", lr=0.01), []
    for count, upstream_skill, noise in [(200, 0, 0), (600, 0, 0), (600, 0, 0), (600, 0, 0), (400, 2, 1.5)]:
        shop.send(count, upstream_skill, noise)
        shop.train()
        acting.append("prm" in shop.version.models)
    assert acting == [False, True, True, True, False]


def test_prm_is_not_promoted_by_luck_and_trains_ever_less_often():
    shop, rounds = Shop("prm"), 0
    for _ in range(20):
        shop.send(200, noise=1e6)
        rounds += shop.train() is not None
        assert not shop.version.models
    assert rounds <= 8


@pytest.mark.parametrize("name", NAMES[:3])
def test_a_ranker_is_promoted_and_goes_on_from_its_weights_after_a_restart(name):
    first = Shop(name)
    first.send(600)
    verdict = first.train()
    assert verdict.candidate > verdict.incumbent
    assert first.train() is not None  # The lists that were held out.
    assert first.train() is None

    second = Shop(name, first.version)
    second.send(100, trained_on=True)
    assert second.train() is None
    second.send(100)
    second.learner.jobs(Round(second.config, None, second.version, torch.device("cpu")))
    stored = first.version.models[name].arrays
    assert all(a.tobytes() == stored[key].data for key, a in weights_of(second.learner.trainings[name].model).items())


def test_a_diverged_ranker_is_not_promoted():
    shop = Shop("fm", latent_lr=1e6)
    shop.send(100)
    assert shop.train().candidate is None
    assert not shop.version.models and not shop.learner.trainings


def test_inferred_lists_are_used_only_while_the_shop_reports_none():
    buffer, clicked = SlateBuffer(200), np.arange(400).reshape(200, 2) % 4 == 0
    buffer.add(lists(200, 2), answers(clicked, reported=False))
    assert (len(buffer.ages()), len(buffer.ages(with_click=True))) == (200, 100)
    buffer.add(lists(5, 2), answers(clicked[:5]))
    assert (len(buffer), buffer.ages().tolist()) == (200, [0, 1, 2, 3, 4])


def test_late_purchases_and_refunds_reach_their_entry_and_a_forgotten_user_leaves_nothing():
    shop = Shop("youtube-ranker")
    buffer = shop.learner.buffer
    buffer.add(lists(2, 2, items=[[5, 6], [5, 6]]), answers(np.zeros((2, 2), bool)))
    shop.learner.observe(Learning(0, amendments=[Amendment(2, 6, 30), Amendment(2, 6, -10), Amendment(9, 6, 1)]), False)
    _, responses = buffer.take(np.array([1, 0]))
    assert responses.value.tolist() == [[0, 0], [0, 20]]
    assert np.array_equal(responses.clicked, responses.value > 0)
    shop.learner.observe(Learning(0, forgotten=[2]), False)
    assert buffer.ages().tolist() == [1]
    assert not any(array.any() for arrays in buffer.take(np.array([0])) for array in arrays)
