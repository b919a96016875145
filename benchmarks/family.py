"""Each model's accuracy by the rules of `streamrec evaluate`, and its CPU time in the trainer and in a worker."""

import argparse
import time
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.harness import report
from benchmarks.training import timing
from connectors.files.events import read_events
from models.history import Moment, stack
from models.queries import ask
from models.registry import names_of
from streamrec.inputs import Inputs
from streamrec.offline import time_option
from streamrec.settings import load_settings
from streams.engine import Engine
from streams.evaluation import Evaluation
from streams.pipelines import Variant
from streams.replay import Replay
from streams.training.family import FamilyLearner
from streams.versions import Served

_BATCH = 256


def serving_us(engine: Engine, served: Served, name: str, moments: list[Moment], batch: int) -> int:
    """Per event, to encode the user, propose 61 items and describe 100, as the funnel has a source do."""
    server, replica, seconds = served.servers[name], engine.replica, 0.0
    for at in range(0, len(moments), batch):
        some = moments[at : at + batch]
        queries = ask(stack(some, engine.config.sessions.long_term_ms), replica.vocabulary, replica.clock.elapsed)
        keys = replica.vocabulary.keys[replica.popular.retrieve(queries, 100).items]
        out, started = keys[None].repeat(len(server.features), 0).astype("f4"), time.thread_time()
        encoded = server.encode(some, queries)
        server.retrieve(encoded, 61, replica.vocabulary, False)
        server.describe(encoded, keys[:, 0], keys, out)
        seconds += time.thread_time() - started
    return round(1e6 * seconds / len(moments))


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("events", type=Path)
    arguments.add_argument("--items", type=Path)
    arguments.add_argument("--since", required=True)
    arguments.add_argument("--models", nargs="+", default=["popular", "item-knn", *names_of("family")])
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = arguments.parse_args()
    variants = {name: Variant(share=0, model=name) for name in given.models}
    changes = {"model": "popular", "variants": variants, "surfaces": frozenset({"next_item"})}
    settings = load_settings(None, given.set).model_copy(update=changes)
    events = read_events(given.events, settings.files, settings.input).batches()
    threadpool_limits(1)
    with Replay(settings) as replay:
        replay.trainer.learners = [FamilyLearner(settings)]
        seconds = timing(replay.trainer)
        replay.update(Inputs(given.events, given.items, None).updates(settings.files))
        evaluation, moments = Evaluation(replay.engine, given.models), []
        for triggers in replay.run(events, time_option("--since", given.since), None):
            evaluation.add(triggers)
            moments = moments[-4 * _BATCH :] + [trigger.moment for trigger in triggers]
        served, lines = Served(replay.trainer.version, settings), replay.replica.outcomes["accepted"]
        for name, results in evaluation.results().models.items():
            figures = {"hr": results.all.hr.value, "ci95": results.all.hr.ci95, "mrr": results.all.mrr.value}
            if name in served.servers:
                cost = partial(serving_us, replay.engine, served, name)
                figures["training_seconds"] = seconds[name]
                figures["training_us"] = round(1e6 * seconds[name] / lines)
                cost(moments[:2], 1)
                figures |= {"serving_us": cost(moments[-4 * _BATCH :], _BATCH), "alone_us": cost(moments[-200:], 1)}
            report(model=name, **figures, cases=results.all.cases)


if __name__ == "__main__":
    main()
