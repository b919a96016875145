"""Every later release must open the files in `formats/`. Never rewrite them: add a folder for a new version."""

from pathlib import Path

import numpy as np
import pytest

from connectors.errors import StreamrecError
from connectors.kafka.shelf import MANIFEST_FORMAT
from connectors.records import Claim, Erasure, Event, Handover, ItemUpdate, Kind, Rejected, Skipped, UserUpdate
from models.baskets.orders import ORDER_LINE
from models.dpg_fbe import CONTINUE, LEAVE
from models.history import RATED, Moment
from models.vocabulary import key_of
from streams.baskets.notes import asker_of
from streams.config import EngineConfig
from streams.kafka.checkpoints import COPY_FORMAT
from streams.kafka.worker import DEPLOYMENT_FORMAT
from streams.logbook.episodes import PAGE
from streams.logbook.sampling import examples_in
from streams.logbook.slates import slates_in
from streams.messages import LEARNING_FORMAT, MARK_FORMAT, ROUTED_FORMAT, Source
from streams.ranking.features import Features
from streams.ranking.funnel import Funnel
from streams.releases import INDEX_FORMAT, PIN_FORMAT
from streams.replica import SNAPSHOT_FORMAT, Replica
from streams.users.sessions import USER_FORMAT
from streams.users.shard import partition_of
from streams.versions import VERSION_FORMAT, Served
from tests.oracle import stored_sessions
from tests.rig import HOUR, NOW, T0, Rig, event

SOURCE = Source("clicks", 2, "id")


def stored(name, version=1):
    return (Path(__file__).with_name("formats") / str(version) / name).read_bytes()


def test_user_state_and_what_places_it():
    user = USER_FORMAT.decode(stored("user"))
    assert stored_sessions(user) == [[(T0, key_of("sku-1"), 1), (T0 + 1, key_of("sku-5"), 2)]]
    assert (user.profile, user.remember("e1"), user.remember("e3")) == ({"age": 30}, False, True)
    assert [partition_of(f"u:{n}", 4) for n in range(6)] == [2, 0, 2, 1, 0, 3]


def test_routed_records():
    routed = ROUTED_FORMAT.decode(stored("routed"))
    assert routed.sources == [SOURCE]
    assert [record for _, _, record in routed.records] == [
        Event("u:ann", "e1", Kind.PURCHASE, T0, ["mug"], True, "s", "o", [1.5], [2], "v", 4, 9, "q", "r"),
        ItemUpdate("mug", {"price": None}),
        UserUpdate("u:ann", None),
        Skipped(),
        Rejected("bad_json", "why", b"k", b"v"),
    ]


def test_learning_messages():
    (replica := Replica(EngineConfig(), live=False)).fold(LEARNING_FORMAT.decode(stored("learning")))
    mug, lid = replica.index_of(["sku-1", "sku-5"]).tolist()
    assert replica.models["rules"].rules_from(mug) == {lid: (1, 1, 1)}
    examples = examples_in(LEARNING_FORMAT.decode(stored("samples")).samples, Features(EngineConfig()).names)
    assert (examples.users.tolist(), examples.labels.sum()) == ([key_of("u:ann")], 1)


def test_a_snapshot_and_weights_still_recommend():
    config, version = EngineConfig(), VERSION_FORMAT.decode(stored("weights"))
    (replica := Replica(config)).restore(stored("snapshot"))
    assert (replica.outcomes["accepted"], replica.items["sku-1"]["title"]) == (1644, "Black Grinder")
    moment = Moment(key_of("u:ann"), USER_FORMAT.decode(stored("user")).lines, 0, 1, 2)
    funnel = Funnel(config, replica, Served(version, config))
    assert funnel.served.label.startswith("counts+hrnn+sdm+ltr")
    plans = [EngineConfig(model=model).plan for model in ("default", "transitions", "hrnn", "sdm")]
    for ranked in funnel.rank_by_each([moment], 20, plans):
        assert "sku-9" in replica.names[ranked.proposal.items[0, :3]]


