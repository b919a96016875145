"""A limit on file size stands in for a full disk: writes fail in the same way, and it needs no privileges."""

import resource
import signal

from tests.deployment import eventually
from tests.faults import NO_DECAY, Traffic, audit


def ignore_the_signal():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)


def fill_disk(worker):
    resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))


def assert_clear_exit(worker):
    assert worker.process.wait(60) == 1
    assert "is full" in worker.log.splitlines()[-1]
    assert "Traceback" not in worker.log


def test_a_kafka_worker_exits_clearly_and_resumes_with_nothing_lost(shop):
    shop.assignments.append(NO_DECAY)
    worker, traffic = shop.start(preexec_fn=ignore_the_signal).ready(), Traffic(shop, seed=2)
    fill_disk(worker)
    traffic.start()
    assert_clear_exit(worker)
    traffic.finish()
    audit(shop, traffic, shop.start().ready())


def test_an_embedded_worker_acknowledges_only_what_it_saved(embedded):
    worker = embedded.start(preexec_fn=ignore_the_signal).ready()
    fill_disk(worker)
    saved = next(n for n in range(10_000) if worker.request("/events", {"user_id": n, "item_id": n % 9})[0] != 200)
    assert_clear_exit(worker)
    again = embedded.start().ready()
    eventually(lambda: again.metric("deployment_records") == saved > 0)
