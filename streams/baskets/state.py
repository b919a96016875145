"""The replica's part for orders."""

from collections.abc import Mapping, Sequence
from itertools import islice

import numpy as np

from models.arrays import Array, ArrayState
from models.baskets.mining import Rule, Thresholds, mine
from models.baskets.orders import ORDER_LINE, Orders
from models.baskets.sales import Sales
from models.baskets.window import Window
from models.clock import Clock
from models.config.baskets import BasketsConfig
from models.vocabulary import Vocabulary
from streams.baskets.notes import BasketNote

_TOP_LINES = 50_000
_TOP_ITEMS = 100


class Baskets(ArrayState):
    parts = ("window", "sales")

    def __init__(self, config: BasketsConfig) -> None:
        self.config, self.window, self.sales = config, Window(), Sales()

    def fold(self, notes: Sequence[BasketNote], vocabulary: Vocabulary, clock: Clock) -> None:
        window, now = self.window, clock.elapsed
        lines = np.frombuffer(b"".join([note.lines for note in notes]), ORDER_LINE)
        repeats = np.frombuffer(b"".join([note.repeats for note in notes]), np.uint8)
        sizes = [len(note.repeats) for note in notes]
        users = np.array([note.user for note in notes], np.uint64).repeat(sizes)
        ids, items, times = lines["order"] ^ users, vocabulary.find(lines["item"]), lines["time"]
        bought = ~np.repeat([note.refund for note in notes], sizes) & (items > 0)
        window.open(ids[bought], users[bought], times[bought], now - clock.ages(times[bought]))

        # A line's weight depends on its basket's size, so a basket that changes is counted anew.
        changed = np.unique(baskets := window.find(ids))
        self.sales.count(window, changed, now, sign=-1)
        window.set(baskets, items, lines["quantity"].copy(), repeats)
        self.sales.count(window, changed, now)
        self._trim(now)

    def forget(self, users: Sequence[int]) -> None:
        theirs = np.isin(self.window.baskets["user"], np.array(users, np.uint64))
        if theirs.any():
            self.window.retain(~theirs)

    def orders(self, lines: int | None = None) -> Orders:
        """All the orders in the window, or the newest that fit in so many lines."""
        baskets = self.window.baskets[-(lines or 0) :]
        held = np.flatnonzero((baskets["size"] > 0) & (_lines_from(baskets) <= (lines or np.inf)))
        return self.window.orders(held + len(self.window.baskets) - len(baskets))

    def top_rules(self, count: int, names: Array) -> list[Rule]:
        """Rules of high lift in the newest orders, at a bounded cost. `names` are the ids of the item indices."""
        orders = self.orders(_TOP_LINES)
        if not len(orders.times):
            return []
        sold = np.bincount(orders.items)
        best = np.argsort(-sold, kind="stable")[:_TOP_ITEMS]
        kept = np.isin(orders.items, best)
        orders = orders._replace(items=orders.items[kept], starts=np.append(0, np.cumsum(kept))[orders.starts])
        least = max(2, sold[best[-1]] // 4) / len(orders.times)
        return list(islice(mine(orders, names, Thresholds(support=least))[1], count))

    def load(self, state: Mapping[str, Array]) -> None:
        """Snapshots of the first release have no such part."""
        if state:
            super().load(state)

    def _trim(self, now: float) -> None:
        """An eighth or a day's worth at a time, since it takes a pass over the window."""
        baskets, limit = self.window.baskets, self.config.window_lines
        expiry = now - self.config.retention_ms / 1000
        if len(self.window.lines) > limit + 1 or (len(baskets) > 1 and baskets[1]["at"] < expiry - 86_400):
            room = limit - limit // 8 if len(self.window.lines) > limit + 1 else limit
            self.window.retain((_lines_from(baskets) <= room) & (baskets["at"] >= expiry))


def _lines_from(baskets: Array) -> Array:
    """For each basket, its lines and those of all later ones."""
    return np.cumsum(baskets["size"][::-1])[::-1]
