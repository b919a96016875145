"""Trending items."""

import numpy as np

from models.arrays import Array
from models.clock import Decay
from models.config.funnel import HALF_LIVES
from models.history import CART, PURCHASE
from models.observations import Lessons
from models.online import OnlineModel, compress
from models.queries import Queries
from models.selection import Shortlist, empty_shortlist

_POOL = 256
_PRIOR = 20.0
"""Added to every total, so that a time scale with a handful of events has little say."""


class Popular(OnlineModel):
    """Each item's share of recent activity, summed over four time scales. A user counts once a day for an item.

    >>> model = Popular()
    >>> model.learn_one("ann", "mug", 1)
    >>> model.learn_one("bob", "hat", 3)
    >>> model.rank("cy", {"mug", "hat"})
    ['hat', 'mug']
    """

    features = (
        *("share_0", "share_1", "share_2", "share_3"),
        *("followed_share_0", "followed_share_1", "followed_share_3", "bought_share"),
        *("count", "age", "idle"),
    )
    item_arrays = ("counts", "events", "first_seen", "last_seen")
    other_arrays = ("totals", "pool")
    parts = ("decay",)

    def __init__(self, half_lives: tuple[float, ...] = HALF_LIVES.popular) -> None:
        super().__init__()
        self.half_lives = half_lives
        self.decay = Decay((*half_lives, half_lives[0], half_lives[1], half_lives[3], half_lives[3]))
        self.counts, self.totals = np.zeros((1, 8), np.float32), np.zeros(8)
        self.events = np.zeros(1, np.int64)
        """Every line ever seen, without decay or caps."""
        self.first_seen, self.last_seen = np.zeros(1), np.zeros(1)
        self.pool = np.zeros(0, np.int32)
        """The best items, in order. An item can only join by being seen, so no scan of the catalogue is needed."""

    def learn_many(self, lessons: Lessons) -> None:
        rows, items = lessons.rows, lessons.items
        self.decay.advance(lessons.now, self.counts, self.totals)
        amounts = self.decay.inflation(lessons.ages)
        amounts *= np.maximum(rows["weight"].astype(np.int32) - rows["had_today"], 0)[:, None]
        amounts[:, 4:7] *= (rows["position"] > 1)[:, None]
        amounts[:, 7] *= (rows["kind"] == CART) | (rows["kind"] == PURCHASE)
        np.add.at(self.counts, items, amounts.astype(np.float32))
        self.totals += amounts.sum(0)

        self.first_seen[items[self.events[items] == 0]] = lessons.now
        self.last_seen[items] = lessons.now
        np.add.at(self.events, items, 1)
        pool = np.union1d(self.pool, items)
        self.pool = pool[np.argsort(-self.trend(pool), kind="stable")[:_POOL]]

    def retrieve(self, queries: Queries, depth: int) -> Shortlist:
        shortlist, best = empty_shortlist(len(queries.session), depth), self.pool[:depth]
        shortlist.items[:, : len(best)] = best
        shortlist.scores[:, : len(best)] = self.trend(best)
        return shortlist

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        counts = np.moveaxis(self.counts.take(candidates, axis=0), -1, 0)
        np.multiply(counts, self._share_of_one().astype(np.float32)[:, None, None], out=out[:8])
        compress(out[:4], 1e-5)
        compress(out[4:8], 1e-4)
        out[8] = counts[3] * self.decay.scale[3]
        compress(out[8], 1)
        out[9], out[10] = queries.now - self.first_seen.take(candidates), queries.now - self.last_seen.take(candidates)
        compress(out[9:], 600)

    def order(self, known: int) -> Array:
        """Every item, best first."""
        items = np.arange(1, known, dtype=np.int32)
        return items[np.argsort(-self.trend(items), kind="stable")]

    @property
    def has_sales(self) -> bool:
        """Or carts, at least."""
        return bool(self.totals[7])

    def conversion(self, items: Array) -> Array:
        """The log of how much of an item's activity is carts and purchases, relative to the shop's."""
        scale, counts = self.decay.scale[3], self.counts.take(items, axis=0)
        usual = (self.totals[7] * scale + 1) / (self.totals[3] * scale + 1)
        relative: Array = np.log((counts[..., 7] * scale + _PRIOR) / (counts[..., 3] * (scale * usual) + _PRIOR))
        return relative

    def keep(self, kept: Array, new_index: Array) -> None:
        super().keep(kept, new_index)
        self.pool = new_index[self.pool][new_index[self.pool] > 0]

    def _share_of_one(self) -> Array:
        shares: Array = self.decay.scale / (self.totals * self.decay.scale + _PRIOR)
        return shares

    def trend(self, items: Array) -> Array:
        trend: Array = (self.counts[items, :4] * self._share_of_one()[:4]).sum(1)
        return trend
