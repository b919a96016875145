import json
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec

from connectors.wire import to_wire
from tests.deployment import STREAMREC, eventually, streamrec
from tests.rig import shop_events


def test_every_acknowledged_event_survives_kill_9_and_counts_once(embedded):
    events, acknowledged = [msgspec.to_builtins(to_wire(event)) for event in shop_events(3000)], 0
    for delay in (0.3, 0.45):
        worker = embedded.start().ready()
        assert acknowledged <= worker.metric("deployment_records", outcome="accepted") <= acknowledged + 5
        threading.Timer(delay, worker.process.kill).start()
        while (
            acknowledged < len(events) and worker.request("/events", events[acknowledged : acknowledged + 5])[0] == 200
        ):
            acknowledged += 5
        worker.process.wait()
    worker = embedded.start().ready()
    receipt = worker.json("/events", events)
    assert 0 < acknowledged <= receipt["duplicate"] <= acknowledged + 5
    assert worker.metric("deployment_records", outcome="accepted") == len(events)

    second = embedded.start()
    assert second.process.wait(60) == 1
    assert "in use by another worker" in second.log
    assert worker.stop() == 0


def test_the_api_answers_good_and_bad_requests(embedded):
    worker = embedded.start().ready()
    assert worker.json("/recommendations/nobody")["items"] == []
    assert worker.json("/items", [{"item_id": name} for name in ("mug", "lid", "<b>")])["accepted"] == 3
    receipt = worker.json("/events", [{"user_id": "a/b", "item_id": "mug"}, {"user_id": "a/b", "item_id": "lid"}, 7])
    assert [made["position"] for made in receipt["lists"]] == [1, 2]
    assert [(why["index"], why["reason"]) for why in receipt["rejected"]] == [(2, "bad_field")]

    assert worker.json("/recommendations/nobody?item_id=mug&size=1")["items"] == ["lid"]
    assert [worker.json("/recommendations/nobody")[key] for key in ("position", "session_id")] == [0, None]
    assert worker.json("/recommendations/a%2Fb")["items"] == ["mug", "<b>"]
    for path, body in (
        ("/events", b"{"),
        ("/events", b"[1,"),
        ("/recommendations/a?size=0", None),
        ("/recommendations/a?sise=1", None),
    ):
        assert worker.request(path, body)[0] == 400
    assert worker.request("/events", {"user_id": 1, "item_id": 1}, Origin="http://shop.test")[0] == 403
    assert worker.request("/recommendations/a", Host="shop.test")[0] == 403


def test_a_token_guards_everything_but_the_probes_and_any_other_address_needs_one(embedded):
    worker = embedded.start("token=s3cret").ready()
    assert [worker.request("/metrics", **headers)[0] for headers in ({}, {"Authorization": "Bearer s3cret"})] == [
        401,
        200,
    ]
    done = streamrec("worker", "--state", embedded.folder / "b", "--http", "0.0.0.0:0", check=False)
    assert (done.returncode, "needs a token" in done.stderr) == (1, True)


def test_send_feeds_it_its_trainer_publishes_and_tail_follows(embedded):
    (embedded.folder / "models.py").write_text("raise SystemExit('the working directory hid our package')")
    worker = embedded.start(trainer=True, cwd=embedded.folder).ready()
    (log := embedded.folder / "log.jsonl").write_bytes(
        msgspec.json.Encoder().encode_lines(map(to_wire, shop_events(2000)))
    )
    streamrec("send", log, "--history", "--http", worker.address)
    eventually(lambda: worker.metric("model_version") > 0)
    assert worker.metric("lists_total") == 0

    with subprocess.Popen(
        [*STREAMREC, "tail", "--http", worker.address, "--user", "ann"], stdout=subprocess.PIPE
    ) as tail:
        printed = []
        threading.Thread(target=lambda: printed.append(tail.stdout.readline()), daemon=True).start()
        while not printed:
            worker.json("/events", [{"user_id": user, "item_id": "sku-1"} for user in ("bob", "ann")])
            time.sleep(0.3)
        tail.send_signal(signal.SIGINT)
    made = json.loads(printed[0])
    assert (made["user_id"], made["items"][0], "+hrnn+sdm" in made["model"]) == ("ann", "sku-5", True)


def test_sigterm_lets_a_request_in_progress_finish(embedded):
    worker, events = embedded.start().ready(), [{"user_id": n // 4, "item_id": n % 99} for n in range(6000)]
    with ThreadPoolExecutor() as pool:
        receipt = pool.submit(worker.json, "/events?lists=false", events)
        eventually(lambda: worker.metric("lists_total"))
        assert not receipt.done()
        assert worker.stop() == 0
        assert receipt.result()["accepted"] == len(events)
