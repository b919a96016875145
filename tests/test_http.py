"""The API and `recommend`, against one embedded worker whose events are in a format of the shop's own."""

import csv
import json
from urllib.parse import quote

import polars as pl
import pytest
from openapi_spec_validator import validate

from connectors.errors import StreamrecError
from streamrec.recommending import write_lists
from streamrec.settings import load_settings
from tests.caller import Caller
from tests.deployment import Deployment, streamrec

KITCHEN, GARDEN = ["mug", "lid", "pan", "a,b"], ["hoe", "rake", "=1+1"]


def clicks(user, *items):
    return [{"who": user, "item_id": item} for item in items]


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("http"), None) as deployment:
        worker = deployment.start("input.fields.user_id=who").ready()
        api = Caller(worker.address)
        assert api.get("/recommendations/nobody")["items"] == []
        assert api.get("/dashboard/overview")["trending"] == []
        api.post("/items", [{"item_id": item, "category": "Kitchen"} for item in KITCHEN])
        api.post("/items", [{"item_id": item, "category": "Garden"} for item in GARDEN])
        for n in range(12):
            api.post("/events", clicks(f"cook-{n}", "mug", "lid") + clicks(f"gardener-{n}", "hoe", "rake"))
            api.post("/events", [*clicks(f"passer-{n}", "pan"), *clicks(f"idler-{n}", "pan")])
            api.post("/history", {"who": f"buyer-{n}", "type": "purchase", "items": ["a,b", "=1+1"]})
        api.post("/events", clicks("007", "mug") + clicks("7", "hoe") + clicks("=cmd()", "hoe"))
        api.worker = worker
        yield api
        assert "Traceback" not in worker.log


def test_the_openapi_document_is_valid_and_states_the_limits_that_are_enforced(api):
    validate(api.document)
    parameters = api.document["paths"]["/recommendations/{user_id}"]["get"]["parameters"]
    schemas = {parameter["name"]: parameter["schema"] for parameter in parameters}
    assert set(schemas) == {"user_id", "surface", "size", "category", "exclude", "anonymous", "item_id", "cart"}
    most = schemas["size"]["maximum"]
    assert [api("GET", f"/recommendations/7?size={size}")[0] for size in (most, most + 1)] == [200, 400]
    for surface in schemas["surface"]["enum"]:
        assert api.get(f"/recommendations/7?surface={surface}")["surface"] == surface


def test_an_unknown_user_gets_trending_items_and_asking_changes_nothing(api):
    before = api.worker.metric("deployment_records")
    assert api.get("/recommendations/nobody?item_id=mug&size=1")["items"] == ["lid"]
    made = api.get("/recommendations/nobody")
    assert (made["position"], made["session_id"], made["reasons"][0]) == (0, None, "trending")
    assert set(made["items"]) >= {*KITCHEN, *GARDEN}
    assert api.get("/recommendations/7?anonymous=true")["session_id"] is None
    assert api.worker.metric("deployment_records") == before


def test_a_page_narrows_its_list(api):
    def items(query):
        return api.get(f"/recommendations/nobody?{query}")["items"]

    assert set(items("category=Garden&item_id=&cart=")) == set(GARDEN)
    assert items("category=Kitchen&exclude=mug,lid&exclude=a,b") == ["pan"]
    assert items("surface=bought_together&cart=a,b&size=1") == ["=1+1"]


@pytest.mark.parametrize("user", ["a/b", "{3F25-04E0}", "zoë ?#%41+"])
def test_any_text_is_an_id_in_a_path(api, user):
    receipt = api.post("/events", [*clicks(user, "hoe", "mug"), 7])
    assert [made["position"] for made in receipt["lists"]] == [1, 2]
    assert [(why["index"], why["reason"]) for why in receipt["rejected"]] == [(2, "bad_field")]
    made = api.get(f"/recommendations/{quote(user, safe='')}")
    assert (made["user_id"], made["position"]) == (user, 2)


def test_similar_items_need_no_user(api):
    assert api.get("/items/hoe/similar?size=1")["items"] == ["rake"]
    assert {"hoe", "rake"}.isdisjoint(api.get("/items/hoe/similar?exclude=rake")["items"])
    assert api("GET", "/items/unheard-of/similar")[0] == 404


def test_rank_orders_the_callers_candidates_for_each_user(api):
    candidates = [404, "rake", "lid"]
    assert api.post("/rank", {"user_id": "007", "items": candidates})["items"] == ["lid", "rake", "404"]
    assert api.post("/rank", {"user_id": 7, "items": candidates})["items"] == ["rake", "lid", "404"]
    assert api.post("/rank", {"items": ["404", "pan"]})["items"] == ["pan", "404"]
    assert api.post("/rank", {"user_id": 7, "items": []})["items"] == []


