import signal
from concurrent.futures import ThreadPoolExecutor

from connectors.http.messages import ManyUsers
from connectors.http_client import WorkerClient
from connectors.kafka.local_broker import free_port
from tests.caller import Caller
from tests.deployment import eventually

USERS = [f"user {n}/{n}" for n in range(24)]
PATHS = [f"/recommendations/user%20{n}%2F{n}" for n in range(24)]
POSITIONS = [1 + n % 3 for n in range(24)]


def positions(api):
    """None while any answer is a 503."""
    answers = [api("GET", path) for path in PATHS]
    assert {status for status, _ in answers} <= {200, 503}
    return [made["position"] for _, made in answers] if all(status == 200 for status, _ in answers) else None


def test_any_worker_answers_for_any_user_and_says_so_when_it_cannot(shop, monkeypatch):
    workers, port = [shop.start("token=s3cret")], free_port()
    monkeypatch.setattr("tests.deployment.free_port", lambda: port)
    workers.append(shop.start("token=s3cret", f"advertise=localhost:{port}", state="b"))
    first, second = (Caller(worker.ready().address, "s3cret") for worker in workers)
    eventually(lambda: all(len(api.get("/dashboard/overview")["workers"]) == 2 for api in (first, second)))
    urls = {worker["url"] for worker in first.get("/dashboard/overview")["workers"]}
    assert urls == {f"http://{first.address}", f"http://localhost:{port}"}
    clicks = [
        {"user_id": user, "item_id": n} for user, count in zip(USERS, POSITIONS, strict=True) for n in range(count)
    ]
    shop.produce(shop.topics.clicks, [*clicks, b"not json"])
    eventually(lambda: positions(first) == positions(second) == POSITIONS)
    eventually(lambda: first("GET", "/items/2/similar")[0] == second("GET", "/items/2/similar")[0] == 200)

    # A request that was passed on is answered from the worker's own partitions, or not at all.
    forwarded = {"Streamrec-Forwarded": shop.settings.cluster.group}
    held = [[api("GET", path, **forwarded)[0] for path in PATHS] for api in (first, second)]
    assert set(zip(*held, strict=True)) == {(200, 503), (503, 200)}
    assert first("GET", PATHS[held[0].index(200)], **{"Streamrec-Forwarded": "another"})[0] == 503

    at = held[1].index(200)
    user, path = USERS[at], PATHS[at]
    lists = first.post("/recommendations", {"user_ids": [*USERS, user]})["lists"]
    assert [made["position"] for made in lists] == [*POSITIONS, POSITIONS[at]]
    assert first.post("/rank", {"user_id": user, "items": [2]})["position"] == POSITIONS[at]
    assert len(first.get(f"/dashboard/user?id={path.rpartition('/')[2]}")["session"]) == POSITIONS[at]
    for api in (first, second):
        eventually(lambda api=api: [why["reason"] for why in api.get("/dashboard/overview")["rejects"]] == ["bad_json"])
    assert first("GET", path, Authorization="Bearer guess")[0] == 401

    assert first("DELETE", path.replace("recommendations", "users"))[0] == 202
    assert first("DELETE", "/items/2")[0] == 202
    eventually(lambda: (made := first.get(path))["position"] == 0 and "2" not in made["items"])
    eventually(lambda: first.get("/dashboard/overview")["outcomes"]["accepted"] == len(clicks) + 2)

    workers[1].stop(signal.SIGKILL)
    with ThreadPoolExecutor() as pool:
        patient = pool.submit(WorkerClient(first.address, "s3cret").recommend, ManyUsers(user_ids=[*USERS]))
        response, content = first.raw("GET", path)
        assert (response.status, response.headers["Retry-After"]) == (503, "1")
        assert f"localhost:{port}" in content.decode() or b"rebalancing" in content
        assert [made.position for made in patient.result()] == [*POSITIONS[:at], 0, *POSITIONS[at + 1 :]]
