"""How often `bought_together` names a hidden item of an order, given some of its others, and what a list costs.

python -m benchmarks.baskets EVENTS SINCE
"""

import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.harness import report
from connectors.files.events import read_events
from connectors.records import Kind
from connectors.wire import parse_time
from models.config.baskets import AssociationConfig, BasketsConfig
from streamrec.settings import load_settings
from streams.baskets.surfaces import BasketSurfaces
from streams.config import EngineConfig
from streams.replay import Replay
from streams.serving.warming import warm_up

SIZE = 20
FORMS = {
    "default": AssociationConfig(),
    "orders_only": AssociationConfig(sessions=0),
    "textbook": AssociationConfig(combine="best", prior=0, sessions=0),
}


def main(path: Path, since: int) -> None:
    settings, rng = load_settings(None, ["surfaces=bought_together"]), np.random.default_rng(0)
    warm_up(settings)
    hits, seconds = defaultdict(list), defaultdict(float)
    with Replay(settings) as replay:
        replica = replay.replica
        forms = {n: BasketSurfaces(EngineConfig(baskets=BasketsConfig(rules=f)), replica) for n, f in FORMS.items()}
        for triggers in replay.run(read_events(path, settings.files, settings.input).batches(), None, None):
            askers, hidden = [], []
            for event, asker in ((trigger.event, trigger.asker) for trigger in triggers):
                if event.kind is Kind.PURCHASE and event.time >= since and len(asker.basket) > 1:
                    target, *others = rng.permutation(np.array(asker.basket, np.uint64)).tolist()
                    askers.append(asker._replace(basket=tuple(others[: rng.integers(len(others)) + 1])))
                    hidden.append(target)
            keys = replica.vocabulary.keys
            for name, surfaces in forms.items():
                started = time.thread_time()
                items = surfaces.propose("bought_together", askers, None, SIZE).items
                seconds[name] += time.thread_time() - started
                hits[name] += [target in row for target, row in zip(hidden, keys[items].tolist(), strict=True)]
            best = keys[replica.baskets.sales.pool].tolist()
            for target, asker in zip(hidden, askers, strict=True):
                hits["best_sellers"].append(target in [key for key in best if key not in asker.basket][:SIZE])
    for name, found in hits.items():
        report(form=name, cases=len(found), hr=float(np.mean(found)), us_per_list=1e6 * seconds[name] / len(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), parse_time(sys.argv[2]))
