"""What every model of the family promises, through the engine and the trainer."""

import numpy as np
import pytest
import torch

from connectors.errors import StreamrecError
from connectors.formats import read_arrays
from connectors.records import ItemUpdate
from models.family.serving import family_server, published
from models.history import stack
from models.queries import ask
from models.registry import MODELS, names_of
from models.vocabulary import key_of
from streamrec.shop import Shop
from streams.config import EngineConfig
from streams.training import family
from streams.training.family import FamilyLearner
from streams.training.trainer import Trainer
from streams.users.sessions import Sessionizer, User
from streams.versions import VERSION_FORMAT, Served, Version
from tests.family import build, dataset, keys
from tests.rig import T0, Rig, event, shop_events

NAMES = [*names_of("family"), "item-knn"]
RATED = ["user-knn", "item-knn", "cluster", "svd", "pca", "pmf", "nmf", "content", "convmf"]
CASES = [("implicit", name) for name in NAMES] + [("ratings", name) for name in RATED]
QUICK = {name: {"epochs": 2} for name in ("item2vec", "text", "gmf", "mlp", "neumf")} | {"convmf": {"sweeps": 3}}
LATER = T0 + 10**7
KNOWN = ["sku-1", "sku-5", "sku-6"]


class Training:
    def __init__(self, folder, names, feedback="implicit"):
        models = QUICK | {"item-knn": {"similarity": "pearson"}}
        models |= {name: models.get(name, {}) | {"feedback": feedback} for name in RATED}
        models = {name.replace("-", "_"): settings for name, settings in models.items()}
        self.rig = Rig(folder, sources=names, without="hrnn,sdm,ltr,prm,dpg-fbe", surfaces="next_item", models=models)
        self.feedback, self.events, self._observed = feedback, shop_events(1200), 0
        self.rig.feed(*(ItemUpdate(name, fields) for name, fields in Shop(0).items.items()))
        if feedback == "ratings":
            self.events = [self.event(e.user[2:], e.items[0], e.time) for e in self.events]
        self.trainer = self.restarted(Version())
        self.learn(self.events[:800])

    def event(self, user, item, time):
        rating = {"type": "rating", "rating": 1 + key_of(user + item) % 5} if self.feedback == "ratings" else {}
        return event(user, item, time, **rating)

    def restarted(self, version):
        trainer = Trainer(self.rig.config, self.rig.replica, version, torch.device("cpu"))
        for message in self.rig.learning[: self._observed]:
            trainer.observe(message, trained_on=True)
        return trainer

    def learn(self, events):
        self.rig.feed_slowly(events, 400)
        for message in self.rig.learning[self._observed :]:
            self.trainer.observe(message)
        self._observed = len(self.rig.learning)
        self.trainer.train(threads=2)
        stored = VERSION_FORMAT.decode(VERSION_FORMAT.encode(self.trainer.version))
        self.rig.engine.funnel.served = Served(stored, self.rig.config, exact=True)

    @property
    def learner(self):
        return next(one for one in self.trainer.learners if isinstance(one, FamilyLearner))

    def ask(self, name, histories, candidates=("sku-1", "sku-2", "sku-90", "unheard-of"), server=None, exact=True):
        """The shortlists and features of new users with these histories."""
        server, replica, moments = server or self.rig.engine.funnel.served.servers[name], self.rig.replica, []
        for items in histories:
            user = User()
            for at, item in enumerate(items):
                chosen = self.event("newcomer", item, LATER + at)
                user.rate(chosen.items, chosen.rating or 0)
                moment = Sessionizer(self.rig.config.sessions).add(user, chosen)
            moments.append(moment)
        encoded = server.encode(moments, ask(stack(moments, 1), replica.vocabulary, 0))
        features, wanted = np.full((3, len(moments), len(candidates)), np.nan, np.float32), keys(candidates)
        server.describe(encoded, wanted[:1], np.tile(wanted, (len(moments), 1)), features)
        return server.retrieve(encoded, 10, replica.vocabulary, exact).items, features


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    kinds = {"implicit": NAMES, "ratings": RATED}
    return {kind: Training(tmp_path_factory.mktemp(kind), names, kind) for kind, names in kinds.items()}


