"""Training the policy on live episodes, and deciding what share of sessions it has earned."""

from collections import deque
from functools import partial

import numpy as np
import torch

from connectors.formats import read_arrays, store_arrays
from models.arrays import Array
from models.dpg_fbe import BUY, DPGFBE, Actor, Pages
from models.pages import LEVERS, STATES, SUMMARY, imagined_summary, summary
from models.weights import is_finite, load_weights, weights_of
from streams.config import EngineConfig
from streams.logbook.episodes import PAGE
from streams.messages import Learning
from streams.ranking.steering import CONTROL
from streams.training.learner import Job, Learner, Result, Round, Verdict
from streams.training.trial import Trial
from streams.versions import Weights

_BUFFER_PAGES = 100_000
_LEAST_SALES = 30
_LARGEST_DEAL = 30
"""In median deals. Larger ones count as this, so that one mistyped price decides nothing."""
_RESTRAINT, _CAUTION = 0.002, 20
"""The fewer sales the model of the shopper has seen, the closer to neutral the policy is held."""
_BATCH = 256
_STEPS = (60, 2000)
_IMAGINED_SPREAD = 0.3


class PolicyLearner(Learner):
    def __init__(self, config: EngineConfig) -> None:
        self._config, self._settings = config, config.models.dpg_fbe
        self._chunks: deque[Array] = deque()
        self._held = self._new = 0
        self._revenues: tuple[list[float], list[float]] = ([], [])
        """Since the last round: of control sessions, and of those in which the policy acted or explored."""
        self._learner: DPGFBE | None = None
        self._trial = Trial()

    def observe(self, message: Learning, trained_on: bool) -> None:
        if "dpg-fbe" not in self._config.stages:
            return
        for arm, revenue, _ in () if trained_on else message.episodes:
            self._revenues[arm != CONTROL].append(revenue)
        if len(pages := np.frombuffer(b"".join(pages for _, _, pages in message.episodes), PAGE)):
            self._chunks.append(pages)
            self._held, self._new = self._held + len(pages), self._new + (not trained_on) * len(pages)
            while self._held - len(self._chunks[0]) >= _BUFFER_PAGES:
                self._held -= len(self._chunks.popleft())
        if message.forgotten:
            users = np.array(message.forgotten, np.uint64)
            self._chunks = deque(chunk[~np.isin(chunk["user"], users)] for chunk in self._chunks)
            self._held = sum(map(len, self._chunks))

    def jobs(self, round: Round) -> dict[str, Job]:
        revenues, self._revenues = self._revenues, ([], [])
        if not self._new or not self._held:
            return {}
        pages = np.concatenate(self._chunks)
        if (sales := np.count_nonzero(pages["outcome"] == BUY)) < _LEAST_SALES:
            return {}
        most = _LARGEST_DEAL * float(np.median(pages["price"][pages["outcome"] == BUY]))
        pages["price"] = np.minimum(pages["price"], most)
        learner = self._learner = self._learner or self._start(round, pages)
        learner.restraint = _RESTRAINT + _CAUTION / sales
        self._trial.weigh(*(np.minimum(group, most).tolist() for group in revenues))
        steps, self._new = int(np.clip(self._config.trainer.passes * self._new / _BATCH, *_STEPS)), 0
        return {"dpg-fbe": partial(self._train, learner, pages, steps, round.seed("dpg-fbe"))}

    def _start(self, round: Round, pages: Array) -> DPGFBE:
        torch.manual_seed(round.seed("dpg-fbe"))
        actor = Actor(self._settings, len(STATES), len(LEVERS))
        actor.centre += torch.from_numpy(pages["state"].mean(0))
        learner = DPGFBE(actor, SUMMARY, float(pages["price"][pages["outcome"] == BUY].mean()))
        self._trial = Trial()
        if weights := round.warm_start("dpg-fbe"):
            load_weights(learner, arrays := read_arrays(weights.arrays))
            self._trial = Trial(float(arrays["share"][0]), arrays["evidence"].copy())
        return learner

    def _train(self, learner: DPGFBE, pages: Array, steps: int, seed: int) -> Result:
        rng = np.random.default_rng(seed)
        for done in range(steps):
            batch = pages[rng.integers(0, len(pages), _BATCH)]
            state, next_state, action, relevance, levers, shown, outcome, price = (
                torch.from_numpy(batch[field].copy()).float() for field in (PAGE.names or ())[1:]
            )
            # The logged candidates tell what page any other action would have made, so the critic learns those too.
            noise = torch.from_numpy(_IMAGINED_SPREAD * rng.standard_normal(action.shape, np.float32))
            others = (learner.actor(state).detach() + torch.stack((noise, -noise))).clamp(-1, 1)
            imagined = [(other, imagined_summary(relevance, levers, shown, other)) for other in others]
            logged = Pages(state, action, summary(relevance, levers, shown), next_state, outcome.long(), price)
            learner.learn(logged, imagined, pace=min(1.0, 2 * (1 - done / steps)))
        if not is_finite(learner):
            self._learner = None
            return Verdict(None, None), None
        trial = self._trial
        arrays = weights_of(learner) | {"share": np.array([trial.share]), "evidence": trial.evidence}
        return Verdict(*trial.revenues), Weights(self._settings.model_dump(), store_arrays(arrays))
