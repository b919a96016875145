"""Which item follows which."""

import numpy as np

from models.arrays import Array
from models.config.funnel import HALF_LIVES
from models.observations import Lessons
from models.online import OnlineModel, compress
from models.pairs import PairTable
from models.queries import RECENCY, Queries
from models.selection import Shortlist

_FAST, _MEDIUM, _SLOW, _SKIP, _BACK = range(5)
_MAX_STEPS = 4
_PRIOR = 2.0

# Each feature: its channel, and the weight of each of the session's latest items.
_FEATURES = {
    "fast": (_FAST, (1, 0, 0, 0)),
    "medium": (_MEDIUM, (1, 0, 0, 0)),
    "slow": (_SLOW, (1, 0, 0, 0)),
    "skip": (_SKIP, (1, 0, 0, 0)),
    "back": (_BACK, (1, 0, 0, 0)),
    "previous_slow": (_SLOW, (0, 1, 0, 0)),
    "earlier_slow": (_SLOW, (0, 0, 1, 0.7)),
    "earlier_fast": (_FAST, (0, 1, 0.7, 0.5)),
    "earlier_skip": (_SKIP, (0, 1, 0.7, 0.5)),
}
_CHANNELS = np.array([channel for channel, _ in _FEATURES.values()])
_MIX = np.array([weights for _, weights in _FEATURES.values()]).T
_SOURCES = len(_MIX)
_RETRIEVAL = RECENCY[:_SOURCES, None] ** 3 * np.array([1, 1, 1, 0.5, 0.3])


class Transitions(OnlineModel):
    """share(a → b) = n(b directly after a) / (n(anything directly after a) + 2), at three half-lives.

    Two more channels count b two to four events after a, weighted by 1 / distance, and b directly before a.
    Ludewig and Jannach 2018, Evaluation of Session-based Recommendation Algorithms, calls these sequential rules.

    >>> model = Transitions()
    >>> model.learn_one("ann", "lid", 1, {"session": ["mug"]})
    >>> model.learn_one("bob", "cap", 1, {"session": ["hat"]})
    >>> model.rank("cy", {"lid", "cap"}, {"session": ["mug"]})
    ['lid', 'cap']
    """

    features = (*_FEATURES, "evidence_fast", "evidence_slow")
    item_arrays = ("totals",)
    parts = ("table",)

    def __init__(self, half_lives: tuple[float, ...] = HALF_LIVES.transitions) -> None:
        super().__init__()
        self.half_lives = half_lives
        self.table = PairTable((*half_lives, half_lives[2], half_lives[2]))
        self.totals = np.zeros((1, 5), np.float32)

    def learn_many(self, lessons: Lessons) -> None:
        self.table.advance(lessons.now, self.totals)
        steps = lessons.partners["steps"]
        near = (steps >= 1) & (steps <= _MAX_STEPS) & ~lessons.rows["path_repeated"][lessons.partner_rows]
        rows, sources, steps = lessons.partner_rows[near], lessons.partner_items[near], steps[near]
        targets, direct = lessons.items[rows], steps == 1
        amounts = (self.table.decay.inflation(lessons.ages) * lessons.rows["weight"][:, None])[rows]
        backward = amounts[direct]
        backward[:, :_BACK] = 0
        amounts[:, :_SKIP] *= direct[:, None]
        amounts[:, _SKIP] *= ~direct / steps
        amounts[:, _BACK] = 0
        sources, targets = np.concatenate((sources, targets[direct])), np.concatenate((targets, sources[direct]))
        amounts = np.concatenate((amounts, backward), dtype=np.float32)
        self.table.add(sources, targets, amounts)
        np.add.at(self.totals, sources, amounts)

    def retrieve(self, queries: Queries, depth: int) -> Shortlist:
        sources, totals = self._sources(queries)
        return self.table.best(sources, _RETRIEVAL / (totals + _PRIOR), depth)

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        sources, totals = self._sources(queries)
        self.table.gather(sources, _MIX / (totals[:, :, _CHANNELS] + _PRIOR), _CHANNELS, candidates, out)
        compress(out[:-2], 1e-3)
        out[-2:] = 0.3 * np.log1p(totals[:, 0, (_FAST, _SLOW)]).T[:, :, None]

    def _sources(self, queries: Queries) -> tuple[Array, Array]:
        sources = queries.session[:, :_SOURCES].copy()
        return sources, self.totals[sources] * self.table.decay.scale
