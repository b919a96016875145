"""Sends a log through Kafka to new workers whose trainer is running, and keeps their lists for scoring."""

import json
import time
from pathlib import Path

import typer

from benchmarks.harness import deployment, report
from tests.deployment import eventually, streamrec


def main(events: Path, output: Path, items: Path | None = None, workers: int = 2, rate: float = 250) -> None:
    with deployment() as (shop, _):
        shop.assignments.append("surfaces=next_item")
        running = [shop.start(state=str(number), trainer=True) for number in range(workers)]
        eventually(lambda: all(worker.ready().metric("partitions") == 4 // workers for worker in running), 120)
        started, catalogue = time.monotonic(), ["--items", items] if items else []
        said = streamrec("send", events, "--rate", rate, *catalogue, *shop.options(), timeout=None).stderr
        sent = int(said.split("Sent ")[1].split()[0].replace(",", ""))
        eventually(lambda: sum(worker.metric("lists_total") for worker in running) >= sent, 900, pause=0.5)
        seconds, lists = time.monotonic() - started, shop.lists(sent)
        output.write_text("".join(json.dumps(made) + "\n" for made in lists))
        report(
            events=sent,
            events_with_a_list=len({made["id"] for made in lists}),
            versions=running[0].metric("model_version"),
            seconds=seconds,
        )


if __name__ == "__main__":
    typer.run(main)
