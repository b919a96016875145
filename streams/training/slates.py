"""Training `wide-deep`, `youtube-ranker`, `fm` and `prm` on what shoppers did with served lists."""

from functools import partial
from typing import cast

import numpy as np
import torch

from connectors.formats import read_arrays, store_arrays
from models.arrays import Array
from models.rankers.base import PointwiseModel, SlateModel
from models.rankers.buffer import SlateBuffer
from models.rankers.building import slate_model
from models.rankers.judging import Trial, compare, likelihood
from models.rankers.training import SlateTraining
from models.registry import SLATE_MODELS
from models.weights import is_finite, weights_of
from streams.config import EngineConfig
from streams.logbook.slates import slates_in
from streams.messages import Learning
from streams.ranking.features import Features
from streams.training.learner import LEAST_EXAMPLES, Job, Learner, Result, Round, Verdict, plan
from streams.versions import Weights, settings_of

_MAX_HELD_OUT = 1000
_LEAST_LISTS = 1000

_CLEAR = 3.0
"""Standard errors. PRM is tested in every round, so two would let noise through."""
_PROMISING = 2.0
_LEAST_WAIT, _MOST_WAIT = 200, 6400
"""New lists between two of PRM's rounds. The wait doubles while it shows no promise."""
_MOST_FRESH = 3000


class SlateLearner(Learner):
    def __init__(self, config: EngineConfig) -> None:
        self.config, self._features = config, Features(config).names
        self.buffer, self.trial = SlateBuffer(config.trainer.buffer_lists // 3), Trial()
        self.trainings: dict[str, SlateTraining] = {}
        self._seen = {name: 0 for name in SLATE_MODELS if name in config.stages}
        """How many lists had been added when each model last trained, less those that it held out."""
        self._judged, self._wait = 0, _LEAST_WAIT

    def observe(self, message: Learning, trained_on: bool) -> None:
        if message.slates and self._seen:
            self.buffer.add(*slates_in(message.slates, self._features))
        for amendment in message.amendments:
            self.buffer.amend(amendment)
        if message.forgotten:
            for holder in (self.buffer, self.trial):
                holder.forget(np.array(message.forgotten, np.uint64))
        if trained_on:
            self._judged, self._seen = self.buffer.added, dict.fromkeys(self._seen, self.buffer.added)

    def jobs(self, round: Round) -> dict[str, Job]:
        jobs: dict[str, Job] = {}
        for name, seen in self._seen.items():
            if name == "prm" and self.buffer.added - self._judged < self._wait:
                continue
            ages = self.buffer.ages(with_click=name == "prm")
            if (new := int(np.searchsorted(ages, self.buffer.added - seen))) < LEAST_EXAMPLES:
                continue
            if name not in self.trainings:
                torch.manual_seed(seed := round.seed(name))
                self.trainings[name] = SlateTraining(self._model(name, weights := round.warm_start(name)), seed)
                new = new if weights else len(ages)
            jobs[name] = partial(self._train_prm if name == "prm" else self._train_ranker, round, name, ages, new)
        return jobs

    def _train_ranker(self, round: Round, name: str, ages: Array, new: int) -> Result:
        """It must explain the newest lists as well as the version being served, or at first as their click rate."""
        held_out, drawn = plan(self.config, len(ages), new, _MAX_HELD_OUT, 3 * max(new, min(_LEAST_LISTS, len(ages))))
        if not (model := self._fit(name, ages[held_out], ages[drawn])):
            return Verdict(None, None), None
        (slates, responses), served = self.buffer.take(ages[held_out]), self._served(round, name)
        clicks = responses.clicked, cast(PointwiseModel, model).weights(slates, responses)
        verdict = Verdict(*(likelihood(one.score(slates) if one else None, *clicks) for one in (model, served)))
        return verdict, self._weights(model) if verdict.promoted else None

    def _train_prm(self, round: Round, name: str, ages: Array, new: int) -> Result:
        """A list is evidence once, on a model that has not trained on it: the one being served, if there is one."""
        training, served = self.trainings[name], self._served(round, name)
        unjudged, self._judged = ages[ages < self.buffer.added - self._judged][:_MOST_FRESH], self.buffer.added
        held_out, drawn = plan(self.config, len(ages), new := min(new, _MOST_FRESH), _MAX_HELD_OUT, 2 * new)
        if served and len(unjudged):
            self.trial.add(latest := compare(served, *self.buffer.take(unjudged)))
            if latest.certainty < -_CLEAR or self.trial.lost:
                self.trial = Trial()
                return Verdict(*latest.means), Weights(served.config.model_dump(), {})
        elif training.steps and len(older := unjudged[len(held_out) :]):
            self.trial.add(compare(training.model, *self.buffer.take(older)))

        if not (model := self._fit(name, ages[held_out], ages[drawn])):
            return Verdict(None, None), None
        newest = self.buffer.take(ages[held_out])
        verdict = Verdict(*(comparison := compare(model, *newest)).means)
        if served:
            verdict.incumbent = compare(served, *newest).means[0]
        else:
            self.trial.add(comparison)
        certainty = np.inf if served else self.trial.certainty
        self._wait = _LEAST_WAIT if certainty > _PROMISING else min(2 * self._wait, _MOST_WAIT)
        return verdict, self._weights(model) if verdict.promoted and certainty > _CLEAR else None

    def _fit(self, name: str, held_out: Array, drawn: Array) -> SlateModel | None:
        """None if it diverged."""
        training, self._seen[name] = self.trainings[name], self.buffer.added - int(held_out[-1]) - 1
        training.fit(self.buffer, drawn)
        if is_finite(training.model) and np.isfinite(training.model.score(self.buffer.take(held_out)[0])).all():
            return training.model
        del self.trainings[name]
        return None

    def _served(self, round: Round, name: str) -> SlateModel | None:
        return self._model(name, weights) if (weights := round.version.models.get(name)) else None

    def _model(self, name: str, weights: Weights | None) -> SlateModel:
        stored = (read_arrays(weights.arrays), weights.features) if weights else (None, [])
        return slate_model(name, settings_of(name, self.config, weights), self._features, *stored)

    def _weights(self, model: SlateModel) -> Weights:
        return Weights(model.config.model_dump(), store_arrays(weights_of(model)), self._features)
