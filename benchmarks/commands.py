"""Wall-clock time of the commands, from the shell's side."""

import os
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import polars as pl
import typer

from benchmarks.harness import report, timed
from benchmarks.traffic import generated
from connectors.files.events import read_events
from streamrec.settings import Settings
from tests.deployment import STREAMREC, streamrec


def first_list_seconds(**environment: str) -> float:
    started, options = time.monotonic(), {"env": os.environ | {"PYTHONUNBUFFERED": "1", **environment}, "text": True}
    with subprocess.Popen([*STREAMREC, "demo"], stdout=subprocess.PIPE, **options) as demo:
        assert any(" views " in line for line in demo.stdout)
        seconds = time.monotonic() - started
        demo.terminate()
        demo.communicate()
    return seconds


def rows_read(path: Path) -> int:
    settings = Settings()
    return sum(map(len, read_events(path, settings.files, settings.input).batches()))


def main(rows: int = 300_000, runs: int = 3) -> None:
    report(help_seconds=median(timed(lambda: streamrec("--help")) for _ in range(runs)))
    with tempfile.TemporaryDirectory() as scratch:
        report(demo_seconds_with_no_kernels=first_list_seconds(NUMBA_CACHE_DIR=scratch))
        report(demo_seconds=median(first_list_seconds(NUMBA_CACHE_DIR=scratch) for _ in range(runs)))
        lines = Path(scratch, "events.jsonl")
        lines.write_bytes(b"\n".join(value for _, value in islice(generated(500_000, 50_000).events, rows)))
        table = pl.read_ndjson(lines)
        table.write_csv(lines.with_suffix(".csv"))
        table.write_parquet(lines.with_suffix(".parquet"))
        for path in map(lines.with_suffix, (".csv", ".jsonl", ".parquet")):
            seconds = median(timed(lambda path=path: rows_read(path)) for _ in range(runs))
            report(file=path.suffix, rows_per_second=round(rows / seconds))


if __name__ == "__main__":
    typer.run(main)
