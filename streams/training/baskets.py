"""Training `basket-lstm` and its ranker. The orders come from the replica, so they outlive the learning log."""

from functools import partial

import numpy as np
import torch

from connectors.formats import read_arrays, store_arrays
from models.arrays import prefixed
from models.baskets.lstm import BasketLSTM
from models.baskets.next_order import FEATURES, RANKER, Blend, describe, rank
from models.baskets.training import (
    Examples,
    Reorders,
    as_they_were,
    fit_lstm,
    fit_ranker,
    labels_of,
    ndcg,
    reorders_in,
)
from models.ltr import Ranker
from models.weights import is_finite, weights_of
from streams.baskets.surfaces import blend_from, shop_of
from streams.config import EngineConfig
from streams.messages import Learning
from streams.training.learner import LEAST_EXAMPLES, Job, Learner, Result, Round, Verdict
from streams.versions import Weights

NAME = "basket-lstm"
_GROWTH = 0.08
_LEAST_ORDERS = 200
_MAX_HELD_OUT = 1000
_JUDGED = 50
"""The length of a held-out list."""
_EXAMPLES = 15_000
_LEAST_DRAWS = 2000


class BasketLearner(Learner):
    def __init__(self, config: EngineConfig) -> None:
        self.config, self.examples = config, Examples(_EXAMPLES)
        self._blend: Blend | None = None
        self._trained_to = self._tried_at = 0
        """Serial numbers of baskets."""

    def observe(self, message: Learning, trained_on: bool) -> None:
        if message.forgotten:
            self.examples.forget(np.array(message.forgotten, np.uint64))

    def jobs(self, round: Round) -> dict[str, Job]:
        window, earlier = round.replica.baskets.window, self._blend
        due = window.added - self._tried_at >= max(_LEAST_ORDERS, _GROWTH * len(window.baskets))
        if not due or NAME not in self.config.stages:
            return {}
        if earlier is None:
            served, self._trained_to = round.warm_start(NAME), 0
            if served is not None:
                earlier, self._trained_to = blend_from(served), int(read_arrays(served.arrays)["trained_to"][0])
        self._tried_at, reorders = window.added, reorders_in(window)
        if np.count_nonzero(reorders.serials >= self._trained_to) < 2 * LEAST_EXAMPLES:
            return {}

        torch.manual_seed(round.seed(NAME))
        settings, counts = self.config.models.basket_lstm, window.counts[: len(round.replica.vocabulary)]
        best = np.argsort(-counts, kind="stable")[: min(settings.items, np.count_nonzero(counts))]
        lstm = BasketLSTM(settings, round.replica.vocabulary.keys[np.append(0, best)])
        lstm.expect(counts[best], earlier.lstm if earlier else None)
        ranker = earlier.ranker if earlier else Ranker(RANKER, FEATURES)
        self._blend = Blend(lstm.to(round.device), ranker.to(round.device))
        incumbent = blend_from(round.version.models[NAME]) if NAME in round.version.models else None
        return {NAME: partial(self._train, round, self._blend, reorders, incumbent)}

    def _train(self, round: Round, blend: Blend, reorders: Reorders, incumbent: Blend | None) -> Result:
        count, rng = len(reorders.serials), np.random.default_rng([self.config.seed, self._trained_to])
        done = int(np.searchsorted(reorders.serials, self._trained_to))
        end = count - min(max((count - done) // 6, LEAST_EXAMPLES), _MAX_HELD_OUT)
        self._trained_to, added = int(reorders.serials[end]), self.examples.added
        # A backlog goes in steps, so that the ranker gets to see what a trained LSTM says of orders new to it.
        while done < end:
            upto = min(end, max(done + done // 3, _LEAST_ORDERS))
            self._log(round, blend, reorders.take(np.arange(max(done, min(upto, end - _EXAMPLES)), upto)))
            draws = max((blend.lstm.config.passes - 1) * (upto - done), min(_LEAST_DRAWS, 8 * upto))
            replayed = rng.triangular(0, upto, upto, draws)
            drawn = np.concatenate((np.arange(done, upto), replayed.astype(np.int64)))
            fit_lstm(blend.lstm, reorders.pasts.take(drawn), round.replica.vocabulary.keys, rng)
            done = upto
        if len(self.examples):
            new = min(self.examples.added - added, _EXAMPLES)
            fit_ranker(blend.ranker, self.examples, max(8 * new, min(_LEAST_DRAWS, 8 * len(self.examples))), rng)
        if not all(map(is_finite, blend)):
            self._blend, self.examples = None, Examples(_EXAMPLES)
            return Verdict(None, None), None

        verdict = self._verdict(round, blend, incumbent, reorders.take(np.arange(end, count)))
        arrays = prefixed("lstm", blend.lstm.state()) | prefixed("ranker", weights_of(blend.ranker))
        arrays["trained_to"] = np.array([self._trained_to])
        weights = Weights(blend.lstm.config.model_dump(), store_arrays(arrays), list(FEATURES))
        return verdict, weights if verdict.promoted else None

    def _log(self, round: Round, blend: Blend, reorders: Reorders) -> None:
        for some, times, shop in as_they_were(reorders, round.replica.baskets.window, shop_of(round.replica)):
            described = describe(some.pasts, times, shop, blend.lstm, self.config.baskets.user_lines)
            self.examples.add(described, labels_of(some.pasts, described.candidates), some.users)

    def _verdict(self, round: Round, candidate: Blend, incumbent: Blend | None, held_out: Reorders) -> Verdict:
        """Without an incumbent, the ranker must match the fixed formula. The LSTM alone has nothing to match."""
        config, totals = self.config.baskets, np.zeros(2)
        for some, times, shop in as_they_were(held_out, round.replica.baskets.window, shop_of(round.replica)):
            lists = (rank(some.pasts, times, shop, one, config, _JUDGED).items for one in (candidate, incumbent))
            totals += [ndcg(some.pasts, items).sum() for items in lists]
        new, old = (totals / len(held_out.users)).tolist()
        return Verdict(new, old if incumbent or config.next_order == "default" else None)
