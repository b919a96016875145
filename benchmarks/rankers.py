"""What each model of the funnel costs to train, and what the funnel costs with each ranker, without Kafka."""

import time
from itertools import chain, islice
from pathlib import Path

import typer
from threadpoolctl import threadpool_limits

from benchmarks.harness import report
from benchmarks.training import timing
from connectors.files.events import read_events
from models.history import Moment
from models.registry import SLATE_MODELS
from streamrec.inputs import Inputs
from streamrec.settings import Settings
from streams.pipelines import Plan, Variant
from streams.ranking.funnel import Funnel
from streams.replay import Replay
from streams.training.slates import SlateLearner
from streams.versions import Served

_BATCH, _TIMED = 256, 4096


def funnel_us(funnel: Funnel, plan: Plan, moments: list[Moment], batch: int) -> int:
    """Per event. The first half fills the caches."""
    seconds = []
    for server in funnel.served.servers.values():
        server.clear()
    for at in range(0, len(moments), batch):
        started = time.thread_time()
        funnel.rank(moments[at : at + batch], funnel.config.size, plan)
        seconds.append(time.thread_time() - started)
    return round(2e6 * sum(seconds[len(seconds) // 2 :]) / len(moments))


def main(events: Path, items: Path | None = None, first: int = 60_000) -> None:
    """Replays the log's --first events."""
    variants = {name: Variant(share=0, model=name) for name in ("ltr", *SLATE_MODELS)}
    settings = Settings(variants=variants, surfaces=frozenset({"next_item"}))
    log = islice(chain.from_iterable(read_events(events, settings.files, settings.input).batches()), first)
    threadpool_limits(1)
    with Replay(settings) as replay:
        seconds, moments = timing(replay.trainer), []
        replay.update(Inputs(events, items, None).updates(settings.files))
        for triggers in replay.run([list(log)], None, None):
            replay.engine.recommend(triggers)
            moments = (moments + [trigger.moment for trigger in triggers])[-2 * _TIMED :]
        for name, spent in seconds.items():
            report(model=name, training_us=round(1e6 * spent / replay.replica.outcomes["accepted"]))
        funnel = Funnel(settings, replay.replica, Served(replay.trainer.version, settings))
        learner = next(learner for learner in replay.trainer.learners if isinstance(learner, SlateLearner))
        if not (funnel.served.ltr and learner.trainings.keys() >= set(SLATE_MODELS)):
            raise SystemExit("some rankers were never trained: raise --first")
        # Whether or not they have been promoted.
        funnel.served.slate_models = {name: training.model for name, training in learner.trainings.items()}
        for name in variants:
            plan = settings.plans[name]
            batched, alone = funnel_us(funnel, plan, moments, _BATCH), funnel_us(funnel, plan, moments[-600:], 1)
            report(funnel=name, serving_us=batched, alone_us=alone)


if __name__ == "__main__":
    typer.run(main)
