"""Keeps the learned models current: decides when to train, and makes a version of what the learners promote."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from river.drift import ADWIN

from streams.config import EngineConfig
from streams.messages import Learning
from streams.replica import Replica
from streams.training.baskets import BasketLearner
from streams.training.family import FamilyLearner
from streams.training.learner import Learner, Round, Verdict
from streams.training.policy import PolicyLearner
from streams.training.ranker import RankerLearner
from streams.training.sequences import SequenceLearner
from streams.training.slates import SlateLearner
from streams.versions import Version

log = logging.getLogger(__name__)

_LEARNERS: list[Callable[[EngineConfig], Learner]] = [
    SequenceLearner,
    FamilyLearner,
    BasketLearner,
    RankerLearner,
    SlateLearner,
    PolicyLearner,
]
"""The dearest first, so that the threads finish together."""


class Trainer:
    def __init__(self, config: EngineConfig, replica: Replica, version: Version, device: torch.device) -> None:
        self.config, self.replica, self.version, self.device = config, replica, version, device
        self.learners = [kind(config) for kind in _LEARNERS]
        self.verdicts: dict[str, Verdict] = {}
        self.new_lines = self._held_lines = 0
        self.drifted = False
        self._forgotten: list[int] = []
        self._trained_at, self._hit_rate = replica.clock.elapsed, ADWIN()

    def follow(self, offset: int, message: Learning, trained_to: int) -> None:
        """Takes a message of the stored log, which the replica's snapshot or the newest version may already hold."""
        if offset >= self.replica.offset:
            self.replica.fold(message)
            self.replica.offset = offset + 1
        self.observe(message, trained_on=offset < trained_to)

    def observe(self, message: Learning, trained_on: bool = False) -> None:
        """`trained_on` marks a message that only refills the buffers after a restart."""
        for learner in self.learners:
            learner.observe(message, trained_on)
        for hit in message.samples.hits if message.samples else ():
            before = self._hit_rate.estimation
            self._hit_rate.update(hit)
            self.drifted |= self._hit_rate.drift_detected and self._hit_rate.estimation < before
        self._forgotten += message.forgotten
        lines = len(message.observations.rows)
        self._held_lines = min(self._held_lines + lines, self.config.trainer.buffer_lines)
        if trained_on:
            self.drifted, self._trained_at = False, self.replica.clock.elapsed
        else:
            self.new_lines += lines

    @property
    def due(self) -> bool:
        """A round's fixed cost grows with the buffer, so even an early one waits for a share of it to be new."""
        settings = self.config.trainer
        early = self.drifted or self.replica.clock.elapsed - self._trained_at >= 60 * settings.interval_minutes
        return self.new_lines >= max(settings.min_events, settings.growth * self._held_lines / (2 if early else 1))

    def train(self, threads: int) -> list[str]:
        """One round. Returns the models that have changed; if any has, `version` is a new one."""
        self.new_lines, self.drifted, self._trained_at = 0, False, self.replica.clock.elapsed
        forgotten, self._forgotten = self._forgotten, []
        for learner in self.learners if forgotten else ():  # Another partition may have told of them a moment later.
            learner.observe(Learning(0, forgotten=forgotten), trained_on=False)
        round = Round(self.config, self.replica, self.version, self.device)
        jobs = {name: job for learner in self.learners for name, job in learner.jobs(round).items()}
        with ThreadPoolExecutor(threads, initializer=_prepare_thread) as pool:
            results = dict(zip(jobs, pool.map(lambda job: job(), jobs.values()), strict=True))

        self.verdicts = {name: verdict for name, (verdict, _) in results.items()}
        for name, verdict in self.verdicts.items():
            if verdict.candidate is None:
                log.warning("%s diverged, and starts again from the version being served", name)
        promoted = {name: weights for name, (_, weights) in results.items() if weights is not None}
        if promoted:
            models = {name: weights for name, weights in (self.version.models | promoted).items() if weights.arrays}
            self.version = Version(self.version.number + 1, models)
        return list(promoted)


def _prepare_thread() -> None:
    """With one thread per model, results do not depend on the number of cores."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
