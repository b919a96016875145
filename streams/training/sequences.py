"""Training HRNN and SDM on a buffer of recent sessions."""

from functools import partial

import numpy as np
import torch

from connectors.formats import store_arrays
from models.arrays import Array
from models.neighbours import centroids_for
from models.registry import names_of
from models.sequence.corpus import Corpus, LineBuffer
from models.sequence.training import SequenceTraining, held_out_ndcg
from models.weights import is_finite
from streams.config import EngineConfig
from streams.messages import Learning
from streams.training.learner import LEAST_EXAMPLES, Job, Learner, Result, Round, Verdict, plan
from streams.versions import Weights, sequence_model

_MAX_HELD_OUT = 250


class SequenceLearner(Learner):
    def __init__(self, config: EngineConfig) -> None:
        self.config, self.buffer = config, LineBuffer(config.trainer.buffer_lines)
        self.trainings: dict[str, SequenceTraining] = {}
        self._names = [name for name in reversed(names_of("sequence")) if name in config.stages]
        self._repeats, self._unseen_lines = not config.exclude_current, 0

    def observe(self, message: Learning, trained_on: bool) -> None:
        if self._names:
            self.buffer.add(rows := message.observations.rows)
            self._unseen_lines += 0 if trained_on else len(rows)
            if message.forgotten:
                self.buffer.forget(np.array(message.forgotten, np.uint64))

    def jobs(self, round: Round) -> dict[str, Job]:
        lines = self.buffer.lines()
        if not lines or not len(lines["user"]):
            return {}
        corpus = Corpus(lines, self.config.sessions.long_term_ms, self._repeats)
        if len(corpus.start) < LEAST_EXAMPLES:
            return {}
        for name in self._names:
            if name not in self.trainings:
                if (weights := round.warm_start(name)) is None:
                    self._unseen_lines = len(lines["user"])
                torch.manual_seed(seed := round.seed(name))
                model = sequence_model(name, self.config, weights)
                self.trainings[name] = SequenceTraining(model, self._repeats, seed, round.device)
        sessions = self._plan(corpus, len(lines["user"]))
        return {name: partial(self._train, round, name, corpus, *sessions) for name in self._names}

    def _plan(self, corpus: Corpus, lines: int) -> tuple[Array, Array]:
        newest_first = np.argsort(-corpus.arrival)
        new = int(np.count_nonzero(corpus.arrival >= lines - self._unseen_lines))
        # Long histories make sessions dearer, and fewer are drawn, so that the cost per event stays the same.
        draws = int(self.config.trainer.passes * new * corpus.targets.sum() / corpus.work.sum())
        held_out, drawn = plan(self.config, len(newest_first), new, _MAX_HELD_OUT, draws)
        self._unseen_lines = lines - int(corpus.arrival[newest_first[held_out[-1]]])
        return newest_first[held_out], newest_first[drawn]

    def _train(self, round: Round, name: str, corpus: Corpus, held_out: Array, drawn: Array) -> Result:
        training, replica = self.trainings[name], round.replica
        training.fit(corpus, replica.catalogue.side[replica.vocabulary.find(corpus.vocabulary.keys)], drawn)
        if not is_finite(model := training.model):
            del self.trainings[name]
            return Verdict(None, None), None
        verdict = Verdict(held_out_ndcg(model, corpus, held_out, self._repeats), None)
        if served := round.version.models.get(name):
            incumbent = sequence_model(name, self.config, served).to(round.device)
            verdict.incumbent = held_out_ndcg(incumbent, corpus, held_out, self._repeats)
        if not verdict.promoted:
            return verdict, None
        arrays = model.state()
        if name in self.config.proposers:
            arrays["centroids"] = centroids_for(model.all_targets().cpu().numpy()[1:])
        return verdict, Weights(model.config.model_dump(), store_arrays(arrays))
