"""Training `ltr` on a buffer of logged lists."""

from functools import partial

import numpy as np
import torch

from connectors.formats import store_arrays
from models.ltr_training import ExampleBuffer, RankerTraining, held_out_ndcg
from models.weights import is_finite, weights_of
from streams.config import EngineConfig
from streams.logbook.sampling import examples_in
from streams.messages import Learning
from streams.ranking.features import Features
from streams.training.learner import LEAST_EXAMPLES, Job, Learner, Result, Round, Verdict, plan
from streams.versions import Weights, ranker

_MAX_HELD_OUT = 1000
_LEAST_DRAWS = 5000


class RankerLearner(Learner):
    def __init__(self, config: EngineConfig) -> None:
        self.config, self._features = config, Features(config).names
        self.buffer = ExampleBuffer(config.trainer.buffer_lists, len(self._features))
        self._training: RankerTraining | None = None
        self._on, self._seen = "ltr" in config.stages, 0

    def observe(self, message: Learning, trained_on: bool) -> None:
        if message.samples and self._on:
            self.buffer.add(examples_in(message.samples, self._features))
        if message.forgotten:
            self.buffer.forget(np.array(message.forgotten, np.uint64))
        if trained_on:
            self._seen = self.buffer.added

    def jobs(self, round: Round) -> dict[str, Job]:
        if self.buffer.added - self._seen < LEAST_EXAMPLES:
            return {}
        if self._training is None:
            torch.manual_seed(seed := round.seed("ltr"))
            self._training = RankerTraining(ranker(self.config, round.warm_start("ltr")), seed, round.device)
        return {"ltr": partial(self._train, round, self._training)}

    def _train(self, round: Round, training: RankerTraining) -> Result:
        buffer = self.buffer
        new = min(buffer.added - self._seen, len(buffer))
        draws = max(self.config.trainer.passes * new, min(_LEAST_DRAWS, 4 * len(buffer)), len(buffer) // 3)
        held_out, drawn = plan(self.config, len(buffer), new, _MAX_HELD_OUT, draws)
        self._seen = buffer.added - len(held_out)
        training.fit(buffer, drawn)
        if not is_finite(model := training.model):
            self._training = None
            return Verdict(None, None), None
        incumbent = ranker(self.config, round.version.models.get("ltr")).to(round.device)
        verdict = Verdict(*(held_out_ndcg(one, buffer, held_out) for one in (model, incumbent)))
        weights = Weights(model.config.model_dump(), store_arrays(weights_of(model)), self._features)
        return verdict, weights if verdict.promoted else None
