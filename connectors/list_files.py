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


@contextmanager
def list_writer(path: Path) -> Iterator[Callable[[list[Recommendations]], object]]:
    """`path` is replaced only once every list is written."""
    if path.suffix not in (".jsonl", ".parquet"):
        raise StreamrecError(f"{path}: the output's name must end in .jsonl or .parquet")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".streamrec-") as folder:
        written = Path(folder, "lists.jsonl")
        with written.open("wb") as file:
            yield lambda lists: file.write(encode_lines(lists))
        if path.suffix == ".parquet":
            with written.open("rb") as file:  # A path would be read as a pattern.
                lists = pl.scan_ndjson(file, schema=_SCHEMA) if file.peek(1) else pl.LazyFrame(schema=_SCHEMA)
                lists.sink_parquet(written := written.with_suffix(".parquet"))
        written.replace(path)
