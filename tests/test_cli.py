import json
import os

import pytest
from typer.testing import CliRunner

from connectors.errors import StreamrecError
from streamrec.cli import app
from streamrec.settings import Settings, load_settings
from tests.deployment import streamrec


@pytest.mark.parametrize("command", [command.callback.__name__ for command in app.registered_commands])
def test_every_command_has_an_example_and_takes_settings(command):
    text = CliRunner().invoke(app, [command, "--help"]).output
    assert all(part in text for part in (f"Example: streamrec {command}", "--config", "--set"))


def test_flags_beat_set_which_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (file := tmp_path / "s.toml").write_text(
        "size = 1\nseed = 1\nhttp = 'a:1'\n[sessions]\nmax_events = 1\ngap_minutes = 1"
    )
    for name, value in {"SIZE": "2", "SESSIONS__GAP_MINUTES": "2", "WITHOUT": "sdm,hrnn"}.items():
        monkeypatch.setenv(f"STREAMREC_{name}", value)
    found = load_settings(file, ["size=3", "http=b:2", "token=007", "models.ltr.layers=[8]"], http="c:3")
    assert (found.seed, found.sessions.max_events, found.sessions.gap_minutes, found.size) == (1, 1, 2, 3)
    assert (found.http, found.plain_token, found.models.ltr.layers, found.without) == (
        "c:3",
        "007",
        (8,),
        {"sdm", "hrnn"},
    )
    assert Settings(**json.loads(found.for_child())).model_dump() == found.model_dump()


def test_a_bad_setting_is_named_and_a_secret_is_not_repeated():
    with pytest.raises(StreamrecError, match=r"there is no setting sessions\.gap$"):
        load_settings(None, ["sessions.gap=1"])
    with pytest.raises(StreamrecError, match=r"kafka\.security") as raised:
        load_settings(None, ["kafka.security.password=s3cret"])
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "absent.csv"], "--output"),
        (["send", "absent.csv"], "absent.csv"),
        (["models", "--config", "absent.toml"], "absent.toml"),
        (["trainer"], "--broker"),
        (["broker"], "Java 17"),
    ],
)
def test_a_failure_is_one_line_that_names_the_cause(arguments, cause, tmp_path):
    done = streamrec(*arguments, check=False, cwd=tmp_path, env=os.environ | {"PATH": ""})
    assert (done.returncode > 0, done.stderr.count("\n"), cause in done.stderr) == (True, 1, True), done.stderr


@pytest.mark.parametrize(
    "arguments", [["replay", "--output"], ["rules", "--output"], ["evaluate", "--since", "2026-01-01", "--report"]]
)
def test_no_command_writes_over_its_input(arguments, tmp_path):
    (log := tmp_path / "log.csv").write_text(text := "user_id,item_id\nann,mug\n")
    done = streamrec(*arguments, "log.csv", log, check=False, cwd=tmp_path)
    assert (f"is an input: pass another {arguments[-1]}" in done.stderr, log.read_text()) == (True, text)


def test_models_are_listed_by_name():
    listed = {
        model["name"]: model["on"] for model in json.loads(streamrec("models", "--json", "--set", "without=sdm").stdout)
    }
    assert (listed["hrnn"], listed["sdm"], listed["dpg-fbe"]) == (True, False, True)


def test_the_demo_says_that_it_is_simulated_and_shows_products_changing(tmp_path):
    output = streamrec("demo", "--seconds", "5", cwd=tmp_path).stdout
    assert "simulated" in output
    assert len({line for line in output.splitlines() if line.strip().startswith("1.")}) > 1
    assert not list(tmp_path.iterdir())