@pytest.mark.parametrize(("feedback", "name"), CASES)
class TestEveryModel:
    def test_a_new_user_is_served_from_their_own_history(self, trained, feedback, name):
        items, features = trained[feedback].ask(name, [KNOWN, ["sku-100", "sku-104", "sku-105"]])
        assert all(len(set(row) - {0}) == np.count_nonzero(row) >= 5 for row in items.tolist())
        assert np.isfinite(features).all() and (features[:, 0] != features[:, 1]).any()

    def test_unknown_items_count_for_nothing(self, trained, feedback, name):
        items, features = trained[feedback].ask(name, [KNOWN, [*KNOWN, "unheard-of"], ["unheard-of"]])
        assert items[0].any() and (items[0] == items[1]).all() and (features[:, 0] == features[:, 1]).all()
        assert not items[2].any() and not features[:, 2].any() and not features[:, :, -1].any()

    def test_a_list_does_not_depend_on_its_batch(self, trained, feedback, name):
        histories = [[f"sku-{1 + (7 * i + j) % 144}" for j in range(1 + i % 4)] for i in range(40)]
        (items, features), (alone, own) = (trained[feedback].ask(name, some) for some in (histories, histories[3:4]))
        assert (items[3] == alone[0]).all() and (features[:, 3] == own[:, 0]).all()

    def test_stored_weights_serve_as_the_trained_model_does(self, trained, feedback, name):
        shop, histories = trained[feedback], [["sku-1", "sku-5"], ["sku-50"]]
        live = type(shop.rig.engine.funnel.served.servers[name])(shop.learner._models[name])
        assert shop.ask(name, histories)[1] == pytest.approx(shop.ask(name, histories, server=live)[1], abs=2e-3)

    @pytest.mark.filterwarnings("ignore:Number of distinct clusters")
    def test_the_least_data_can_be_fitted(self, feedback, name):
        settings = {"feedback": feedback} if name in RATED else {}
        for users in ({"u": {"a": 3}}, {"u": {"a": 0, "b": 0}, "v": {"a": 0, "b": 0}}):
            model = build(name, **settings | QUICK.get(name, {})).fit(dataset(users)).fit(dataset(users), 9)
            assert all(np.isfinite(array).all() for array in published(model).values())
            assert len(family_server(name, model.config, published(model)).model.vocabulary) == len(users["u"]) + 1


@pytest.mark.parametrize("feedback", ["implicit", "ratings"])
def test_training_repeats_exactly_then_takes_on_new_items_and_drops_a_forgotten_user(trained, tmp_path, feedback):
    shop, names = Training(tmp_path, NAMES if feedback == "implicit" else RATED, feedback), set(NAMES)
    assert VERSION_FORMAT.encode(shop.trainer.version) == VERSION_FORMAT.encode(trained[feedback].trainer.version)

    def holders(version, key):
        arrays = {name: read_arrays(weights.arrays).values() for name, weights in version.models.items()}
        return {name for name, own in arrays.items() if any(a.dtype == np.uint64 and key in a for a in own)}

    user = key_of("u:shopper-3")
    assert holders(shop.trainer.version, user) >= {"user-knn"}
    shop.trainer = shop.restarted(shop.trainer.version)
    search, forget = ({"type": "search", "query": "kettle"}, {"type": "forget"})
    requests = [event("shopper-3", None, LATER + at, **fields) for at, fields in enumerate((search, forget))]
    shop.learn([shop.event("ann", "novelty", T0), *requests, *shop.events[800:]])
    assert not holders(shop.trainer.version, user)
    assert user not in shop.learner._lines.lines()["user"] and not shop.learner._searches
    assert all(model.vocabulary.find(keys(["novelty"])) for model in shop.learner._models.values())
    assert all(verdict.incumbent is not None for name, verdict in shop.trainer.verdicts.items() if name in names)


