"""Opens a file of any supported format as chunks of named columns."""

import codecs
import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import fastexcel
import polars as pl

from connectors.errors import StreamrecError
from connectors.files.chunk import CHUNK_ROWS, Chunk
from connectors.files.columns import Layout
from connectors.files.grids import read_delimited, read_workbook
from connectors.files.objects import read_json
from connectors.files.options import FileOptions
from connectors.files.report import Report, Unreadable

_DAMAGED = (EOFError, zlib.error, fastexcel.FastExcelError, pl.exceptions.PolarsError)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever is wrong with the file into one line that names it."""
    try:
        yield
    except UnicodeError:
        fix = "name its encoding, as in --set files.encoding=cp1252 or --set files.encoding=utf-16"
        raise StreamrecError(f"{path}: the text is not in the expected encoding: {fix}") from None
    except Unreadable as error:
        raise StreamrecError(f"{path}: {' '.join(str(error).split())}") from None
    except OSError as error:
        raise StreamrecError(f"{path}: {error.strerror or error}") from None
    except _DAMAGED as error:
        cause = str(error).partition("\n")[0][:200]
        raise StreamrecError(f"{path}: not a readable {path.suffix} file: {cause}") from error


def read_chunks(path: Path, options: FileOptions, layout: Layout, report: Report) -> Iterator[Chunk]:
    """Counts the rows read in `report`, and rejects those that cannot be split into columns."""
    for index, chunk in enumerate(_read_format(path, options, layout, report)):
        if index == 0:
            layout.require(chunk.columns)
        report.read += len(chunk.rows)
        yield chunk


def _read_format(path: Path, options: FileOptions, layout: Layout, report: Report) -> Iterator[Chunk]:
    path.stat()  # One message for a missing file, whatever its format.
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".parquet", ".pq"):
        yield from _read_parquet(path)
    elif suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        yield from read_workbook(path, layout, report)
    elif suffix in (".json", ".jsonl", ".ndjson"):
        with _open_text(path, options.encoding) as text:
            yield from read_json(text, suffix != ".json", layout.dialect, report)
    elif suffix in (".csv", ".tsv", ".tab", ".txt", ".dat", ".data"):
        with _open_text(path, options.encoding) as text:
            yield from read_delimited(text, options.separator, layout, report)
    else:
        raise Unreadable("the name must end in .csv, .tsv, .json or .jsonl (each may add .gz), .parquet or .xlsx")


def _open_text(path: Path, encoding: str) -> TextIO:
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    if path.suffix.lower() == ".gz":
        return gzip.open(path, "rt", encoding=encoding, newline="")
    return path.open(encoding=encoding, newline="")


def _read_parquet(path: Path) -> Iterator[Chunk]:
    first = 1
    for frame in pl.scan_parquet(path, glob=False).collect_batches(chunk_size=CHUNK_ROWS):
        yield Chunk({column.name: column for column in frame}, pl.int_range(first, first + frame.height, eager=True))
        first += frame.height
