"""Every later release must open the files in `formats/`. Never rewrite them: add a folder for a new version."""

from pathlib import Path

import pytest

from connectors.errors import StreamrecError
from connectors.kafka.shelf import MANIFEST_FORMAT
from connectors.records import Event, ItemUpdate, Kind, Rejected, Skipped, UserUpdate
from models.history import Moment
from models.vocabulary import key_of
from streams.checkpoints import COPY_FORMAT
from streams.config import EngineConfig
from streams.features import Features
from streams.funnel import Funnel
from streams.messages import LEARNING_FORMAT, MARK_FORMAT, ROUTED_FORMAT, Source
from streams.releases import INDEX_FORMAT, PIN_FORMAT
from streams.replica import SNAPSHOT_FORMAT, Replica
from streams.routing import partition_of
from streams.sampling import examples_in
from streams.sessions import USER_FORMAT
from streams.versions import VERSION_FORMAT, Served
from streams.worker import DEPLOYMENT_FORMAT
from tests.oracle import stored_sessions
from tests.rig import T0

SOURCE = Source("clicks", 2, "id")


def stored(name):
    return (Path(__file__).with_name("formats") / "1" / name).read_bytes()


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


@pytest.mark.parametrize("kind", [USER_FORMAT, LEARNING_FORMAT, ROUTED_FORMAT, SNAPSHOT_FORMAT, VERSION_FORMAT])
def test_a_newer_format_is_refused_by_name(kind):
    with pytest.raises(StreamrecError, match=f"{kind.name} format {kind.version + 1}"):
        kind.decode(bytes([kind.version + 1, 0]))