def test_a_user_without_a_history_gets_trending_items(trained):
    made = trained["implicit"].rig.preview("nobody")
    assert len(made.items) == 20 and not set(made.reasons) & {MODELS[name].reason for name in NAMES}


def test_a_source_brings_items_and_a_search_is_enough_for_the_towers(tmp_path):
    shop = Training(tmp_path, ["dssm"])
    (made,) = shop.rig.feed(event("ann", "sku-1", LATER))
    assert "dssm" in made.model and "your_interests" in shop.rig.preview("ann", size=100).reasons
    shop.rig.feed(event("bob", None, LATER, type="search", query="sleeping bag"))
    made = shop.rig.preview("bob")
    found = [item for item, reason in zip(made.items, made.reasons, strict=True) if reason == "your_interests"]
    assert Shop(0).items[found[0]]["category"] == "Camping"


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_a_worse_or_diverged_model_is_not_promoted_and_a_forgotten_user_still_leaves(tmp_path, value):
    shop = Training(tmp_path, ["neumf"])
    served = read_arrays(shop.trainer.version.models["neumf"].arrays)
    shop.learner._models["neumf"].layers["gmf"].weight.data.fill_(value)
    shop.learn([event("shopper-3", None, LATER, type="forget"), *shop.events[800:]])
    verdict, kept = shop.trainer.verdicts["neumf"], read_arrays(shop.trainer.version.models["neumf"].arrays)
    assert not verdict.promoted and (verdict.candidate is None) == (value != 0)
    assert (kept["items.weights"] == served["items.weights"]).all()
    assert set(served["users.keys"].tolist()) - set(kept["users.keys"].tolist()) == {key_of("u:shopper-3")}


def test_a_warm_start_keeps_what_was_learned_and_a_model_switched_off_is_withdrawn(tmp_path):
    shop = Training(tmp_path, ["item2vec", "svd"])
    before = read_arrays(shop.trainer.version.models["item2vec"].arrays)["vectors"]
    shop.rig.config = shop.rig.config.model_copy(update={"sources": frozenset({"item2vec"})})
    shop.trainer = shop.restarted(shop.trainer.version)
    shop.learn(shop.events[800:900])
    after = shop.learner._models["item2vec"].vectors[: len(before)]
    assert 0.8 < (before * after).sum(1).mean() < 0.999 and "svd" not in shop.trainer.version.models


def test_a_large_catalogue_is_searched_by_index(trained):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(30, 8)).repeat(70, axis=0) + rng.normal(0, 0.2, (2100, 8))
    catalogue = {f"sku-{i + 1}": {"vector": vector} for i, vector in enumerate(vectors.tolist())}
    catalogue |= {"short": {"vector": [1.0]}, "words": {"vector": ["a"] * 8}, "none": {"vector": 7}}
    model = build("text", encoder="vector").fit(dataset({"u": ["sku-1"]}, catalogue))
    server = family_server("text", model.config, arrays := published(model))
    found, exact = (trained["implicit"].ask("text", [["sku-9"]], server=server, exact=e)[0] for e in (False, True))
    assert len(arrays["centroids"]) and model.placed.sum() == 2100 and exact.all() and (found == exact).all()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(family, "find_spec", lambda _: None)
    with pytest.raises(StreamrecError, match=r"streamrec\[text\]"):
        FamilyLearner(EngineConfig(model="text", models={"text": {"encoder": "sentence"}}))


def test_the_sentence_encoder_matches_titles_across_languages():
    pytest.importorskip("sentence_transformers", reason="NOT TESTED: needs the text extra")
    titles = ["running shoes", "coffee grinder", "운동화", "커피 분쇄기"]
    model = build("text", encoder="sentence").fit(dataset({"u": titles[:1]}, {t: {"title": t} for t in titles}))
    assert (model.vectors[1:3] @ model.vectors[3:].T).argmax(1).tolist() == [0, 1]
