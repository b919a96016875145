"""The trainer's CPU time, by model."""

import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from streams.training.learner import Job, Result, Round
from streams.training.trainer import Trainer


def timing(trainer: Trainer) -> dict[str, float]:
    """Seconds, which grow as the trainer works."""
    seconds: dict[str, float] = defaultdict(float)

    def timed(name: str, job: Job) -> Result:
        started, result = time.thread_time(), job()
        seconds[name] += time.thread_time() - started
        return result

    def timed_jobs(jobs: Callable[[Round], dict[str, Job]], round: Round) -> dict[str, Job]:
        return {name: partial(timed, name, job) for name, job in jobs(round).items()}

    for learner in trainer.learners:
        learner.jobs = partial(timed_jobs, learner.jobs)
    return seconds
