"""Item catalogues and user profiles."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from connectors.dialects.values import fold
from connectors.files.cells import NumberReader, read_ids, read_text
from connectors.files.chunk import Chunk, Column, to_list
from connectors.files.columns import Layout
from connectors.files.options import FileOptions
from connectors.files.report import Report
from connectors.files.tables import read_chunks, reading
from connectors.records import ItemUpdate, Record, Rejected, UserUpdate
from connectors.wire import decode_item, decode_user

_FOOTERS = ("total", "totals", "grandtotal", "")
_AVAILABILITY = {
    **dict.fromkeys(["true", "t", "yes", "y", "instock", "available", "active", "preorder", "backorder"], True),
    **dict.fromkeys(["false", "f", "no", "n", "outofstock", "unavailable", "inactive", "soldout"], False),
    "onbackorder": True,
    "discontinued": False,
}


def read_items(path: Path, options: FileOptions) -> tuple[list[ItemUpdate], Report]:
    records, report = _read(path, options, Layout.of_items(options), decode_item)
    return [record for record in records if isinstance(record, ItemUpdate)], report


def read_users(path: Path, options: FileOptions) -> tuple[list[UserUpdate], Report]:
    records, report = _read(path, options, Layout.of_users(options), decode_user)
    return [record for record in records if isinstance(record, UserUpdate)], report


def _read(
    path: Path, options: FileOptions, layout: Layout, decode: Callable[[None, bytes], Record]
) -> tuple[list[Record], Report]:
    records: list[Record] = []
    report, numbers = Report(), NumberReader(options.decimal)
    with reading(path):
        for chunk in read_chunks(path, options, layout, report):
            for row, fields in _rows(chunk, layout, numbers, report):
                # The topics' decoder, so that a file passes the same checks and gives the same plain values.
                record = decode(None, _encode(fields))
                if isinstance(record, Rejected):
                    report.reject(record.reason, row, record.detail)
                else:
                    records.append(record)
        report.used = len(records)
        report.require_used()
    return records, report


def _rows(chunk: Chunk, layout: Layout, numbers: NumberReader, report: Report) -> Iterator[tuple[int, dict[str, Any]]]:
    found = layout.match(chunk.columns)
    others = {name: name for name in chunk.columns if name not in found.values() and name not in layout.chosen}
    columns: dict[str, list[Any]] = {}
    faults: dict[int, tuple[str, str]] = {}
    for field, name in (found | {field: name for field, name in others.items() if field not in found}).items():
        column = chunk.column(name)
        if field not in layout.usual:
            if not chunk.typed and isinstance(column, pl.Series):  # One gap makes pandas write 31 as 31.0.
                column = column.str.replace(r"^(-?\d+)\.0$", "${1}")
            columns[field] = _plain(column)
            continue
        if field == "price":
            prices, bad = numbers.read(chunk, name)
            columns[field] = [price if price is None or math.isfinite(price) else None for price in prices]
            faults |= {at: ("bad_field", f"{name} {str(column[at])[:40]!r} is not a number") for at in bad.arg_true()}
        elif field in _PARSERS:
            columns[field] = []
            for at, value in enumerate(_plain(column)):
                try:
                    columns[field].append(None if value is None else _PARSERS[field](value))
                except (ValueError, TypeError):
                    columns[field].append(None)
                    faults[at] = ("bad_field", f"{name} {str(value)[:40]!r} cannot be read as {field}")
        elif field in ("title", "description"):
            columns[field] = read_text(column).to_list()
        else:
            ids, rounded = read_ids(column)
            columns[field] = ids.to_list()
            fault = "has lost digits: export the column as text"
            faults |= {at: ("rounded_id", f"{name} {ids[at]!r} {fault}") for at in rounded.arg_true()}
    last = columns.get(layout.required[0][0], [None])[-1]
    if last and fold(last) in _FOOTERS:
        faults[len(chunk.rows) - 1] = ("bad_row", f"{last!r} is a footer, not an id")
    for at, row in enumerate(chunk.rows):
        if at in faults:
            report.reject(faults[at][0], row, faults[at][1])
        else:
            yield row, {field: values[at] for field, values in columns.items() if values[at] is not None}


def _plain(column: Column) -> list[Any]:
    """The column's own values, with text trimmed and missing values as None."""
    if isinstance(column, pl.Series) and column.dtype == pl.String:
        return read_text(column).to_list()
    values = to_list(column)
    texts = read_text([value if isinstance(value, str | float) else "present" for value in values]).to_list()
    return [
        text if text is None or isinstance(value, str) else value for value, text in zip(values, texts, strict=True)
    ]


def _available(value: Any) -> bool:
    """A flag, a word, or a count of stock."""
    if isinstance(value, str) and fold(value) in _AVAILABILITY:
        return _AVAILABILITY[fold(value)]
    return float(value) > 0


def _category(value: Any) -> str | list[str] | None:
    if isinstance(value, str) and value.startswith('["'):
        value = msgspec.json.decode(value)
    elif isinstance(value, str) and "|" in value:
        value = value.split("|")
    if isinstance(value, list):
        return [str(name).strip() for name in value if name is not None and str(name).strip()] or None
    return re.sub(r"^(\d+)\.0$", r"\1", str(value))


def _vector(value: Any) -> list[float] | None:
    parts = re.findall(r"[^\s,;|\[\]()]+", value) if isinstance(value, str) else value
    vector = [float(part) for part in parts]
    if not all(map(math.isfinite, vector)):
        raise ValueError
    return vector or None


_PARSERS: dict[str, Callable[[Any], Any]] = {"available": _available, "category": _category, "vector": _vector}
_encode = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode
