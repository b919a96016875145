"""Association rules between two items."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from models.arrays import Array
from models.config.funnel import HALF_LIVES
from models.cooccurrence import Cooccurrence
from models.observations import Lessons
from models.online import OnlineModel, compress
from models.queries import RECENCY, SESSION_ITEMS, Queries
from models.selection import Shortlist

_FAST, _SLOW = range(2)
_PRIOR = 3.0

_AT = np.eye(SESSION_ITEMS)
_FEATURES = {
    "fast": (_FAST, RECENCY),
    "last": (_SLOW, _AT[0]),
    "previous": (_SLOW, _AT[1]),
    "third": (_SLOW, _AT[2]),
    "earlier": (_SLOW, _AT[3:].sum(0) / 2),
}
_CHANNELS = np.array([channel for channel, _ in _FEATURES.values()])
_MIX = np.array([weights for _, weights in _FEATURES.values()]).T


class Rule(NamedTuple):
    support: float
    confidence: float
    lift: float


class Rules(OnlineModel):
    """Rules a → b over baskets. A basket is a session, with any order in it; N is their total weight.

        support = n(a, b) / N      confidence = n(a, b) / n(a)      lift = confidence / (n(b) / N)

    Agrawal and Srikant 1994, Fast Algorithms for Mining Association Rules.

    >>> model = Rules()
    >>> for basket in ["abc", "abc", "ab", "a", "c"]:
    ...     for at, item in enumerate(basket):
    ...         model.learn_one("ann", item, 1, {"session": basket[:at]})
    >>> model.rule("a", "b")
    Rule(support=0.6, confidence=0.75, lift=1.25)
    """

    features = (*_FEATURES, "lift")
    other_arrays = ("baskets",)
    parts = ("counts",)

    def __init__(self, half_lives: tuple[float, ...] = HALF_LIVES.rules) -> None:
        super().__init__()
        self.half_lives = half_lives
        self.counts = Cooccurrence(half_lives)
        self.baskets = np.zeros(2)

    def learn_many(self, lessons: Lessons) -> None:
        rows = lessons.rows
        inflation = self.counts.learn(lessons, rows["had_in_session"], lessons.partners["in_session"], self.baskets)
        gains = np.maximum(rows["weight"].astype(np.int32) - rows["session_weight"], 0)
        self.baskets += (inflation * gains[:, None]).sum(0)

    def rules_from(self, item: int) -> dict[int, Rule]:
        """The rules whose antecedent is the item with this index, by consequent, at the longer half-life."""
        partners, counts = self.counts.pairs.row(item)
        together, baskets = counts[:, _SLOW], self._baskets()
        confidence = together / self.counts.count(np.array(item))[_SLOW]
        lift = confidence * baskets / self.counts.count(partners)[:, _SLOW]
        measures = np.column_stack((together / baskets, confidence, lift)).tolist()
        return {partner: Rule(*measure) for partner, measure in zip(partners.tolist(), measures, strict=True)}

    def rule(self, antecedent: Hashable, consequent: Hashable) -> Rule | None:
        """For items given to `learn_one`."""
        return self.rules_from(self._index(antecedent)).get(self._index(consequent))

    def retrieve(self, queries: Queries, depth: int) -> Shortlist:
        return self.partners(queries.session, depth)

    def partners(self, items: Array, depth: int) -> Shortlist:
        """The best consequents of each row's items, which are newest first."""
        return self.counts.pairs.best(items, RECENCY[:, None] / (self.counts.count(items) + _PRIOR), depth)

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        mix = _MIX / (self.counts.count(queries.session)[:, :, _CHANNELS] + _PRIOR)
        self.counts.pairs.gather(queries.session, mix, _CHANNELS, candidates, out)
        out[-1] = out[1] * self._baskets() / (self.counts.count(candidates)[:, :, _SLOW] + _PRIOR)
        compress(out[:-1], 2e-3)
        compress(out[-1], 1)

    def _baskets(self) -> float:
        return float(self.baskets[_SLOW] * self.counts.pairs.decay.scale[_SLOW])
