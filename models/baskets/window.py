"""The shop's latest orders, indexed by item and by order."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from models.arrays import Array, ArrayState, grown, kernel
from models.baskets.orders import Orders, orders_in
from models.vocabulary import Vocabulary

MAX_BASKET = 2000
"""Further items of an order are ignored."""

LINE = np.dtype(
    [
        ("item", "<i4"),  # 0 once it is refunded.
        ("basket", "<i4"),
        ("before_in_basket", "<i4"),
        ("before_of_item", "<i4"),
        ("quantity", "<f4"),
        ("repeat", "<i4"),  # Whether the user had bought the item before.
    ]
)
BASKET = np.dtype(
    [
        ("user", "<u8"),
        ("time", "<i8"),
        ("at", "<f8"),  # Its time on the shared clock.
        ("serial", "<i8"),  # How many baskets came before it.
        ("last_line", "<i4"),
        ("size", "<i4"),
    ]
)


class Chains(NamedTuple):
    """Each line names the one before it in its basket, and the one before it of its item. Line 0 ends a chain."""

    lines: Array
    baskets: Array
    last_of_item: Array
    counts: Array
    """The baskets that hold each item."""


class Window(ArrayState):
    """Every itemset's count can be read from it exactly, and a line costs the same however large its basket.

    A table of counts would need n³ / 6 cells for a basket of n items, or else forget the itemsets that are still rare.
    Baskets and lines are numbered from 1, in order of arrival.
    """

    item_arrays = ("last_of_item", "counts")

    def __init__(self) -> None:
        self.last_of_item, self.counts = np.zeros(1, np.int32), np.zeros(1, np.int32)
        self.added = 0
        """Baskets ever added."""
        self._ids, self._baskets = Vocabulary(), np.zeros(1, BASKET)
        self._lines, self._used = np.zeros(1, LINE), 1

    @property
    def lines(self) -> Array:
        return self._lines[: self._used]

    @property
    def baskets(self) -> Array:
        return self._baskets[: len(self._ids)]

    @property
    def chains(self) -> Chains:
        return Chains(self._lines, self._baskets, self.last_of_item, self.counts)

    def find(self, ids: Array) -> Array:
        return self._ids.find(ids)

    def open(self, ids: Array, users: Array, times: Array, at: Array) -> None:
        """Adds the baskets that are new. An id may repeat, and then its first entry counts."""
        known = len(self._ids)
        baskets, first = np.unique(self._ids.add(ids), return_index=True)
        self._baskets, first = grown(self._baskets, len(self._ids)), first[baskets >= known]
        new = self.baskets[known:]
        new["user"], new["time"], new["at"] = users[first], times[first], at[first]
        new["serial"] = self.added + np.arange(len(new))
        self.added += len(new)

    def set(self, baskets: Array, items: Array, quantities: Array, repeats: Array) -> None:
        """Adds or changes lines, in order. A quantity of 0 takes the item out of its basket."""
        self._lines = grown(self._lines, self._used + len(items))
        self._used = _set(self.chains, self._used, baskets, items, quantities, repeats)

    def retain(self, wanted: Array) -> None:
        """Keeps the baskets that are marked and not empty."""
        wanted = wanted & (self.baskets["size"] > 0)
        wanted[0] = True
        held = wanted[self.lines["basket"]] & (self.lines["item"] > 0)
        held[0] = True
        lines = self.lines[held]
        lines["basket"] = (np.cumsum(wanted) - 1)[lines["basket"]]
        self._restore(self._ids.keys[wanted], self.baskets[wanted], lines)

    def orders(self, baskets: Array) -> Orders:
        """These baskets, which must not be empty."""
        sizes = self.baskets["size"][baskets]
        lines = self.lines[_lines_of(self.chains, baskets, int(sizes.sum()))]
        opens = np.diff(lines["basket"], prepend=0) != 0
        return orders_in(lines["item"].copy(), lines["quantity"], opens, self.baskets["time"][lines["basket"]])

    def keep(self, kept: Array, new_index: Array) -> None:
        super().keep(kept, new_index)
        self.lines["item"] = new_index[self.lines["item"]]
        _link(self.chains, self._used)

    def state(self, items: int) -> dict[str, Array]:
        """The links are left out: they do not compress."""
        state = {f"lines.{field}": self.lines[field] for field in ("item", "basket", "quantity", "repeat")}
        state |= {f"baskets.{field}": self.baskets[field] for field in ("user", "time", "at", "serial")}
        return state | {"ids": self._ids.keys, "sizes": np.array([items, self.added])}

    def load(self, state: Mapping[str, Array]) -> None:
        items, self.added = state["sizes"].tolist()
        self.reserve(items)
        tables = {"lines": np.zeros(len(state["lines.item"]), LINE), "baskets": np.zeros(len(state["ids"]), BASKET)}
        for name, column in state.items():
            table, _, field = name.partition(".")
            if field:
                tables[table][field] = column
        self._restore(state["ids"], tables["baskets"], tables["lines"])

    def _restore(self, ids: Array, baskets: Array, lines: Array) -> None:
        self._ids, self._baskets, self._lines, self._used = Vocabulary(ids), baskets, lines, len(lines)
        _link(self.chains, self._used)


@kernel
def _attach(chains: Chains, at: int) -> None:
    line = chains.lines[at]
    basket = chains.baskets[line["basket"]]
    line["before_in_basket"], line["before_of_item"] = basket["last_line"], chains.last_of_item[line["item"]]
    basket["last_line"] = chains.last_of_item[line["item"]] = at
    basket["size"] += 1
    chains.counts[line["item"]] += 1


@kernel
def _link(chains: Chains, used: int) -> None:
    chains.last_of_item[:] = chains.counts[:] = 0
    for basket in chains.baskets:
        basket["last_line"] = basket["size"] = 0
    for at in range(1, used):
        if chains.lines[at]["item"]:
            _attach(chains, at)


@kernel
def _set(chains: Chains, used: int, baskets: Array, items: Array, quantities: Array, repeats: Array) -> int:
    for i in range(len(items)):
        if not (items[i] and baskets[i]):
            continue
        at = chains.baskets[baskets[i]]["last_line"]
        while at and chains.lines[at]["item"] != items[i]:
            at = chains.lines[at]["before_in_basket"]
        if at:
            chains.lines[at]["quantity"] = quantities[i]
            if not quantities[i]:
                chains.lines[at]["item"] = 0
                chains.baskets[baskets[i]]["size"] -= 1
                chains.counts[items[i]] -= 1
        elif quantities[i] and chains.baskets[baskets[i]]["size"] < MAX_BASKET:
            line = chains.lines[used]
            line["item"], line["basket"] = items[i], baskets[i]
            line["quantity"], line["repeat"] = quantities[i], repeats[i]
            _attach(chains, used)
            used += 1
    return used


@kernel
def _lines_of(chains: Chains, baskets: Array, count: int) -> Array:
    found = np.zeros(count, np.int64)
    for basket in baskets[::-1]:
        at = chains.baskets[basket]["last_line"]
        while at:
            if chains.lines[at]["item"]:
                count -= 1
                found[count] = at
            at = chains.lines[at]["before_in_basket"]
    return found
