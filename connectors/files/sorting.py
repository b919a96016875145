"""Sorts more rows than fit in memory."""

import io
import weakref
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import polars as pl

_BLOCK_ROWS = 4096
_MERGE_ROWS = 65_536
_MEMORY_BYTES = 64 * 2**20


class _Block(NamedTuple):
    time: int
    position: int
    offset: int
    size: int


class TimeSorter:
    """An external merge sort by `time`, then `position`.

    Each frame is sorted and stored in blocks. Once the blocks are ordered by their first rows, everything before the
    first row of the next unread block is final, so the merge holds about one block of each frame.
    """

    def __init__(self) -> None:
        self._store = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._store.close)
        self._blocks: list[_Block] = []

    def add(self, frame: pl.DataFrame) -> None:
        for block in frame.sort("time", "position").iter_slices(_BLOCK_ROWS):
            packed = io.BytesIO()
            block.write_ipc(packed, compression="lz4")
            offset = self._store.seek(0, io.SEEK_END)
            self._blocks.append(_Block(block["time"][0], block["position"][0], offset, packed.tell()))
            self._store.write(packed.getvalue())

    def sorted(self) -> Iterator[pl.DataFrame]:
        held: list[pl.DataFrame] = []
        fresh = carried = 0
        for block in sorted(self._blocks):
            # Waiting for as many new rows as were carried over keeps the repeated sorting linear.
            if fresh >= max(_MERGE_ROWS, carried):
                rows = pl.concat(held).sort("time", "position")
                time, position = pl.col("time"), pl.col("position")
                final = (time < block.time) | ((time == block.time) & (position < block.position))
                yield rows.filter(final)
                held = [rows.filter(~final)]
                fresh, carried = 0, held[0].height
            self._store.seek(block.offset)
            held.append(pl.read_ipc(self._store.read(block.size)))
            fresh += held[-1].height
        if held:
            yield pl.concat(held).sort("time", "position")
