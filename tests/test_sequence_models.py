import copy

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from models.config.funnel import HRNNConfig, SDMConfig
from models.history import stack
from models.neighbours import NeighbourIndex, centroids_for
from models.observations import observe
from models.queries import ask
from models.sequence import losses
from models.sequence.corpus import Corpus, LineBuffer
from models.sequence.hrnn import HRNN
from models.sequence.sdm import SDM
from models.sequence.serving import SequenceServer
from models.sequence.training import SequenceTraining, held_out_ndcg
from models.vocabulary import Vocabulary, key_of
from streams.config import SessionConfig
from streams.users.sessions import Sessionizer, User
from tests.rig import T0, event

CPU, WEEK, HOUR = torch.device("cpu"), SessionConfig().long_term_ms, 3_600_000
FORMS = {
    "hrnn-all": lambda **more: HRNN(HRNNConfig(width=16, **more)),
    "hrnn-init": lambda **more: HRNN(HRNNConfig(width=16, variant="init", **more)),
    "hrnn-published": lambda **more: HRNN(HRNNConfig(width=16, form="published", loss="top1-max", **more)),
    "sdm": lambda **more: SDM(SDMConfig(width=16, **more)),
    "sdm-published": lambda **more: SDM(SDMConfig(width=16, form="published", sampler="log-uniform", **more)),
}


def moments_of(users, profiles=False):
    """Each user is a list of sessions, and each session a list of items."""
    sessionizer, moments = Sessionizer(SessionConfig()), []
    for number, sessions in enumerate(users):
        (user := User()).set_profile({"age": number % 3} if profiles else None)
        for hour, items in enumerate(sessions):
            moments += [
                sessionizer.add(user, event(number, item, T0 + hour * HOUR + i)) for i, item in enumerate(items)
            ]
    return moments


def corpus_of(moments, long_term_ms=WEEK):
    (buffer := LineBuffer(10**6)).add(observe(stack(moments, WEEK)).rows)
    return Corpus(buffer.lines(), long_term_ms, repeats=True)


def trained(build, corpus, sessions, epochs, seed, side=None):
    torch.manual_seed(seed)
    training = SequenceTraining(build(batch=64, lr=0.02, table_lr=0.2), True, seed, CPU)
    training.fit(
        corpus, np.zeros((len(corpus.vocabulary), 5), np.uint16) if side is None else side, np.tile(sessions, epochs)
    )
    return training.model


def test_the_losses_and_the_sampler_give_the_worked_values():
    scores = torch.tensor([[1.0, 0.0, 2.0]])
    found = [float(losses.LOSSES[name](scores)) for name in ("top1", "bpr", "cross-entropy")]
    assert found == pytest.approx([1.2410, 0.8133, 1.4076], abs=1e-4)
    assert losses.log_uniform(np.array([5, 9, 1])) == pytest.approx([0.2925, 0.5, 0.2075], abs=1e-4)
    for loss in losses.LOSSES.values():
        assert float(loss(torch.tensor([[1.0, 0.0, losses.MASKED, 2.0]]))) == pytest.approx(float(loss(scores)))


def test_the_sampler_corrects_by_each_items_true_expected_count():
    sampler, rng = losses.NegativeSampler(losses.log_uniform(np.arange(50.0)), 10), np.random.default_rng(0)
    counts = np.bincount(np.concatenate([sampler.draw(rng) for _ in range(5000)]))
    np.testing.assert_allclose(counts / 5000, np.exp(sampler.log_expected), atol=0.025)


