"""What a user's own orders say of each item: how often, how lately, and how regularly it was bought."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel, zeroed_slots
from models.baskets.orders import Pasts
from models.baskets.window import MAX_BASKET
from models.history import DAY_MS
from models.selection import order_best

_RATES = 7
_HALF_ORDERS = np.array([2, 10, 1e9, 1e9, 1e9, 5, 40])
_HALF_DAYS = np.array([1e9, 1e9, 1e9, 20, 120, 60, 200])
_SPLIT = np.array([0, 0, 0, 0, 0, 1, 1])
"""In a split rate, an order's one vote is divided among its items."""
_BY_TIME, _BY_BOTH = 4, 6
_COLUMNS = _RATES + 11
_COUNT, _DAYS, _ORDERS, _FIRST_DAYS, _FIRST_ORDERS, _INTERVAL, _QUANTITY, _SIZE = range(_RATES, _COLUMNS - 3)
_STRENGTH, _CATEGORY, _CATEGORY_DAYS = range(_COLUMNS - 3, _COLUMNS)


class Habits(NamedTuple):
    """By past and candidate; 0 for an item never bought. Days and orders are counted back from the newest order."""

    candidates: Array
    rates: Array
    """The share of orders that hold the item, with seven kinds of decay. The seven come first."""
    times_bought: Array
    days: Array
    orders: Array
    first_days: Array
    first_orders: Array
    last_interval: Array
    quantity: Array
    size: Array
    """Of the last order that held it."""
    strength: Array
    """How likely the item is to be bought again, by a fixed formula."""
    category: Array
    """The share of the user's purchases that are of its category."""
    category_days: Array
    users: Array
    """[5, pasts, 1]: the orders, the days that they span, the lines, the distinct items, and the latest gap in days."""


def habits_of(pasts: Pasts, categories: Array, others: Array, own: int, lines: int) -> Habits:
    """Reads each past's newest `lines`. Its candidates are its `own` likeliest items and its row of `others`."""
    candidates = np.zeros((len(others), own + others.shape[1]), np.int32)
    out, users = np.zeros((_COLUMNS, *candidates.shape), np.float32), np.zeros((5, len(others), 1), np.float32)
    slots = zeroed_slots(len(categories) + (1 << 16))
    _habits(pasts, categories, others, lines, slots, candidates, out, users)
    return Habits(candidates, out[:_RATES], *out[_RATES:], users)  # type: ignore[call-arg]


@kernel
def _habits(
    pasts: Pasts,
    categories: Array,
    others: Array,
    lines: int,
    slots: Array,
    candidates: Array,
    out: Array,
    users: Array,
) -> None:
    room = lines + MAX_BASKET + 1
    items, order, table = np.zeros(room, np.int32), np.zeros(room, np.int32), np.zeros((room, _COLUMNS), np.float32)
    kinds, kind_slots = np.zeros((room, 2), np.float32), slots[len(categories) :]
    for q in range(len(others)):
        used = _tabulate(pasts, q, lines, slots, items, table, users[:, q, 0])
        for slot in range(1, used):
            row = table[slot]
            row[_STRENGTH] = np.sqrt(0.1 * row[_BY_TIME] * row[_BY_BOTH] * row[_COUNT])
            category = categories[items[slot]]
            if category:
                if not kind_slots[category]:  # Slots are in order of recency.
                    kind_slots[category], kinds[slot, 0], kinds[slot, 1] = slot, 0, row[_DAYS] + 1
                kinds[kind_slots[category], 0] += row[_BY_BOTH]

        count = order_best(table[1:used, _STRENGTH].copy(), candidates.shape[1] - others.shape[1], order)
        candidates[q, :count] = items[order[:count] + 1]
        for item in others[q]:
            if item and not (candidates[q, :count] == item).any():
                candidates[q, count] = item
                count += 1
        for c in range(count):
            item = candidates[q, c]
            if slots[item]:
                out[:_CATEGORY, q, c] = table[slots[item], :_CATEGORY]
            out[_CATEGORY:, q, c] = kinds[kind_slots[categories[item]]]
        for item in items[1:used]:
            slots[item] = kind_slots[categories[item]] = 0


@kernel
def _tabulate(pasts: Pasts, q: int, lines: int, slots: Array, items: Array, table: Array, user: Array) -> int:
    """Gives each item of one past a slot and a row of `table`, newest first. Returns the slots used."""
    orders, used = pasts.orders, 1
    weights, totals = np.zeros(_RATES, np.float32), np.zeros(_RATES, np.float32)
    for ago in range(pasts.end[q] - pasts.first[q]):
        o = pasts.end[q] - 1 - ago
        size = orders.starts[o + 1] - orders.starts[o]
        if user[2] + size > (lines if ago else lines + MAX_BASKET):
            break
        days = (orders.times[pasts.end[q] - 1] - orders.times[o]) / DAY_MS
        user[0], user[1], user[2] = ago + 1, days, user[2] + size
        if ago == 1:
            user[4] = days
        for rate in range(_RATES):
            weight = np.exp2(max(-40, -ago / _HALF_ORDERS[rate] - days / _HALF_DAYS[rate]))
            totals[rate] += weight
            weights[rate] = weight / size if _SPLIT[rate] else weight
        for line in range(orders.starts[o], orders.starts[o + 1]):
            item = orders.items[line]
            if not item:
                continue
            slot = int(slots[item])
            if not slot:
                slot = slots[item] = used
                used += 1
                items[slot], table[slot] = item, 0
                table[slot, _DAYS], table[slot, _ORDERS] = days, ago
                table[slot, _QUANTITY], table[slot, _SIZE] = orders.quantities[line], size
            elif table[slot, _COUNT] == 1:
                table[slot, _INTERVAL] = days - table[slot, _DAYS]
            table[slot, _COUNT] += 1
            table[slot, _FIRST_DAYS], table[slot, _FIRST_ORDERS] = days, ago
            for rate in range(_RATES):
                table[slot, rate] += weights[rate]
    for slot in range(1, used):
        for rate in range(_RATES):
            table[slot, rate] /= totals[rate]
    user[3] = used - 1
    return used
