"""A sparse table of decayed counts between items, bounded per item and in all."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from models.arrays import Array, ArrayState, Index, kernel, unsigned, zeroed_slots
from models.clock import Decay
from models.selection import Shortlist, empty_shortlist, order_best

ROW_LIMIT = 256
CELL_LIMIT = 8_000_000


class Rows(NamedTuple):
    """Row i is the `size[i]` cells from `start[i]`, with room for `room[i]`."""

    start: Array
    size: Array
    room: Array
    columns: Array
    counts: Array


class PairTable(ArrayState):
    """A full row drops its weakest quarter; a full table shortens every long row."""

    item_arrays = ("start", "size", "room")
    other_arrays = ("columns", "counts", "row_limit")
    parts = ("decay",)

    def __init__(self, half_lives: tuple[float, ...], row_limit: int = ROW_LIMIT, cell_limit: int = CELL_LIMIT) -> None:
        self.decay = Decay(half_lives)
        self.row_limit = np.array([row_limit])
        self.cell_limit = cell_limit
        self.start, self.size, self.room = (np.zeros(1, np.int32) for _ in range(3))
        self.columns = np.zeros(0, np.int32)
        self.counts = np.zeros((0, len(half_lives)), np.float32)
        self._used = 0

    def advance(self, now: float, *totals: Array) -> None:
        """`totals` are the caller's own counts with the same channels."""
        self.decay.advance(now, self.counts[: self._used], *totals)

    def add(self, rows: Array, columns: Array, amounts: Array) -> None:
        """`amounts` has one column per channel, already inflated by `decay`."""
        amounts, done = amounts.astype(np.float32), 0
        while True:
            limit = int(self.row_limit[0])
            count, self._used = _add(
                self._rows, rows[done:], columns[done:], amounts[done:], self.decay.scale, limit, self._used
            )
            done += count
            if done == len(rows):
                break
            self._repack(spare=limit + self._used // 2)
        while self._used > self.cell_limit and self.size.sum() > self.cell_limit and self.row_limit[0] > 4:
            self.row_limit[0] -= self.row_limit[0] // 4
            for row in np.flatnonzero(self.size > self.row_limit[0]).tolist():
                _shorten(self._rows, row, self.decay.scale, int(self.row_limit[0]))

    def row(self, item: int) -> tuple[Array, Array]:
        """An item's partners and their decayed counts."""
        cells = slice(self.start[item], self.start[item] + self.size[item])
        return self.columns[cells], self.counts[cells] * self.decay.scale

    def best(self, sources: Array, mix: Array, depth: int, norms: Array | None = None) -> Shortlist:
        """The best items by Σ mix[q, s, channel] × count(sources[q, s], item, channel) / √norms[item]."""
        shortlist = empty_shortlist(len(sources), depth)
        weights = (mix * self.decay.scale).astype(np.float32)
        _best(
            self._rows,
            sources,
            weights,
            np.zeros(0, np.float32) if norms is None else norms,
            zeroed_slots(len(self.start)),
            shortlist,
        )
        return shortlist

    def gather(self, sources: Array, mix: Array, channels: Array, candidates: Array, out: Array) -> None:
        """out[f, q, c] += Σ mix[q, s, f] × count(sources[q, s], candidates[q, c], channels[f])."""
        weights = np.ascontiguousarray(mix * self.decay.scale[channels], np.float32)
        _gather(self._rows, sources, weights, channels, candidates, zeroed_slots(len(self.start)), out)

    def keep(self, kept: Array, new_index: Array) -> None:
        super().keep(kept, new_index)
        self._repack(spare=0, new_index=new_index)

    def state(self, items: int) -> dict[str, Array]:
        self._repack(spare=0)
        return super().state(items)

    def load(self, state: Mapping[str, Array]) -> None:
        super().load(state)
        self._used = len(self.columns)

    @property
    def _rows(self) -> Rows:
        return Rows(self.start, self.size, self.room, self.columns, self.counts)

    def _repack(self, spare: int, new_index: Array | None = None) -> None:
        """Closes the holes that moved rows left."""
        self.room = np.minimum(self.room, self.row_limit[0]).astype(np.int32)
        self._used = int(self.room.sum())
        columns = np.zeros(self._used + spare, np.int32)
        counts = np.zeros((len(columns), self.counts.shape[1]), np.float32)
        start = (np.cumsum(self.room) - self.room).astype(np.int32)
        renumbered = np.arange(len(start), dtype=np.int32) if new_index is None else new_index
        _copy_rows(self._rows, Rows(start, self.size, self.room, columns, counts), renumbered)
        self.start, self.columns, self.counts = start, columns, counts


@kernel
def _copy_cell(source: Rows, cell: int, target: Rows, to: Index) -> None:
    target.columns[to] = source.columns[cell]
    for channel in range(source.counts.shape[1]):
        target.counts[to, channel] = source.counts[cell, channel]


@kernel
def _copy_rows(source: Rows, target: Rows, new_index: Array) -> None:
    for row in range(len(source.start)):
        to = np.int64(target.start[row])
        for cell in range(source.start[row], source.start[row] + source.size[row]):
            if new_index[source.columns[cell]]:
                _copy_cell(source, cell, target, to)
                target.columns[to] = new_index[source.columns[cell]]
                to += 1
        target.size[row] = to - target.start[row]


@kernel
def _shorten(table: Rows, row: Index, scale: Array, size: int) -> None:
    start, old_size = table.start[row], table.size[row]
    strength, order = np.zeros(old_size, np.float32), np.zeros(old_size, np.int32)
    for i in range(old_size):
        for channel in range(len(scale)):
            # Newest first, so that ties push out the oldest.
            strength[old_size - 1 - i] += table.counts[start + i, channel] * scale[channel]
    for i in range(order_best(strength, size, order)):
        strength[order[i]] = -1
    to = np.int64(start)
    for i in range(old_size):
        if strength[old_size - 1 - i] < 0:
            _copy_cell(table, start + i, table, to)
            to += 1
    table.size[row] = to - start


@kernel
def _add(
    table: Rows, rows: Array, columns: Array, amounts: Array, scale: Array, limit: int, used: int
) -> tuple[int, int]:
    """Stops early when the cells run out. Returns the pairs done and the cells used."""
    for pair in range(len(rows)):
        row, column = np.int64(rows[pair]), columns[pair]
        cell, end = np.int64(table.start[row]), table.start[row] + table.size[row]
        while cell < end and table.columns[unsigned(cell)] != column:
            cell += 1
        if cell == end:
            if table.size[row] >= limit:
                _shorten(table, row, scale, limit - limit // 4)
            elif table.size[row] == table.room[row]:
                room = min(max(4, 2 * table.room[row]), limit)
                if used + room > len(table.columns):
                    return pair, used
                for i in range(table.size[row]):
                    _copy_cell(table, table.start[row] + i, table, used + i)
                table.start[row], table.room[row] = used, room
                used += room
            cell = table.start[row] + table.size[row]
            table.size[row] += 1
            table.columns[cell] = column
            for channel in range(amounts.shape[1]):
                table.counts[cell, channel] = 0
        for channel in range(amounts.shape[1]):
            table.counts[cell, channel] += amounts[pair, channel]
    return len(rows), used


@kernel
def _best(table: Rows, sources: Array, mix: Array, norms: Array, slots: Array, shortlist: Shortlist) -> None:
    most = 2 + sources.shape[1] * ROW_LIMIT
    items, order, scores = np.zeros(most, np.int32), np.zeros(most, np.int32), np.zeros(most, np.float32)
    own, columns, counts = np.zeros(ROW_LIMIT, np.float32), table.columns, table.counts
    for query in range(len(sources)):
        count = 1
        for s in range(sources.shape[1]):
            start, size = unsigned(table.start[sources[query, s]]), unsigned(table.size[sources[query, s]])
            for channel in range(mix.shape[2]):
                weight = mix[query, s, channel]
                for i in range(size):
                    own[i] += weight * counts[start + i, channel]
            for i in range(size):
                # Written without a branch: whether an item is new cannot be predicted.
                item = unsigned(columns[start + i])
                new = slots[item] == 0
                slots[item] = slot = slots[item] + count * new
                items[unsigned(count)] = item
                count += new
                scores[unsigned(slot)] += own[i]
                own[i] = 0
        if len(norms):
            for slot in range(1, count):
                scores[slot] /= np.sqrt(norms[unsigned(items[slot])] + np.float32(1e-30))
        for rank in range(order_best(scores[:count], shortlist.items.shape[1], order)):
            if scores[order[rank]] > 0:
                shortlist.items[query, rank], shortlist.scores[query, rank] = items[order[rank]], scores[order[rank]]
        for slot in range(1, count):
            slots[unsigned(items[slot])], scores[slot] = 0, 0


@kernel
def _gather(
    table: Rows, sources: Array, mix: Array, channels: Array, candidates: Array, slots: Array, out: Array
) -> None:
    hits, places = np.zeros(ROW_LIMIT + 1, np.uint32), np.zeros(ROW_LIMIT + 1, np.uint32)
    for query in range(len(sources)):
        for c in range(candidates.shape[1]):
            slots[candidates[query, c]] = c + 1
        for s in range(sources.shape[1]):
            row, count = sources[query, s], 0
            for cell in range(unsigned(table.start[row]), unsigned(table.start[row] + table.size[row])):
                slot = slots[unsigned(table.columns[cell])]
                hits[unsigned(count)], places[unsigned(count)] = cell, slot - 1
                count += slot != 0
            for feature in range(len(channels)):
                weight, channel = mix[query, s, feature], channels[feature]
                if weight:
                    for hit in range(count):
                        out[feature, query, places[hit]] += weight * table.counts[hits[hit], channel]
        for c in range(candidates.shape[1]):
            slots[candidates[query, c]] = 0
