"""Delimited text and worksheets: rows of cells, with a header somewhere near the top."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import fastexcel
import polars as pl

from connectors.files.chunk import CHUNK_ROWS, Chunk
from connectors.files.columns import Layout
from connectors.files.report import Report, Unreadable

_TOP_ROWS = 50

Row = tuple[int, list[str]]


def read_delimited(text: TextIO, separator: str | None, layout: Layout, report: Report) -> Iterator[Chunk]:
    top = list(islice(text, _TOP_ROWS))

    def fit(candidate: str) -> tuple[int, int]:
        return _fit([next(csv.reader([line[:20_000]], delimiter=candidate), []) for line in top], layout)

    separator = separator or max(",;\t|", key=fit)
    for chunk in _to_chunks(_split(chain(top, text), separator, report), layout, report):
        yield replace(chunk, typed=False, semicolons=separator == ";")


def read_workbook(path: Path, layout: Layout, report: Report) -> Iterator[Chunk]:
    book = fastexcel.read_excel(path)

    def cells(sheet: str, limit: int | None = None) -> Iterator[list[str]]:
        frame = book.load_sheet(sheet, header_row=None, skip_rows=0, n_rows=limit, dtypes="string").to_polars()
        return ([cell or "" for cell in row] for row in frame.iter_rows())

    if layout.sheet and layout.sheet not in book.sheet_names:
        raise Unreadable(f"files.sheet names {layout.sheet!r}, but the sheets are {', '.join(book.sheet_names)}")
    sheet = layout.sheet or max(book.sheet_names, key=lambda name: _fit(list(cells(name, _TOP_ROWS)), layout))
    if not layout.sheet and len(book.sheet_names) > 1:
        report.notes.append(f"only sheet {sheet!r} was read")
    return _to_chunks(enumerate(cells(sheet), 1), layout, report)


def _split(lines: Iterable[str], separator: str, report: Report) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True)
    line = 1
    while True:
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
            return
        except csv.Error as error:
            if reader.line_num > line:  # Going on would lose the rows that the quote swallowed.
                raise Unreadable(f"row {line} opens a quote that is not closed properly: {error}") from None
            report.read += 1
            report.reject("bad_row", line, str(error))
            line += 1


def _fit(top: list[list[str]], layout: Layout) -> tuple[int, int]:
    """How much a way of reading the top of the file looks like the table we want."""
    known = 0 if layout.header else max((len(layout.match(cells)) for cells in top), default=0)
    return known, sum(map(len, top))


def _find_header(top: list[Row], layout: Layout) -> int:
    """The first row that names most fields. A title or a note can name one too, but is narrower than the table."""
    widths = [sum(bool(cell.strip()) for cell in cells) for _, cells in top]
    return max(range(len(top)), key=lambda at: (len(layout.match(top[at][1])), widths[at] >= max(widths) - 1))


def _to_chunks(rows: Iterable[Row], layout: Layout, report: Report) -> Iterator[Chunk]:
    filled = (row for row in rows if "".join(row[1]).strip())
    top = list(islice(filled, _TOP_ROWS))
    if not top:
        return
    header = layout.header
    if header is None:
        at = _find_header(top, layout)
        header, top = top[at][1], top[at + 1 :]
    names = [name.strip() for name in header]
    body = _fit_to_header(chain(top, filled), header, layout, report)
    while batch := list(islice(body, CHUNK_ROWS)):
        chunk = Chunk({}, pl.Series([line for line, _ in batch]))
        for at, name in enumerate(names):
            if name and name not in chunk.columns:
                chunk.columns[name] = pl.Series([cells[at] for _, cells in batch], dtype=pl.String)
        yield chunk


def _fit_to_header(rows: Iterable[Row], header: list[str], layout: Layout, report: Report) -> Iterator[Row]:
    width = len(header)
    for line, cells in rows:
        if len(cells) < width:
            yield line, cells + [""] * (width - len(cells))
        elif len(cells) > width and "".join(cells[width:]).strip():
            source = f"files.{layout.prefix}header" if layout.header else "the header"
            report.read += 1
            report.reject("bad_row", line, f"it has {len(cells)} fields, and {source} has {width}")
        elif cells != header:  # Files joined end to end repeat it.
            yield line, cells
