"""What the trainer asks of a learner, and what learners share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from msgspec import Struct

from models.arrays import Array
from models.registry import MODELS
from streams.config import EngineConfig
from streams.messages import Learning
from streams.replica import Replica
from streams.versions import Version, Weights, settings_of

LEAST_EXAMPLES = 20
_HELD_OUT_SHARE = 0.1


class Verdict(Struct):
    """Quality on the newest events, which neither model has trained on."""

    candidate: float | None
    """None if training diverged."""
    incumbent: float | None

    @property
    def promoted(self) -> bool:
        return self.candidate is not None and self.candidate >= (self.incumbent or 0)


Result = tuple[Verdict, Weights | None]
"""The weights, if any, go in the next version. Weights without arrays withdraw the model."""
Job = Callable[[], Result]


class Round(NamedTuple):
    config: EngineConfig
    replica: Replica
    version: Version
    """The newest one."""
    device: torch.device

    def warm_start(self, name: str) -> Weights | None:
        """The served weights, unless the model's settings have changed since."""
        weights = self.version.models.get(name)
        return weights if settings_of(name, self.config, weights) == settings_of(name, self.config) else None

    def seed(self, name: str) -> int:
        return self.config.seed + list(MODELS).index(name) + 100 * self.version.number


class Learner(ABC):
    @abstractmethod
    def observe(self, message: Learning, trained_on: bool) -> None:
        """`trained_on` marks a message that only refills the buffers after a restart."""

    @abstractmethod
    def jobs(self, round: Round) -> dict[str, Job]:
        """By model. This runs alone, so it may use torch's global generator; the jobs run side by side in threads."""


def plan(config: EngineConfig, count: int, new: int, most_held_out: int, draws: int) -> tuple[Array, Array]:
    """Of `count` examples, the ages to hold out, and to train on: each new one, then draws that favour the recent."""
    held = max(1, min(int(_HELD_OUT_SHARE * new), most_held_out))
    fresh = np.tile(np.arange(held, new), min(2, config.trainer.passes))
    rng = np.random.default_rng([config.seed, count, new])
    replayed = held + rng.triangular(0, 0, count - held, max(1, draws - len(fresh))).astype(np.int64)
    return np.arange(held), np.concatenate((fresh, replayed))
