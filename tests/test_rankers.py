import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from models import ltr
from models.config.funnel import LTRConfig, PolicyConfig
from models.dpg_fbe import BUY, CONTINUE, DPGFBE, LEAVE, Actor, Pages, full_backup
from models.ltr_training import KEPT, ExampleBuffer, Examples, RankerTraining, held_out_ndcg, thin
from models.weights import weights_of


def test_the_ranking_losses_give_the_worked_values_and_only_pointwise_minds_a_shift():
    scores, labels, weights = (
        torch.tensor([[2.0, 1, 0, 9]]),
        torch.tensor([[0.0, 1, 0, 0]]),
        torch.tensor([[1.0, 1, 1, 0]]),
    )
    plain, shifted = (
        [float(loss(scores + shift, labels, weights)) for loss in ltr.LOSSES.values()] for shift in (0, 3)
    )
    assert plain == pytest.approx([3.1333, 1.6265, 1.4076], abs=1e-4)
    assert [a == pytest.approx(b) for a, b in zip(plain, shifted, strict=True)] == [False, True, True]


@pytest.mark.parametrize("loss", ltr.LOSSES)
def test_the_ranker_learns_an_interaction_that_its_prior_knows_nothing_of(loss):
    torch.manual_seed(0)
    features = np.random.default_rng(0).normal(size=(3000, KEPT, 3)) * [0.1, 1, 1]
    labels = (worth := features[..., 1] * features[..., 2]) == worth.max(1, keepdims=True)
    (buffer := ExampleBuffer(3000, 3)).add(Examples(features, labels, np.ones(labels.shape), np.zeros(3000)))
    training = RankerTraining(ltr.Ranker(LTRConfig(loss=loss, lr=0.01), [ltr.PRIOR, "a", "b"]), 0, torch.device("cpu"))
    assert held_out_ndcg(training.model, buffer, np.arange(300)) < 0.4
    training.fit(buffer, np.tile(np.arange(300, 3000), 10))
    assert held_out_ndcg(training.model, buffer, np.arange(300)) > 0.85


def test_weights_load_by_feature_name_when_the_features_have_changed():
    old = ltr.Ranker(LTRConfig(), ["a", ltr.PRIOR, "b"])
    torch.nn.init.normal_(old.network[-1].weight)
    new = ltr.Ranker(LTRConfig(), ["b", "added", ltr.PRIOR, "a"]).load(weights_of(old), old.features)
    assert torch.allclose(new(torch.tensor([3.0, 7, 2, 1])), old(torch.tensor([1.0, 2, 3])))


@given(st.integers(1, 120), st.integers(0, 2**64 - 1))
def test_a_thinned_list_keeps_its_positive_and_stands_for_every_candidate(count, seed):
    features, labels, weights = thin(np.arange(count), np.arange(count) == seed % count, seed)
    assert features[labels].tolist() == [seed % count]
    assert weights.sum(dtype=float) == pytest.approx(count, rel=0.01)


def test_the_full_backup_gives_the_worked_value():
    assert float(full_backup(*torch.tensor([0.1, 100, 0.6, 20]), discount=1)) == pytest.approx(22)


def two_page_sessions(count):
    """Action A (below 0) sells for 10 half the time, and ends. B sells a tenth, else leads to a page worth 10."""
    action, luck, pages = torch.rand(count, 1) * 2 - 1, torch.rand(count), torch.eye(4)
    chose_b = action[:, 0] > 0
    outcome = torch.where(chose_b, torch.where(luck < 0.1, BUY, CONTINUE), torch.where(luck < 0.5, BUY, LEAVE))
    more = int((outcome == CONTINUE).sum())
    return Pages(
        state=torch.cat((pages[[0] * count], pages[[2] * more])),
        action=torch.cat((action, torch.rand(more, 1) * 2 - 1)),
        page=torch.cat((pages[1 + chose_b.long()], pages[[3] * more])),
        next_state=pages[[2] * (count + more)],
        outcome=torch.cat((outcome, torch.full((more,), BUY))),
        price=torch.full((count + more,), 10.0),
    )


@pytest.mark.parametrize(("discount", "sign", "revenue"), [(1, 1, 10), (0, -1, 5)])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_policy_waits_for_the_better_page_only_if_it_values_the_future(discount, sign, revenue, seed):
    torch.manual_seed(seed)
    learner, start = DPGFBE(Actor(PolicyConfig(discount=discount), 4, 1), 4, price_unit=10), torch.eye(4)[:1]
    assert learner.actor(start).item() == 0
    for _ in range(500):
        learner.learn(two_page_sessions(128))
    assert sign * learner.actor(start).item() > 0.05
    assert 10 * learner.value(start, learner.actor(start)).item() == pytest.approx(revenue, abs=1)
