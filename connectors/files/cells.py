"""Text, ids and numbers, as people and spreadsheets write them."""

from typing import Any

import msgspec
import polars as pl

from connectors.dialects.values import MISSING
from connectors.files.chunk import Chunk, Column, to_list
from connectors.files.report import Unreadable

_PADDING = " \t\r\n\0\u00a0\u3000\ufeff\u200b"
_ROUNDED_ID = r"^\d(?:[.,]\d+)?[eE]\+\d+$"
_CURRENCY = r"^[A-Z]{3}\s|\s[A-Z]{3}$|[A-Z]{0,2}\p{Sc}|[\s'’]"
_WITH_POINT = r"^[+-]?(?:[1-9]\d{0,2}(?:,\d{2,3})*,\d{3}|\d*)(?:\.\d*)?(?:[eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(?:[1-9]\d{0,2}(?:\.\d{3})+|\d*)(?:,\d*)?(?:[eE][+-]?\d+)?$"


def read_text(column: Column) -> pl.Series:
    """Trimmed, and null where the value is missing."""
    if not isinstance(column, pl.Series) or column.dtype.is_nested():
        column = pl.Series([_spell(value) for value in to_list(column)], dtype=pl.String)
    text = column.cast(pl.String).str.strip_chars(_PADDING)
    return text.set(text.is_in(list(MISSING)).fill_null(False), None)


def read_ids(column: Column) -> tuple[pl.Series, pl.Series]:
    """The ids, and which of them lost digits as a floating-point number and would pass for one another.

    >>> read_ids(["007", "17850.0", 7.0, "NA"])[0].to_list()
    ['007', '17850', '7', None]
    """
    ids = read_text(column)
    if not ids.str.contains_any([".0", ",0", "+"]).any():
        return ids, pl.repeat(False, len(ids), eager=True)
    return ids.str.replace(r"^(-?\d+)[.,]0+$", "${1}"), ids.str.contains(_ROUNDED_ID).fill_null(False)


class NumberReader:
    """Reads the numbers of one file, whose clear values (12,5) settle its ambiguous ones (1,234)."""

    def __init__(self, decimal: str | None) -> None:
        self._decimal = decimal

    def read(self, chunk: Chunk, name: str) -> tuple[pl.Series, pl.Series]:
        """The numbers, and which cells hold something else."""
        column = chunk.column(name)
        if isinstance(column, pl.Series) and column.dtype.is_numeric():
            return column.cast(pl.Float64).fill_nan(None), pl.repeat(False, len(column), eager=True)
        text = read_text(column)
        bare = text.str.normalize("NFKC").str.replace_all(_CURRENCY, "").str.replace("−", "-", literal=True)
        point = _parse(bare.str.replace_all(",", "", literal=True), bare.str.contains(_WITH_POINT))
        swapped = bare.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
        comma = _parse(swapped, bare.str.contains(_WITH_COMMA))
        if chunk.typed:
            comma = comma.set(text.cast(pl.Float64, strict=False).is_not_null(), None)

        if self._decimal is None:
            points, commas = _clear(point, comma), _clear(comma, point)
            if points != commas:
                self._decimal = "." if points else ","
        if self._decimal is None:
            doubtful = ((point != comma) & (text.str.contains(",") | chunk.semicolons)).arg_true()
            if len(doubtful):
                at = doubtful[0]
                raise Unreadable(
                    f"row {chunk.rows[at]}: {name} {text[at]!r} is {point[at]:g} or {comma[at]:g}: "
                    "name the decimal mark with --set files.decimal=. or --set files.decimal=,"
                )
        numbers = comma.fill_null(point) if self._decimal == "," else point.fill_null(comma)
        return numbers, numbers.is_null() & text.is_not_null()


def _parse(text: pl.Series, well_formed: pl.Series) -> pl.Series:
    return text.cast(pl.Float64, strict=False).set(~well_formed.fill_null(False), None)


def _clear(reading: pl.Series, other: pl.Series) -> bool:
    """Whether some cell can be read in the first way only."""
    return (reading.is_not_null() & other.is_null()).any()


def _spell(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else str(value)
