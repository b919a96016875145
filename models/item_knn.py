"""Item-based collaborative filtering."""

import numpy as np

from models.arrays import Array
from models.config.funnel import HALF_LIVES
from models.cooccurrence import Cooccurrence
from models.observations import Lessons
from models.online import OnlineModel, compress
from models.queries import EARLIER_ITEMS, RECENCY, SESSION_ITEMS, Queries
from models.selection import Shortlist

_SESSION_ITEMS = SESSION_ITEMS // 2
_SESSION = np.concatenate((RECENCY[:_SESSION_ITEMS], np.zeros(EARLIER_ITEMS)))
_EARLIER = np.concatenate((np.zeros(_SESSION_ITEMS), 0.8 ** np.arange(EARLIER_ITEMS)))
_MIX = np.column_stack((_SESSION == 1, _SESSION * (_SESSION < 1), _EARLIER))
_CHANNELS = np.zeros(3, np.int64)


class ItemKNN(OnlineModel):
    """cosine(a, b) = n(a, b) / √(n(a) n(b)), counted over users' long-term histories and summed over a user's items.

    Sarwar et al. 2001, Item-Based Collaborative Filtering Recommendation Algorithms.

    >>> model = ItemKNN()
    >>> for user, items in {"ann": "ab", "bob": "a", "cy": "a", "di": "a"}.items():
    ...     for at, item in enumerate(items):
    ...         model.learn_one(user, item, 1, {"session": items[:at]})
    >>> model.predict_one("ed", "b", {"session": "a"})
    0.5
    """

    features = ("last", "session", "earlier")
    parts = ("counts",)

    def __init__(self, half_lives: tuple[float, ...] = HALF_LIVES.item_knn) -> None:
        super().__init__()
        self.half_lives = half_lives
        self.counts = Cooccurrence(half_lives)

    def learn_many(self, lessons: Lessons) -> None:
        self.counts.learn(lessons, lessons.rows["had_long_term"], lessons.partners["long_term"])

    def retrieve(self, queries: Queries, depth: int) -> Shortlist:
        sources, roots = self._sources(queries)
        mix = (_SESSION + 0.3 * _EARLIER)[:, None] / (roots * np.sqrt(self.counts.pairs.decay.scale))
        return self.counts.pairs.best(sources, mix, depth, norms=self.counts.singles.reshape(-1))

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        sources, roots = self._sources(queries)
        self.counts.pairs.gather(sources, _MIX / roots, _CHANNELS, candidates, out)
        out /= np.sqrt(self.counts.count(candidates)[:, :, 0] + 1)
        compress(out, 5e-3)

    def _sources(self, queries: Queries) -> tuple[Array, Array]:
        sources = np.hstack((queries.session[:, :_SESSION_ITEMS], queries.earlier))
        return sources, np.sqrt(np.maximum(self.counts.count(sources), 1e-6))
