"""Worker CPU per event, for a log sent through Kafka while the trainer runs."""

import json
import time
from itertools import islice
from pathlib import Path

import typer

from benchmarks.harness import cpu_seconds, deployment, report
from streamrec.shop import Shop
from tests.deployment import eventually, streamrec


def main(
    events: Path | None = None,
    items: Path | None = None,
    workers: int = 1,
    rate: float | None = None,
    output: Path | None = None,
) -> None:
    """Without --events, 100,000 simulated ones. --output keeps the lists, for scoring."""
    with deployment() as (shop, _):
        if events is None:
            events, crowd = shop.folder / "events.jsonl", islice(Shop(0).crowd(200), 100_000)
            events.write_text("\n".join(json.dumps(e | {"timestamp": 1_750_000_000 + i}) for i, e in enumerate(crowd)))
        running = [shop.start(state=str(number), trainer=True) for number in range(workers)]
        eventually(lambda: all(worker.ready().metric("partitions") == 4 // workers for worker in running), 120)
        time.sleep(8)  # The trainer loads its libraries.
        pids, trainers = [w.process.pid for w in running], [child.pid for w in running for child in w.children()]
        before, started = (cpu_seconds(*pids), cpu_seconds(*trainers)), time.monotonic()

        options = [*(["--items", items] if items else []), *(["--rate", rate] if rate else [])]
        said = streamrec("send", events, *options, *shop.options()).stderr
        sent = int(said.split("Sent ")[1].split()[0].replace(",", ""))
        eventually(
            lambda: sum(worker.metric("lists_total", surface="next_item") for worker in running) >= sent, 900, pause=0.5
        )
        used, trained = cpu_seconds(*pids) - before[0], cpu_seconds(*trainers) - before[1]
        seconds, lists = time.monotonic() - started, shop.lists(sent)
        report(
            events=sent,
            events_with_a_list=len({made["id"] for made in lists}),
            share_through_every_stage=sum("hrnn+sdm+ltr+" in made["model"] for made in lists) / len(lists),
            worker_cpu_us_per_event=1e6 * used / sent,
            trainer_cpu_to_worker_cpu=trained / used,
            seconds=seconds,
        )
        if output:
            output.write_text("".join(json.dumps(made) + "\n" for made in lists))


if __name__ == "__main__":
    typer.run(main)