@pytest.mark.parametrize("form", FORMS)
def test_serving_event_by_event_matches_scoring_whole_sessions(form):
    rng = np.random.default_rng(0)
    users = [[rng.integers(0, 30, rng.integers(2, 25)).tolist() for _ in range(rng.integers(1, 6))] for _ in range(25)]
    corpus = corpus_of(moments := moments_of(users, profiles=True))
    side = rng.integers(0, 4, (len(corpus.vocabulary), 5), np.uint16) * (np.arange(len(corpus.vocabulary)) > 0)[:, None]
    model = trained(FORMS[form], corpus, np.arange(len(corpus.start)), 1, 0, side)

    def served(batch, chosen=moments):
        server = SequenceServer(copy.deepcopy(model), None, torch.float32)
        batches = (chosen[at : at + batch] for at in range(0, len(chosen), batch))
        return np.concatenate([server.encode(some, ask(stack(some, WEEK), Vocabulary(), 0)) for some in batches])

    stepwise = served(1)
    for batch in (7, 10_000):
        np.testing.assert_allclose(served(batch), stepwise, atol=1e-4)
    np.testing.assert_allclose(served(5, moments[::-3]), stepwise[::-3], atol=1e-4)
    for batch in (1, 7):
        twice = served(batch, [moment for moment in moments[:60] for _ in range(2)])
        np.testing.assert_allclose(twice, stepwise[:60].repeat(2, 0), atol=1e-4)
    changed = replace(moments[0], profile=np.arange(1, 9, dtype="<u2").tobytes())
    np.testing.assert_allclose(served(1, [moments[0], changed])[1:], served(1, [changed]), atol=1e-4)

    batch = corpus.batch(np.arange(len(corpus.start)), corpus.items, CPU)
    whole = model.advance(model.begin(batch.context), batch.items, batch.lengths).queries.detach().numpy()
    for queries, length, last in zip(whole, corpus.lengths, corpus.arrival, strict=True):
        np.testing.assert_allclose(queries[:length], stepwise[last - length : last], atol=1e-4)


def quality(build, users, seed, long_term_ms=WEEK):
    """NDCG on the last session of users left out of training."""
    corpus = corpus_of(moments_of(users), long_term_ms)
    order = np.argsort(corpus.arrival)
    model = trained(build, corpus, order[:-100], 12, seed)
    return held_out_ndcg(model, corpus, order[-100:], repeats=True)


@pytest.mark.parametrize("form", ["hrnn-all", "hrnn-init", "hrnn-published"])
@pytest.mark.parametrize("seed", [0, 1])
def test_hrnn_learns_a_second_item_that_only_the_previous_session_determines(form, seed):
    users = [[[f"clue{k}"], ["home", f"answer{k}"]] for k in np.random.default_rng(seed).integers(0, 6, 500)]
    assert quality(FORMS[form], users, seed) > 0.95
    assert quality(FORMS[form], users, seed, long_term_ms=1) < 0.7


@pytest.mark.parametrize("form", ["sdm", "sdm-published"])
@pytest.mark.parametrize("seed", [0, 1])
def test_sdm_needs_the_session_for_the_category_and_the_history_for_the_brand(form, seed):
    draws = np.random.default_rng(seed).integers(0, 4, (900, 2))
    users = [[[f"brand{b}"], [f"category{c}", f"item{c}-{b}"]] for c, b in draws]
    assert quality(FORMS[form], users, seed) > 0.95
    assert quality(FORMS[form], users, seed, long_term_ms=1) < 0.8
    assert quality(FORMS[form], [[past, ["home", last[1]]] for past, last in users], seed) < 0.8


def test_new_items_join_and_old_ones_keep_their_vectors():
    corpus = corpus_of(moments_of([[["a", "b", "c"]]] * 30))
    model = trained(FORMS["sdm"], corpus, np.arange(30), 1, 0)
    before = model.all_targets()[model.vocabulary.find(np.array([key_of("c")], np.uint64))]
    model.renumber(Vocabulary(np.array([0, key_of("new"), key_of("c")], np.uint64)), np.zeros((3, 5), np.uint16))
    assert torch.equal(model.all_targets()[2:], before)
    assert model.all_targets().norm(dim=1).tolist() == pytest.approx([0, 1, 1])


def test_a_large_catalogue_gets_the_same_vectors_in_blocks_as_at_once():
    model, side = FORMS["sdm"](), np.random.default_rng(0).integers(1, 99, (10_000, 5))
    model.renumber(Vocabulary(np.arange(10_000, dtype=np.uint64)), side)
    assert torch.equal(model.all_targets(), model.targets(torch.arange(10_000)))


def test_the_index_finds_most_of_the_exact_neighbours():
    rng = np.random.default_rng(0)
    vectors = (rng.normal(size=(50, 16))[rng.integers(0, 50, 5000)] + 0.3 * rng.normal(size=(5000, 16))).astype("f")
    centroids, queries = centroids_for(vectors[1:]), vectors[1:101]
    found = NeighbourIndex(vectors, centroids).search(queries, 20).items
    exact = 1 + np.argsort(-queries @ vectors[1:].T)[:, :20]
    assert len(centroids) > 100
    assert np.mean([len(set(a) & set(b)) for a, b in zip(found, exact, strict=True)]) > 18
