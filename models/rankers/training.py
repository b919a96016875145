"""The training loop of every model of whole lists. They are small, and train on the CPU."""

import numpy as np

from models.arrays import Array
from models.rankers.base import SlateModel
from models.rankers.buffer import SlateBuffer

_CALIBRATION_LISTS = 512
_WARM_UP_STEPS = 10


class SlateTraining:
    """Keeps one model learning, round after round."""

    def __init__(self, model: SlateModel, seed: int) -> None:
        self.model, self.rng = model, np.random.default_rng(seed)
        self._phases, self.steps = model.phases(seed), 0

    def fit(self, buffer: SlateBuffer, ages: Array) -> None:
        """One pass of each phase over the lists of these ages, which may repeat."""
        model, ages = self.model.train(), self.rng.permutation(ages)
        model.calibrate(*buffer.take(ages[:_CALIBRATION_LISTS]))
        groups = np.array_split(ages, -(-len(ages) // model.config.batch))
        for step in self._phases:
            for done, group in enumerate(groups):
                # Ending each round on small steps takes the noise out of the version that is served.
                pace = min(1, (self.steps + done + 1) / _WARM_UP_STEPS, 2 * (1 - done / len(groups)))
                step(*buffer.take(group), pace)
        self.steps += len(groups)
        model.eval()
