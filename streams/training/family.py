"""Keeps the optional models of `models.family` current."""

import logging
from collections import deque
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from connectors.errors import StreamrecError
from connectors.formats import read_arrays, store_arrays
from models.arrays import Array
from models.family.base import FamilyModel
from models.family.dataset import FIELDS, Dataset
from models.family.judging import quality
from models.family.serving import family_model, published
from models.observations import ROW
from models.registry import names_of
from models.sequence.corpus import LineBuffer
from streams.config import EngineConfig
from streams.messages import Learning
from streams.training.learner import LEAST_EXAMPLES, Job, Learner, Result, Round, Verdict, plan
from streams.versions import Weights, settings_of

log = logging.getLogger(__name__)

_MAX_HELD_OUT = 500
_LINES_PER_SEARCH = 10
_RATED_ROW = np.dtype([(field, ROW[field] if field != "rating" else "<f4") for field in FIELDS])


class _Split(NamedTuple):
    training: Dataset
    new_from: int
    judging: Dataset
    """The whole histories of the users whose lines are held out."""
    held_out: Array


def family_names(config: EngineConfig) -> list[str]:
    names = names_of("family") + ["item-knn"] * config.models.item_knn.fitted
    return [name for name in names if name in config.stages]


class FamilyLearner(Learner):
    def __init__(self, config: EngineConfig) -> None:
        self._config, self._names = config, family_names(config)
        if (
            "text" in self._names
            and config.models.text.encoder == "sentence"
            and not find_spec("sentence_transformers")
        ):
            raise StreamrecError("models.text.encoder=sentence needs an extra: pip install 'streamrec[text]'")
        self._lines = LineBuffer(config.trainer.buffer_lines, FIELDS)
        self._searches: deque[tuple[int, int, str]] = deque(maxlen=config.trainer.buffer_lines // _LINES_PER_SEARCH)
        self._models: dict[str, FamilyModel[Any]] = {}
        self._forgotten: set[int] = set()
        self._unseen = 0

    def observe(self, message: Learning, trained_on: bool) -> None:
        if not self._names:
            return
        if len(given := message.observations.rows):
            rows = np.empty(len(given), _RATED_ROW)
            for field in FIELDS[:-1]:
                rows[field] = given[field]
            rows["rating"] = np.frombuffer(message.ratings, "<f4") if message.ratings else np.nan
            self._lines.add(rows)
            self._unseen += 0 if trained_on else len(rows)
        self._searches.extend(message.searches)
        if forgotten := set(message.forgotten):
            self._lines.forget(np.array(message.forgotten, np.uint64))
            self._searches = deque((one for one in self._searches if one[0] not in forgotten), self._searches.maxlen)
            self._forgotten |= forgotten

    def jobs(self, round: Round) -> dict[str, Job]:
        # A model that was switched off would hold on to its users for ever.
        stale = [name for name in (*names_of("family"), "item-knn") if name not in self._names]
        jobs: dict[str, Job] = {name: _withdraw for name in stale if name in round.version.models}
        split, forgotten, self._forgotten = self._split(round), np.fromiter(self._forgotten, np.uint64), set()
        for name in self._names:
            settings, weights, incumbent = settings_of(name, self._config), round.version.models.get(name), None
            if weights is not None:
                incumbent = family_model(name, settings_of(name, self._config, weights), read_arrays(weights.arrays))
            new_from = split.new_from if split else 0
            if name not in self._models:
                start = round.warm_start(name)
                arrays = read_arrays(start.arrays) if start else None
                self._models[name] = family_model(name, settings, arrays, round.seed(name))
                new_from *= start is not None
            if split and (not settings.rated or np.isfinite(split.training.ratings).sum() >= LEAST_EXAMPLES):
                own = split._replace(new_from=new_from)
                jobs[name] = partial(self._train, name, own, incumbent, forgotten, round.replica.live)
            else:
                del self._models[name]
                if incumbent and incumbent.forget(forgotten):
                    jobs[name] = partial(_result, Verdict(0, 0), incumbent)
        return jobs

    def _split(self, round: Round) -> _Split | None:
        lines = self._lines.lines()
        if not lines or (count := len(lines["user"])) < 2 * LEAST_EXAMPLES:
            return None
        new = min(self._unseen, count)
        self._unseen = held = len(plan(self._config, count, new, _MAX_HELD_OUT, 0)[0])
        training = Dataset({field: lines[field][:-held] for field in FIELDS}, round.replica.items, self._searches)
        theirs = np.isin(lines["user"], lines["user"][-held:])
        judging = Dataset({field: lines[field][theirs] for field in FIELDS}, {}, self._searches)
        return _Split(training, count - new, judging, np.flatnonzero(judging.arrival >= len(judging.arrival) - held))

    def _train(
        self, name: str, split: _Split, incumbent: FamilyModel[Any] | None, forgotten: Array, live: bool
    ) -> Result:
        model, verdict = self._models[name], Verdict(None, None)
        judge = partial(quality, data=split.judging, lines=split.held_out, repeats=not self._config.exclude_current)
        scrubbed = incumbent is not None and incumbent.forget(forgotten)
        try:
            # With more threads, scikit-learn's sums would depend on the order in which they finish.
            with threadpool_limits(1, "openmp"):
                model.fit(split.training, split.new_from)
            if all(np.isfinite(array).all() for array in model.arrays().values()):
                verdict.candidate = judge(model)
        except Exception:
            if not live:
                raise
            log.exception("could not train %s", name)  # An optional model must not stop the others.
        if verdict.candidate is None:
            del self._models[name]
        elif incumbent is not None and incumbent.config == model.config:
            verdict.incumbent = judge(incumbent)
        return _result(verdict, model if verdict.promoted else incumbent if scrubbed else None)


def _result(verdict: Verdict, model: FamilyModel[Any] | None) -> Result:
    return verdict, Weights(model.config.model_dump(), store_arrays(published(model))) if model else None


def _withdraw() -> Result:
    return Verdict(0, None), Weights({}, {})
