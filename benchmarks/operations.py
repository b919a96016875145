"""How long a worker takes to stop, to come back, and to hear of what another has learned."""

import json
import signal
from itertools import islice

import typer

from benchmarks.harness import deployment, report, timed
from streamrec.shop import Shop
from tests.deployment import eventually


def main() -> None:
    with deployment() as (shop, _):
        shop.assignments, clicks = [], shop.topics.clicks
        first = shop.start(trainer=True).ready()
        shop.produce(clicks, islice(Shop(0).crowd(200), 40_000))
        eventually(lambda: first.metric("lists_total") > 10_000)
        report(sigterm_under_load_seconds=timed(first.stop), status=first.process.returncode)
        first = shop.start(trainer=True).ready()
        eventually(lambda: first.metric("model_version"), 120)
        first.stop()
        report(restart_seconds=timed(lambda: shop.start().ready()))
        shop.workers[-1].stop(signal.SIGKILL)
        report(restart_after_kill_9_seconds=timed(lambda: shop.start().ready()))

        both = shop.workers[-1], shop.start(state="b").ready()
        eventually(lambda: all(worker.metric("partitions") == 2 for worker in both))

        def spread(number: int) -> None:
            shop.produce(clicks, [json.dumps({"user_id": number, "item_id": "sku-1"}).encode()])
            eventually(lambda: all(w.metric("deployment_records") > 40_000 + number for w in both), pause=0.02)

        report(slowest_of_30_to_reach_both_workers_seconds=max(timed(lambda n=n: spread(n)) for n in range(30)))

        def restock(available: bool) -> None:
            shop.produce(shop.topics.items, [{"item_id": "sku-1", "available": available}])
            path = "/recommendations/x?size=500"
            eventually(lambda: all(("sku-1" in w.json(path)["items"]) == available for w in both), pause=0.02)

        report(slowest_of_30_stock_changes_seconds=max(timed(lambda n=n: restock(n % 2 == 1)) for n in range(30)))

        def log_in(number: int) -> None:
            before = sum(w.metric("lists_total") for w in both)
            shop.produce(clicks, [{"user_id": f"member-{number}", "anonymous_id": number, "item_id": "sku-1"}])
            eventually(lambda: sum(w.metric("lists_total") for w in both) > before, pause=0.02)

        report(slowest_of_30_logins_seconds=max(timed(lambda n=n: log_in(n)) for n in range(30)))


if __name__ == "__main__":
    typer.run(main)
