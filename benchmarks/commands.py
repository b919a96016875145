"""Wall-clock time of the commands, from the shell's side."""

import os
import subprocess
import tempfile
import time
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import polars as pl
import typer

from benchmarks.harness import deployment, report, timed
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


def write_log(path: Path, rows: int, users: int) -> pl.DataFrame:
    path.write_bytes(b"\n".join(value for _, value in islice(generated(users, users // 10).events, rows)))
    return pl.read_ndjson(path)


def time_files(folder: Path, rows: int, runs: int) -> None:
    table = write_log(lines := folder / "events.jsonl", rows, 500_000)
    table.write_csv(lines.with_suffix(".csv"))
    table.write_parquet(lines.with_suffix(".parquet"))
    for path in map(lines.with_suffix, (".csv", ".jsonl", ".parquet")):
        seconds = median(timed(partial(rows_read, path)) for _ in range(runs))
        report(file=path.suffix, rows_per_second=round(rows / seconds))
    with deployment() as (shop, _):
        send = partial(streamrec, "send", lines.with_suffix(".csv"), "--history", *shop.options())
        report(command="send --history", rows_per_second=round(rows / median(timed(send) for _ in range(runs))))


def time_evaluation(folder: Path, rows: int) -> None:
    """Scores the last fifth of the log."""
    since = write_log(log := folder / "scored.jsonl", rows, 50_000)["timestamp"][rows * 4 // 5]
    report(command="evaluate", rows=rows, seconds=timed(lambda: streamrec("evaluate", log, "--since", since)))


def main(rows: int = 300_000, evaluated: int = 50_000, runs: int = 3) -> None:
    report(help_seconds=median(timed(lambda: streamrec("--help")) for _ in range(runs)))
    with tempfile.TemporaryDirectory() as scratch:
        report(demo_seconds_with_no_kernels=first_list_seconds(NUMBA_CACHE_DIR=scratch))
        report(demo_seconds=median(first_list_seconds(NUMBA_CACHE_DIR=scratch) for _ in range(runs)))
        time_files(Path(scratch), rows, runs)
        for size in (evaluated // 25, evaluated):
            time_evaluation(Path(scratch), size)


if __name__ == "__main__":
    typer.run(main)
