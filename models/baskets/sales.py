"""What sells now, what is bought again, and what sold at this time of year."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, ArrayState, kernel
from models.baskets.window import Chains, Window
from models.clock import Decay
from models.history import DAY_MS

_FAST, _MEDIUM, _SLOW, _SPLIT_MEDIUM, _SPLIT_SLOW, _REPEATS, _LOG_QUANTITY = range(7)
"""In a split count, a basket's one vote is divided among its items."""
_HALF_LIVES = tuple(86_400.0 * days for days in (3, 15, 120, 15, 120, 120, 120))
_MONTHS = 12
_MONTH_MS = round(365.2425 * DAY_MS / _MONTHS)
_POOL = 256
_PRIOR = 10.0


class ItemSales(NamedTuple):
    shares: Array
    """Of all sales: at three half-lives, then split at two. The five come first."""
    sold: Array
    repeat_rate: Array
    log_quantity: Array
    """The mean of ln(1 + quantity)."""
    season: Array
    """Its sales in the coming month of earlier years, over what its share in all months would give; 1 if unknown."""


class Sales(ArrayState):
    """Row 0 holds the totals."""

    item_arrays = ("counts", "months")
    other_arrays = ("pool",)
    parts = ("decay",)

    def __init__(self) -> None:
        self.decay = Decay(_HALF_LIVES)
        self.counts, self.months = np.zeros((1, len(_HALF_LIVES))), np.zeros((1, _MONTHS), np.int32)
        self.pool = np.zeros(0, np.int32)
        """The best sellers, in order. An item can only join by being sold, so no scan of the catalogue is needed."""

    def count(self, window: Window, baskets: Array, now: float, sign: int = 1) -> None:
        """Adds these baskets as they stand, or with a sign of -1 takes them back."""
        self.decay.advance(now, self.counts)
        rows = window.baskets[baskets]
        amounts, months = self.decay.inflation(now - rows["at"]), rows["time"] // _MONTH_MS % _MONTHS
        items = np.zeros(rows["size"].sum(), np.int32)
        _count(window.chains, baskets, sign, amounts, months, self.counts, self.months, items)
        if sign > 0:
            pool = np.union1d(self.pool, items)
            self.pool = pool[np.argsort(-self.counts[pool, _SPLIT_MEDIUM], kind="stable")[:_POOL]]

    def of(self, items: Array, times: Array) -> ItemSales:
        """`items` has a row for each time."""
        out = np.zeros((9, *items.shape), np.float32)
        _describe(self.counts, self.months, self.decay.scale, items, (times // _MONTH_MS + 1) % _MONTHS, out)
        return ItemSales(out[:5], *out[5:])

    def shares(self, items: Array) -> Array:
        """Of recent orders, each split among its items."""
        counts = np.maximum(self.counts[:, _SPLIT_MEDIUM][np.append(0, items)], 0) * self.decay.scale[_SPLIT_MEDIUM]
        shares: Array = (counts[1:] * (items > 0) / (counts[0] + _PRIOR)).astype(np.float32)
        return shares

    def keep(self, kept: Array, new_index: Array) -> None:
        super().keep(kept, new_index)
        self.pool = new_index[self.pool][new_index[self.pool] > 0]


@kernel
def _count(
    chains: Chains,
    baskets: Array,
    sign: int,
    amounts: Array,
    months: Array,
    counts: Array,
    by_month: Array,
    items: Array,
) -> None:
    factors, found = np.ones(counts.shape[1]), 0
    for b in range(len(baskets)):
        basket = chains.baskets[baskets[b]]
        factors[_SPLIT_MEDIUM] = factors[_SPLIT_SLOW] = 1 / max(1, basket["size"])
        at = np.int64(basket["last_line"])
        while at:
            line = chains.lines[at]
            item, at = line["item"], line["before_in_basket"]
            if item:
                factors[_REPEATS], factors[_LOG_QUANTITY] = line["repeat"], np.log(np.float32(1) + line["quantity"])
                for row in (0, np.int64(item)):
                    for channel in range(len(factors)):
                        counts[row, channel] += sign * factors[channel] * amounts[b, channel]
                    by_month[row, months[b]] += sign
                items[found] = item
                found += 1


@kernel
def _describe(counts: Array, months: Array, scale: Array, items: Array, coming: Array, out: Array) -> None:
    totals = np.maximum(counts[0] * scale, 0) + _PRIOR
    for q in range(len(items)):
        share_of_year = months[0, coming[q]] / (months[0].sum() + _PRIOR)
        for c in range(items.shape[1]):
            item = items[q, c]
            if item:
                for channel in range(5):
                    out[channel, q, c] = max(counts[item, channel], 0) * scale[channel] / totals[channel]
                count = max(counts[item, _SLOW], 0) * scale[_SLOW]
                out[5, q, c] = count
                for row, channel in ((6, _REPEATS), (7, _LOG_QUANTITY)):
                    usual = totals[channel] / totals[_SLOW]
                    out[row, q, c] = (max(counts[item, channel], 0) * scale[channel] + 3 * usual) / (count + 3)
                out[8, q, c] = (months[item, coming[q]] + 3) / (months[item].sum() * share_of_year + 3)