def test_delete_forgets_a_user_and_withdraws_an_item(api):
    api.post("/events", clicks("leaver", "fad"))
    assert api.get("/recommendations/leaver")["position"] == 1
    assert api.ok("DELETE", "/users/leaver?anonymous=true")["accepted"] == 1
    assert api.get("/recommendations/leaver")["position"] == 1
    api.ok("DELETE", "/users/leaver")
    made = api.get("/recommendations/leaver")
    assert (made["position"], "fad" in made["items"]) == (0, True)
    api.ok("DELETE", "/items/fad")
    assert "fad" not in api.get("/recommendations/leaver")["items"]


@pytest.mark.parametrize(
    ("method", "path", "body", "cause"),
    [
        ("POST", "/events", b"{", "bad_json"),
        ("POST", "/events", b"[1,", "truncated"),
        ("POST", "/rank", b"\xff", "malformed"),
        ("POST", "/rank", {"user_id": "7"}, "items"),
        ("POST", "/recommendations", {"user_ids": list(range(1001))}, "1000"),
        ("GET", "/recommendations/a?size=0", None, "size"),
        ("GET", "/recommendations/a?sise=1", None, "sise"),
        ("GET", "/recommendations/a?surface=home", None, "surface"),
        ("DELETE", "/users/" + "x" * 257, None, "256"),
    ],
)
def test_a_bad_request_is_told_its_fault(api, method, path, body, cause):
    status, content = api(method, path, body)
    assert (status, cause in json.dumps(content)) == (400, True), content


def test_pages_of_other_origins_and_other_host_names_are_refused(api):
    assert api("POST", "/events", clicks("x", "mug"), Origin="http://shop.test")[0] == 403
    assert api("DELETE", "/users/7", Origin="null")[0] == 403
    assert api("GET", "/recommendations/7", Host="shop.test")[0] == 403
    assert api("GET", "/recommendations/7", Host="a:b")[0] == 400
    assert api("GET", "/recommendations/7", Origin=f"http://{api.address}")[1]["position"] == 1


def test_an_address_beyond_loopback_needs_a_token(tmp_path):
    done = streamrec("worker", "--state", tmp_path, "--http", "0.0.0.0:0", check=False)
    assert (done.returncode, "needs a token" in done.stderr) == (1, True)


def test_recommend_writes_one_list_for_each_user_in_the_files_order(api, tmp_path):
    user_ids = ["007", "7", *(f"new-{n}" for n in range(1100))]
    (users := tmp_path / "users.csv").write_text("Name;Customer ID\n" + "".join(f"x;{u}\n" for u in [*user_ids, "7"]))
    output = tmp_path / "lists.parquet"
    done = streamrec("recommend", "--users", users, "--output", output, "--size", 1, "--http", api.address)
    assert "1,102 lists" in done.stderr
    assert "1,100 are for users with no history" in done.stderr
    lists = pl.read_parquet(output)
    assert (lists["user_id"].to_list(), lists["items"][:2].to_list()) == (user_ids, [["lid"], ["rake"]])


def test_recommend_writes_no_formula_to_a_spreadsheet_and_alters_nothing_in_json(api, tmp_path):
    (users := tmp_path / "users.jsonl").write_text('{"user_id": "=cmd()"}')
    for name in ("lists.csv", "lists.jsonl"):
        write_lists(load_settings(None, None, http=api.address), users, tmp_path / name, category="Garden")
    made = json.loads((tmp_path / "lists.jsonl").read_text())
    assert (made["user_id"], made["items"]) == ("=cmd()", ["rake", "=1+1"])
    rows = csv.DictReader((tmp_path / "lists.csv").read_text("utf-8-sig").splitlines())
    assert [(row["user_id"], row["rank"], row["item_id"]) for row in rows] == [
        ("'=cmd()", "1", "rake"),
        ("'=cmd()", "2", "'=1+1"),
    ]


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [("users.csv", {}, "is an input"), ("lists.txt", {}, ".csv"), ("old.csv", {"surface": "home"}, "--surface")],
)
def test_a_failed_recommend_leaves_the_files_as_they_were(api, tmp_path, output, options, cause):
    before = {tmp_path / "users.csv": "user_id\n7\n", tmp_path / "old.csv": "kept"}
    for path, text in before.items():
        path.write_text(text)
    with pytest.raises(StreamrecError, match=cause):
        write_lists(load_settings(None, None, http=api.address), tmp_path / "users.csv", tmp_path / output, **options)
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before
