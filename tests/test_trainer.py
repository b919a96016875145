import msgspec
import pytest
import torch

from connectors.errors import StreamrecError
from connectors.shelf import FolderShelf
from models.vocabulary import key_of
from streams.messages import Learning, Samples
from streams.releases import Releases
from streams.training.ranker import RankerLearner
from streams.training.sequences import SequenceLearner
from streams.training.trainer import Trainer
from streams.versions import Served, Version
from tests.rig import T0, Rig, event, shop_events


def learner(trainer, kind):
    return next(one for one in trainer.learners if isinstance(one, kind))


def train_on(rig, trainer, events):
    done = len(rig.learning)
    rig.feed_slowly(events)
    for message in rig.learning[done:]:
        trainer.observe(message)
    return trainer.train(threads=2)


@pytest.fixture
def started(tmp_path):
    rig, events = Rig(tmp_path), shop_events(4000)
    trainer = Trainer(rig.config, rig.replica, Version(), torch.device("cpu"))
    assert train_on(rig, trainer, events[:2000])
    assert set(trainer.version.models) >= {"hrnn", "sdm", "ltr"}
    return rig, trainer, events[2000:]


@pytest.mark.parametrize("rate", [0.0, float("nan")])
def test_a_worse_or_diverged_model_is_never_promoted(started, rate):
    rig, trainer, later = started
    served = trainer.version.models["hrnn"]
    for parameter in learner(trainer, SequenceLearner).trainings["hrnn"].model.parameters():
        parameter.data.fill_(rate)
    train_on(rig, trainer, later[:500])
    assert trainer.version.models["hrnn"] is served
    assert (trainer.verdicts["hrnn"].candidate is None) == (rate != 0)
    if rate != 0:
        train_on(rig, trainer, later[500:])
        assert trainer.verdicts["hrnn"].candidate > 0.4


def test_a_new_version_carries_on_a_session_as_if_it_had_always_served(started):
    rig, trainer, _ = started
    rig.feed(event("ann", "sku-1", T0 + 10**7), event("ann", "sku-5", T0 + 10**7 + 1))
    rig.engine.funnel.served = Served(trainer.version, rig.config)
    expected = rig.preview("ann", T0 + 10**7 + 2, item_id="sku-9")
    (made,) = rig.feed(event("ann", "sku-9", T0 + 10**7 + 2))
    assert (made.position, made.model, made.items) == (3, "counts+hrnn+sdm+ltr+dpg-fbe@1", expected.items)
    assert made.items[0] == "sku-13"


def test_a_round_comes_early_when_the_hit_rate_falls_and_not_when_it_rises(tmp_path):
    rig = Rig(tmp_path, trainer={"growth": 0.5, "min_events": 1})
    rig.feed_slowly(shop_events(1000))
    for hits, due in (([True] * 500 + [False] * 500, True), ([False] * 500 + [True] * 500, False)):
        trainer = Trainer(rig.config, rig.replica, Version(), torch.device("cpu"))
        for number, message in enumerate(rig.learning):
            trainer.observe(
                msgspec.structs.replace(message, samples=None), trained_on=number < 0.65 * len(rig.learning)
            )
        assert not trainer.due
        trainer.observe(Learning(0, samples=Samples(["any"], [b""] * 4, hits)))
        assert trainer.due == due


def test_a_forgotten_user_leaves_the_buffers(started):
    _, trainer, _ = started
    user = key_of("u:shopper-200")

    def held():
        lines, lists = learner(trainer, SequenceLearner).buffer, learner(trainer, RankerLearner).buffer
        return user in lines.lines()["user"], user in lists._held.users

    assert held() == (True, True)
    trainer.observe(Learning(0, forgotten=[user]))
    assert held() == (False, False)


def test_old_versions_go_but_a_pinned_one_stays(tmp_path):
    releases = Releases(FolderShelf(tmp_path))
    for number in range(1, 7):
        releases.publish_version(number, b"%d" % number, 0, {}, keep=2)
        if number == 3:
            assert releases.roll_back() == 2
    assert [releases.weights(number) for number in range(1, 7)] == [None, b"2", None, None, b"5", b"6"]
    assert releases.current() == 2
    with pytest.raises(StreamrecError, match="not kept"):
        releases.pin(3)
    releases.pin(None)
    assert releases.current() == 6


def test_a_damaged_snapshot_falls_back_to_the_one_before(tmp_path):
    releases = Releases(FolderShelf(tmp_path))
    for offset in (10, 20, 30):
        releases.publish_snapshot(b"%d" % offset, offset, buffered_from=25)
    (tmp_path / "snapshot-3").write_bytes(b"damaged beyond its checksum")
    assert (releases.newest_snapshot(), releases.index().keep_from) == (b"20", 20)
