"""Keeps the learned models current: decides when to train, trains, and promotes what is no worse."""

import logging
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from river.drift import ADWIN

from connectors.formats import store_arrays
from models import ltr_training
from models.arrays import Array
from models.ltr_training import ExampleBuffer, RankerTraining
from models.neighbours import centroids_for
from models.registry import MODELS, names_of
from models.sequence import training as sequence_training
from models.sequence.corpus import Corpus, LineBuffer
from models.sequence.training import SequenceTraining
from models.weights import is_finite, weights_of
from streams import versions
from streams.config import EngineConfig
from streams.features import FEATURES
from streams.messages import Learning
from streams.replica import Replica
from streams.sampling import examples_in
from streams.versions import Version, Weights

log = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
_MAX_HELD_OUT_SESSIONS = 250
_MAX_HELD_OUT_LISTS = 1000
_LEAST_EXAMPLES = 20
_LEAST_RANKER_DRAWS = 5000


class Verdict(Struct):
    """NDCG on the newest events, which neither model has trained on."""

    candidate: float | None
    """None if training diverged."""
    incumbent: float | None

    @property
    def promoted(self) -> bool:
        return self.candidate is not None and self.candidate >= (self.incumbent or 0)


class Trainer:
    def __init__(self, config: EngineConfig, replica: Replica, version: Version, device: torch.device) -> None:
        self.config, self.replica, self.version, self.device = config, replica, version, device
        self.verdicts: dict[str, Verdict] = {}
        self.new_lines = 0
        self.drifted = False
        self._lines = LineBuffer(config.trainer.buffer_lines)
        self._examples = ExampleBuffer(config.trainer.buffer_lists, len(FEATURES))
        self._held_lines = self._unseen_lines = self._seen_examples = 0
        self._trained_at, self._hit_rate = replica.clock.elapsed, ADWIN()
        self._names = [name for name in (*names_of("sequence"), "ltr") if name in config.stages]
        self._trainings: dict[str, Any] = {}

    def observe(self, message: Learning, trained_on: bool = False) -> None:
        """`trained_on` marks a message that only refills the buffers after a restart."""
        if not self._names:
            return
        rows = message.observations.rows
        self._lines.add(rows)
        self._held_lines = min(self._held_lines + len(rows), self._lines.capacity)
        if message.samples:
            self._examples.add(examples_in(message.samples))
            for hit in message.samples.hits:
                before = self._hit_rate.estimation
                self._hit_rate.update(hit)
                self.drifted |= self._hit_rate.drift_detected and self._hit_rate.estimation < before
        if message.forgotten:
            for buffer in (self._lines, self._examples):
                buffer.forget(np.array(message.forgotten, np.uint64))
        if trained_on:
            self._seen_examples, self.drifted, self._trained_at = (
                self._examples.added,
                False,
                self.replica.clock.elapsed,
            )
        else:
            self.new_lines += len(rows)

    @property
    def due(self) -> bool:
        """A round's fixed cost grows with the buffer, so even an early one waits for a share of it to be new."""
        settings = self.config.trainer
        early = self.drifted or self.replica.clock.elapsed - self._trained_at >= 60 * settings.interval_minutes
        return self.new_lines >= max(settings.min_events, settings.growth * self._held_lines / (2 if early else 1))

    def train(self, threads: int) -> bool:
        """One round. Returns whether `version` is a new one."""
        lines, config = self._lines.lines(), self.config
        self._unseen_lines += self.new_lines
        self.new_lines, self.drifted, self._trained_at = 0, False, self.replica.clock.elapsed
        for name in self._names:
            if name not in self._trainings:
                self._trainings[name] = self._start(name)

        jobs = {}
        with ThreadPoolExecutor(threads, initializer=_prepare_thread) as pool:
            sequences = [name for name in reversed(self._names) if name != "ltr"]
            if sequences and lines and len(lines["user"]):
                corpus = Corpus(lines, config.sessions.long_term_ms, repeats=not config.exclude_current)
                if len(corpus.start) >= _LEAST_EXAMPLES:
                    plan = self._plan_sessions(corpus, len(lines["user"]))
                    jobs = {name: pool.submit(self._train_sequence, name, corpus, *plan) for name in sequences}
            if "ltr" in self._names and self._examples.added - self._seen_examples >= _LEAST_EXAMPLES:
                jobs["ltr"] = pool.submit(self._train_ranker)

        promoted, self.verdicts = {}, {}
        for name, job in jobs.items():
            self.verdicts[name], weights = job.result()
            if weights is not None:
                promoted[name] = weights
            elif self.verdicts[name].candidate is None:
                log.warning("%s diverged, and starts again from the version being served", name)
                del self._trainings[name]
        if promoted:
            self.version = Version(self.version.number + 1, self.version.models | promoted)
        return bool(promoted)

    def _start(self, name: str) -> SequenceTraining | RankerTraining:
        """From the served weights, unless the model's settings have changed since."""
        config, weights = self.config, self.version.models.get(name)
        if versions.settings_of(name, config, weights) != versions.settings_of(name, config):
            weights = None
        if weights is None:
            self._unseen_lines = self._held_lines
        torch.manual_seed(seed := config.seed + list(MODELS).index(name) + 100 * self.version.number)
        if name == "ltr":
            return RankerTraining(versions.ranker(config, weights), seed, self.device)
        model = versions.sequence_model(name, config, weights)
        return SequenceTraining(model, not config.exclude_current, seed, self.device)

    def _plan_sessions(self, corpus: Corpus, lines: int) -> tuple[Array, Array]:
        newest_first = np.argsort(-corpus.arrival)
        new = int(np.count_nonzero(corpus.arrival >= lines - self._unseen_lines))
        # Long histories make sessions dearer, and fewer are drawn, so that the cost per event stays the same.
        draws = int(self.config.trainer.passes * new * corpus.targets.sum() / corpus.work.sum())
        held_out, drawn = self._plan(len(newest_first), new, _MAX_HELD_OUT_SESSIONS, draws)
        self._unseen_lines = lines - int(corpus.arrival[newest_first[held_out[-1]]])
        return newest_first[held_out], newest_first[drawn]

    def _plan(self, count: int, new: int, most_held_out: int, draws: int) -> tuple[Array, Array]:
        """Ages to hold out, and ages to train on: each new example, then draws that favour the recent."""
        held = max(1, min(int(_HELD_OUT_SHARE * new), most_held_out))
        fresh = np.tile(np.arange(held, new), min(2, self.config.trainer.passes))
        rng = np.random.default_rng([self.config.seed, count, new])
        replayed = held + rng.triangular(0, 0, count - held, max(1, draws - len(fresh))).astype(np.int64)
        return np.arange(held), np.concatenate((fresh, replayed))

    def _train_sequence(
        self, name: str, corpus: Corpus, held_out: Array, drawn: Array
    ) -> tuple[Verdict, Weights | None]:
        training, repeats = self._trainings[name], not self.config.exclude_current
        side = self.replica.catalogue.side[self.replica.vocabulary.find(corpus.vocabulary.keys)]
        training.fit(corpus, side, drawn)
        if not is_finite(model := training.model):
            return Verdict(None, None), None
        verdict = Verdict(sequence_training.held_out_ndcg(model, corpus, held_out, repeats), None)
        if served := self.version.models.get(name):
            incumbent = versions.sequence_model(name, self.config, served).to(self.device)
            verdict.incumbent = sequence_training.held_out_ndcg(incumbent, corpus, held_out, repeats)
        if not verdict.promoted:
            return verdict, None
        arrays = model.state()
        if MODELS[name].votes:
            arrays["centroids"] = centroids_for(model.all_targets().detach().cpu().numpy()[1:])
        return verdict, Weights(model.config.model_dump(), store_arrays(arrays))

    def _train_ranker(self) -> tuple[Verdict, Weights | None]:
        training, buffer = self._trainings["ltr"], self._examples
        new = min(buffer.added - self._seen_examples, len(buffer))
        draws = max(self.config.trainer.passes * new, min(_LEAST_RANKER_DRAWS, 4 * len(buffer)), len(buffer) // 3)
        held_out, drawn = self._plan(len(buffer), new, _MAX_HELD_OUT_LISTS, draws)
        self._seen_examples = buffer.added - len(held_out)
        training.fit(buffer, drawn)
        if not is_finite(model := training.model):
            return Verdict(None, None), None
        incumbent = versions.ranker(self.config, self.version.models.get("ltr")).to(self.device)
        verdict = Verdict(*(ltr_training.held_out_ndcg(one, buffer, held_out) for one in (model, incumbent)))
        weights = Weights(model.config.model_dump(), store_arrays(weights_of(model)), FEATURES)
        return verdict, weights if verdict.promoted else None


def _prepare_thread() -> None:
    """With one thread per model, results do not depend on the number of cores."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
