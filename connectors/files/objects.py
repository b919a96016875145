"""JSON and JSON Lines: one object a row."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, TextIO

import msgspec
import polars as pl

from connectors.dialects.translation import Dialect
from connectors.files.chunk import Chunk
from connectors.files.report import Report, Unreadable

# Fewer than in a table: decoded, one row of an analytics export takes tens of kilobytes.
_CHUNK_ROWS = 10_000
_BAD_JSON = (msgspec.DecodeError, ValueError, RecursionError)


def read_json(text: TextIO, by_line: bool, dialect: Dialect | None, report: Report) -> Iterator[Chunk]:
    lines = ((number, line) for number, line in enumerate(text, 1) if line.strip())
    top = list(islice(lines, 2))
    if not top:
        return
    # The name is only a hint: many exports write JSON Lines to a .json file, and some do the reverse.
    first = top[0][1].lstrip()
    if not first.startswith("[") and (by_line or (len(top) == 2 and isinstance(decode_json(first), dict))):
        values: Iterable[tuple[int, Any]] = ((number, decode_json(line)) for number, line in chain(top, lines))
    else:
        text.seek(0)
        values = enumerate(_document_rows(text.read()), 1)
    objects = _translated(values, dialect, report) if dialect else _only_objects(values, report)
    while batch := list(islice(objects, _CHUNK_ROWS)):
        names = dict.fromkeys(chain.from_iterable(row for _, row in batch))
        yield Chunk({name: [row.get(name) for _, row in batch] for name in names}, pl.Series([n for n, _ in batch]))


def decode_json(text: str) -> Any:
    """The value, or the error."""
    try:
        if "NaN" in text:  # Python writes it for a missing value, though it is not JSON.
            text = json.dumps(json.loads(text, parse_constant=lambda _: None))
        return msgspec.json.decode(text)
    except _BAD_JSON as error:
        return error


def _document_rows(text: str) -> list[Any]:
    document = decode_json(text)
    if isinstance(document, Exception):
        raise Unreadable(str(document))
    if isinstance(document, dict):
        # An API's answer wraps its rows, as in {"data": [...], "count": 2}. A lone row has an id of its own.
        tables = [rows for rows in document.values() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
        lone = any(
            name.lower().replace("_", "") in ("userid", "itemid", "anonymousid", "userpseudoid") for name in document
        )
        return tables[0] if len(tables) == 1 and not lone else [document]
    return document if isinstance(document, list) else [document]


def _translated(
    values: Iterable[tuple[int, Any]], dialect: Dialect, report: Report
) -> Iterator[tuple[int, dict[str, Any]]]:
    calls = ((number, call) for number, value in values for call in dialect.batch(value) or [value])
    for number, row in _only_objects(calls, report):
        if isinstance(fields := dialect.translate(row), str):
            report.read += 1
            report.skipped[fields] += 1
        else:  # A file may begin with logins alone, and still has these columns.
            yield number, fields if fields is row else {"user_id": None, "item_id": None} | fields


def _only_objects(values: Iterable[tuple[int, Any]], report: Report) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, value in values:
        if isinstance(value, dict):
            yield number, value
        else:
            report.read += 1
            report.reject("bad_json", number, str(value) if isinstance(value, Exception) else "it is not an object")