def test_the_small_records():
    assert MARK_FORMAT.decode(stored("mark")).watermarks == [(SOURCE, 7)]
    assert COPY_FORMAT.decode(stored("copy")).offset == 5
    assert MANIFEST_FORMAT.decode(stored("manifest")).chunks == [3, 4]
    assert INDEX_FORMAT.decode(stored("index")).versions[0].offset == 6
    assert (PIN_FORMAT.decode(stored("pin")), DEPLOYMENT_FORMAT.decode(stored("deployment"))) == (3, (T0, 4))


def test_a_user_with_logins_feedback_and_orders():
    user, visitor = (USER_FORMAT.decode(stored(name, 2)) for name in ("user", "visitor"))
    assert ([*user.visitors], visitor.login.user, user.searches) == (["a:tablet"], "u:ann", ("mug",))
    assert np.frombuffer(user.ratings, RATED).tolist() == [(key_of("1"), 4)]
    assert [(credit.item, credit.paid) for credit in user.credits] == [(key_of("2"), 0), (key_of("2"), 5)]
    assert np.frombuffer(user.orders, ORDER_LINE)["item"].tolist() == [key_of("2")]
    assert asker_of("u:ann", user, NOW + HOUR + 2, EngineConfig().baskets).basket == (key_of("3"),)


def test_forwarded_records():
    records = [record for _, _, record in ROUTED_FORMAT.decode(stored("routed", 2)).records]
    login = Event("u:ann", "e", Kind.CLICK, T0, ["1"])
    assert records == [
        Claim("a:tablet", "u:ann", T0, login),
        Handover("u:ann", "a:tablet", T0, b"s", login),
        Erasure("a:tablet", T0),
    ]


def test_learning_messages_with_feedback_episodes_and_baskets():
    message = LEARNING_FORMAT.decode(stored("learning", 2))
    slates, responses = slates_in(message.slates, Features(EngineConfig()).names)
    assert (slates.items[responses.clicked].tolist(), message.amendments[0].value) == ([key_of("2")], 5)
    assert np.frombuffer(message.episodes[0][2], PAGE)["outcome"].tolist() == [CONTINUE, LEAVE]
    assert (message.searches[0][2], message.prices, np.frombuffer(message.ratings, "<f4")[0]) == ("mug", {"2": 5}, 4)
    assert np.frombuffer(message.baskets[0].lines, ORDER_LINE)["item"].tolist() == [key_of("2")]


def test_a_snapshot_with_orders_and_weights_of_every_kind_still_recommend(tmp_path):
    rig = Rig(tmp_path, scorers="svd", variants={"fm": {"share": 0.1, "ranker": "fm"}})
    rig.replica.restore(stored("snapshot", 2))
    rig.engine.funnel.served = served = Served(VERSION_FORMAT.decode(stored("weights", 2)), rig.config)
    assert served.trained == {"svd", "ltr", "fm", "dpg-fbe", "basket-lstm"}
    assert [one.name for one in rig.replica.tally.variants() if one.revenue_per_session.value > 1] == ["default", "fm"]
    lists = rig.feed(*(event(user, "0", NOW, type="purchase") for user in range(30)), surface=None)
    models = {made.model.partition("@")[0] for made in lists if made.surface != "bought_together" and made.scores[0]}
    assert models == {"counts+svd+ltr+dpg-fbe", "counts+svd+fm+dpg-fbe", "counts+basket-lstm+ltr"}


@pytest.mark.parametrize("kind", [USER_FORMAT, LEARNING_FORMAT, ROUTED_FORMAT, SNAPSHOT_FORMAT, VERSION_FORMAT])
def test_a_newer_format_is_refused_by_name(kind):
    with pytest.raises(StreamrecError, match=f"{kind.name} format {kind.version + 1}"):
        kind.decode(bytes([kind.version + 1, 0]))
