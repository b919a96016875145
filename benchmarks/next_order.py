"""What `next_order` costs on a log: training `basket-lstm` with its ranker, and ranking a list."""

import time
from pathlib import Path

import typer
from threadpoolctl import threadpool_limits

from benchmarks.harness import report
from benchmarks.training import timing
from connectors.files.events import read_events
from connectors.records import Kind
from streamrec.inputs import Inputs
from streamrec.settings import Settings
from streams.baskets.surfaces import BasketSurfaces
from streams.replay import Replay
from streams.serving.warming import warm_up

_TIMED = 2048


def main(events: Path, items: Path | None = None) -> None:
    """Ranks for the log's last orders, with the last model."""
    settings = Settings(surfaces=frozenset({"next_order"}))
    threadpool_limits(1)
    warm_up(settings)
    with Replay(settings) as replay:
        seconds, askers = timing(replay.trainer), []
        replay.update(Inputs(events, items, None).updates(settings.files))
        for triggers in replay.run(read_events(events, settings.files, settings.input).batches(), None, None):
            askers = (askers + [trigger.asker for trigger in triggers if trigger.event.kind is Kind.PURCHASE])[-_TIMED:]
        surfaces, trained = BasketSurfaces(settings, replay.replica), replay.engine.funnel.served.baskets
        started = time.thread_time()
        surfaces.propose("next_order", askers, trained, settings.candidates)
        report(
            models=surfaces.label("next_order", trained),
            training_seconds=seconds["basket-lstm"],
            us_per_list=round(1e6 * (time.thread_time() - started) / len(askers)),
        )


if __name__ == "__main__":
    typer.run(main)
