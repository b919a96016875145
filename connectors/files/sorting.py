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
_MAX_RUNS = 16


class _Block(NamedTuple):
    time: int
    position: int
    offset: int
    size: int


class TimeSorter:
    """An external merge sort by `time`, then `position`.

    Rows are stored in sorted runs of blocks. Once the blocks are ordered by their first rows, everything before the
    first row of the next unread block is final, so a merge holds about one block of each run. Too many runs are first
    merged into fewer, which keeps memory the same for any size of file.
    """

    def __init__(self) -> None:
        self._store = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._store.close)
        self._runs: list[list[_Block]] = []
        self._last: tuple[int, int] | None = None

    def add(self, frame: pl.DataFrame) -> None:
        for block in frame.sort("time", "position").iter_slices(_BLOCK_ROWS):
            first = block["time"][0], block["position"][0]
            if self._last is None or first < self._last:  # So a file in time order is one run.
                self._runs.append([])
            self._last = block["time"][-1], block["position"][-1]
            packed = io.BytesIO()
            block.write_ipc(packed, compression="lz4")
            offset = self._store.seek(0, io.SEEK_END)
            self._runs[-1].append(_Block(*first, offset, packed.tell()))
            self._store.write(packed.getvalue())

    def sorted(self) -> Iterator[pl.DataFrame]:
        while len(self._runs) > _MAX_RUNS:
            oldest, self._runs = self._runs[:_MAX_RUNS], self._runs[_MAX_RUNS:]
            for frame in self._merge(oldest):
                self.add(frame)
        return self._merge(self._runs)

    def _merge(self, runs: list[list[_Block]]) -> Iterator[pl.DataFrame]:
        held: list[pl.DataFrame] = []
        fresh = carried = 0
        for block in sorted(block for run in runs for block in run):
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
