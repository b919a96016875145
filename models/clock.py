"""The shared models' sense of time."""

from statistics import median_low

import numpy as np

from models.arrays import Array, ArrayState
from models.history import DAY_MS

WITNESSES = 9
MAX_STEP_MS = 7 * DAY_MS
MAX_AGE_MS = 60 * DAY_MS


class Clock(ArrayState):
    """Follows the median time of the latest few users, so that no single user's date can move it.

    It never goes back, and a gap in the log counts as a week at most: an old export still warms up a new shop.
    """

    other_arrays = ("users", "times", "reading")

    def __init__(self) -> None:
        self.users = np.zeros(0, np.uint64)
        self.times = np.zeros(0, np.int64)
        self.reading = np.zeros(2, np.int64)

    @property
    def time(self) -> int:
        """Unix milliseconds; 0 until three users have been seen."""
        return int(self.reading[0])

    @property
    def elapsed(self) -> float:
        """Seconds for which counts have been decaying."""
        return int(self.reading[1]) / 1000

    def advance(self, users: Array, times: Array) -> None:
        latest = dict(zip(self.users.tolist(), self.times.tolist(), strict=True))
        for user, time in zip(users[-64:].tolist(), times[-64:].tolist(), strict=True):
            latest.pop(user, None)
            latest[user] = time
        self.users = np.array(list(latest)[-WITNESSES:], np.uint64)
        self.times = np.array(list(latest.values())[-WITNESSES:], np.int64)
        if len(self.users) >= 3 and (time := median_low(self.times.tolist())) > self.time:
            self.reading[1] += min(time - self.time, MAX_STEP_MS) if self.time else 0
            self.reading[0] = time

    def ages(self, times: Array) -> Array:
        ages: Array = np.minimum(np.maximum(self.time - times, 0), MAX_AGE_MS) / 1000
        return ages


class Decay(ArrayState):
    """Forward decay, one half-life per channel: new counts are inflated, so that old ones need no update.

    A stored count times `scale` is its decayed value.
    """

    other_arrays = ("landmark", "scale", "kept_at")

    def __init__(self, half_lives: tuple[float, ...]) -> None:
        self.half_lives = np.array(half_lives, np.float64)
        self.kept_at = self.half_lives
        """The half-lives of the stored counts, which a changed setting must not be applied to in retrospect."""
        self.landmark = np.zeros(1)
        self.scale = np.ones(len(half_lives))

    def advance(self, now: float, *counts: Array) -> None:
        """Moves to `now`, deflating `counts` (channels last) before new ones would overflow a float32."""
        self.scale = np.exp2((self.landmark[0] - now) / self.kept_at)
        if self.scale.min() < 2.0**-60 or (self.kept_at != self.half_lives).any():
            for array in counts:
                array *= self.scale.astype(array.dtype)
                array[array < 1e-12] = 0  # Subnormal numbers would slow every later read.
            self.landmark[0], self.kept_at = now, self.half_lives
            self.scale = np.ones_like(self.scale)

    def inflation(self, ages: Array) -> Array:
        """What to store, per channel, for a count of 1 at each age."""
        inflated: Array = np.exp2(np.maximum(-ages[:, None] / self.half_lives, -40)) / self.scale
        return inflated
