"""A run of rows, as every format hands them over."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from connectors.dialects.values import member

CHUNK_ROWS = 100_000

Column = pl.Series | list[Any]
"""JSON gives lists, because one of its columns can mix types."""


@dataclass
class Chunk:
    columns: dict[str, Column]
    rows: pl.Series
    """Each row's number in messages: its line, where the format has lines."""
    typed: bool = True
    """The format has numbers of its own, so 1.234 is what it seems."""
    semicolons: bool = False
    """A sign of a locale in which 1.234 may be over a thousand."""

    def column(self, path: str) -> Column:
        if path in self.columns:
            return self.columns[path]
        outer = max((name for name in self.columns if path.startswith(f"{name}.")), key=len)
        values = to_list(self.columns[outer])
        for key in path[len(outer) + 1 :].split("."):
            values = [member(value, key) for value in values]
        return values


def to_list(column: Column) -> list[Any]:
    return column.to_list() if isinstance(column, pl.Series) else column
