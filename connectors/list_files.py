"""Writing lists to a file."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from connectors.errors import StreamrecError
from connectors.lists import Recommendations, encode_lines

_TEXT, _NUMBER = pl.String(), pl.Int64()
_SCHEMA = pl.Schema(
    dict.fromkeys(("id", "surface", "user_id", "anonymous_id", "event_id"), _TEXT)
    | {"timestamp": _NUMBER, "session_id": _TEXT, "position": _NUMBER}
    | {"items": pl.List(_TEXT), "scores": pl.List(pl.Float64), "reasons": pl.List(_TEXT)}
    | {"model": _TEXT, "variant": _TEXT}
)
_ONE_OF = {"items": "item_id", "scores": "score", "reasons": "reason"}


@contextmanager
def list_writer(path: Path) -> Iterator[Callable[[list[Recommendations]], object]]:
    """`path` is replaced only once every list is written."""
    if path.suffix not in (".jsonl", ".parquet", ".csv"):
        raise StreamrecError(f"{path}: the output's name must end in .jsonl, .parquet or .csv")
    if path.is_dir():
        raise StreamrecError(f"{path} is a folder")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".streamrec-") as folder:
        written = Path(folder, "lists.jsonl")
        with written.open("wb") as file:
            yield lambda lists: file.write(encode_lines(lists))
        if path.suffix != ".jsonl":
            with written.open("rb") as file:  # A path would be read as a pattern.
                lists = pl.scan_ndjson(file, schema=_SCHEMA) if file.peek(1) else pl.LazyFrame(schema=_SCHEMA)
                written = written.with_suffix(path.suffix)
                if path.suffix == ".parquet":
                    lists.sink_parquet(written)
                else:
                    _for_spreadsheets(lists).sink_csv(written, include_bom=True)
        written.replace(path)


def _for_spreadsheets(lists: pl.LazyFrame) -> pl.LazyFrame:
    """A row for each item. An apostrophe goes before any text that a spreadsheet would run as a formula."""
    ranked = lists.filter(pl.col("items").list.len() > 0).with_columns(
        rank=pl.int_ranges(1, pl.col("items").list.len() + 1)
    )
    columns = list(_SCHEMA)
    columns.insert(columns.index("items"), "rank")
    return without_formulas(ranked.select(columns).explode("rank", *_ONE_OF).rename(_ONE_OF))


def without_formulas(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Puts an apostrophe before text that a spreadsheet would run."""
    return rows.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r\n])", "'${1}"))
