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
    worker.json("/history", events[:4000])  # A young deployment works in tiny batches.
    with ThreadPoolExecutor() as pool:
        receipt = pool.submit(worker.json, "/events?lists=false", events)
        eventually(lambda: worker.metric("lists_total"), pause=0)
        assert not receipt.done()
        assert worker.stop() == 0
        assert receipt.result()["accepted"] == len(events)
