import json
import random

import msgspec
import polars as pl
import pytest

from connectors.wire import to_wire
from streams.config import EngineConfig
from streams.replay import Replay
from tests.deployment import streamrec
from tests.rig import T0, event, shop_events


def replayed(events, state=None, emit_from=None, freeze_at=None, **settings):
    with Replay(EngineConfig(surfaces="next_item", **settings), state) as replay:
        return [made for batch in replay.run([events], emit_from, freeze_at) for made in replay.engine.recommend(batch)]


def ranks(events, lists):
    """Of each user's next item, where it is another; 0 for a miss."""
    shown, found, by_id = {}, [], {made.event_id: made.items for made in lists}
    for current in events:
        item, items = shown.get(current.user, (None, None))
        if items is not None and item != current.items[0]:
            found.append(items.index(current.items[0]) + 1 if current.items[0] in items else 0)
        shown[current.user] = current.items[0], by_id.get(current.event_id)
    return found


@pytest.fixture(scope="module")
def run():
    return (events := shop_events(4000)), replayed(events)


def test_a_log_cut_short_gives_the_same_lists_up_to_the_cut_wherever_emitting_starts(run):
    events, lists = run
    assert lists[-1].model.startswith("counts+hrnn+sdm+ltr+dpg-fbe@")
    assert replayed(events[:2503]) == lists[:2503]
    assert replayed(events[:3001], emit_from=events[2000].time) == lists[2000:3001]


def test_the_pipeline_learns_the_simulated_shop_better_than_its_counts_alone(run):
    events, lists = run
    counts = replayed(events, without="hrnn,sdm,ltr")
    ours, theirs = (sum(1 / rank for rank in ranks(events, made[2000:]) if rank) for made in (lists, counts))
    assert ours > 1.02 * theirs


def test_uniformly_random_items_score_at_chance():
    chance = random.Random(0)
    events = [event(n // 100 * 20 + chance.randrange(20), chance.randrange(200), T0 + n) for n in range(6000)]
    found = ranks(events, replayed(events, emit_from=T0 + 2000))
    assert sum(map(bool, found)) / len(found) == pytest.approx(20 / 199, abs=0.016)


def test_frozen_models_learn_nothing_more_and_sessions_go_on():
    events = [
        event(f"u{n}", item, T0 + 10 * n + i) for n in range(300) for i, item in enumerate("ab" if n < 20 else "ac")
    ]
    frozen, free = (replayed(events, freeze_at=at, without="hrnn,sdm") for at in (T0 + 200, None))
    assert (frozen[-2].items[0], free[-2].items[0], frozen[-1].position) == ("b", "c", 2)


def test_a_replay_resumes_from_its_state_folder(run, tmp_path):
    events, lists = run
    replayed(events[:1500], tmp_path)
    resumed = replayed(events[:1600], tmp_path)
    assert [(made.id, made.position) for made in resumed] == [(made.id, made.position) for made in lists[1500:1600]]
    assert resumed[0].model == lists[1500].model


def test_the_commands_write_the_same_lists_and_evaluate_scores_them(run, tmp_path):
    events, lists = run[0][:1500], run[1][500:1500]
    (log := tmp_path / "log.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(map(to_wire, events)))
    (tmp_path / "models.py").write_text("raise SystemExit('the working directory hid our package')")
    since, report = str(events[500].time), tmp_path / "report.html"
    streamrec("replay", log, "--emit-from", since, "--output", "lists.parquet", cwd=tmp_path)
    written = pl.read_parquet(tmp_path / "lists.parquet").filter(surface="next_item")
    assert written["items"].to_list() == [made.items for made in lists]

    results = json.loads(streamrec("evaluate", log, "--since", since, "--json", "--report", report).stdout)["models"]
    found, ours = ranks(events, lists), results["default"]["all"]
    assert ours["cases"] == len(found)
    assert ours["hr"]["value"] == round(sum(map(bool, found)) / len(found), 4)
    assert ours["mrr"]["value"] == round(sum(1 / rank for rank in found if rank) / len(found), 4)
    assert ours["hr"]["value"] - ours["hr"]["ci95"] > results["popular"]["all"]["hr"]["value"]
    assert f"{ours['hr']['value']:.3f}" in report.read_text()
    assert "http" not in report.read_text()
