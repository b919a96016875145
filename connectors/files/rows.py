"""Turns a file's own columns into the fields of an event, a chunk at a time."""

from typing import Any

import msgspec
import polars as pl

from connectors.dialects.presets import GA4, NATIVE
from connectors.dialects.values import MISSING, fold
from connectors.files.cells import NumberReader, read_ids, read_text
from connectors.files.chunk import Chunk, Column
from connectors.files.columns import Layout, match_line
from connectors.files.options import FileOptions
from connectors.files.report import Report
from connectors.files.times import TimeReader
from connectors.wire import WireLine

UNTIMED_START = 1_577_836_800_000  # 2020-01-01

_IDS = ("event_id", "user_id", "anonymous_id", "session_id", "item_id", "order_id", "recommendation_id")
_TEXTS = ("query", "traits")
_NUMBERS = ("price", "quantity", "rating", "dwell_ms")
_CANCELLED = ["canceled", "cancelled", "refunded", "returned", "void", "voided", "failed"]


class RowReader:
    """Gives frames with the fields of `WireEvent`, and with `row`, `position` and `time`.

    Rows that are skipped, or whose cells cannot be read, are counted in the report and left out.
    """

    def __init__(self, options: FileOptions, layout: Layout, report: Report) -> None:
        self._layout = layout
        self._report = report
        self._numbers = NumberReader(options.decimal)
        self._times = TimeReader(options)
        self._default_type = options.default_type
        self._own_types = {fold(name): kind for name, kind in options.event_names.items()}
        self._types = {**NATIVE.types, **self._own_types}
        self._position = 0
        self.timed = False
        """Whether the file has a time column."""

    def read(self, chunk: Chunk) -> pl.DataFrame:
        found = self._layout.match(chunk.columns)
        size = len(chunk.rows)
        if self._position == 0:
            self.timed = "timestamp" in found or "date" in found
            if {"event_name", "event_params", "user_pseudo_id"} <= chunk.columns.keys():
                self._types = {**GA4.types, **self._own_types}
        position = pl.int_range(self._position, self._position + size, eager=True)
        self._position += size

        def column(field: str) -> Column:
            return chunk.column(found[field]) if field in found else pl.repeat(None, size, dtype=pl.String, eager=True)

        fields = {"row": chunk.rows, "position": position} | {name: read_text(column(name)) for name in _TEXTS}
        dropped = pl.repeat(False, size, eager=True)

        def reject(bad: pl.Series, reason: str, name: str, cells: Column, fault: str) -> None:
            nonlocal dropped
            if len(places := (bad & ~dropped).arg_true()):
                cell = cells[places[0]]
                detail = f"{name} {'' if cell is None else str(cell)[:40]!r} {fault}"
                self._report.reject(reason, chunk.rows[places[0]], detail, len(places))
                dropped |= bad

        rounded = {}
        for field in _IDS:
            fields[field], rounded[field] = read_ids(column(field))
        fields["type"], skipped = self._read_types(column("type"), column("status"), fields["order_id"])
        self._report.skipped.update(skipped.drop_nulls().to_list())
        dropped = skipped.is_not_null()

        for field in _IDS:
            reject(rounded[field], "rounded_id", field, fields[field], "has lost digits: export the column as text")
        for field in _NUMBERS:
            fields[field] = pl.repeat(None, size, dtype=pl.Float64, eager=True)
            if field in found:
                fields[field], bad = self._numbers.read(chunk, found[field])
                reject(bad, "bad_field", found[field], column(field), "is not a number")
        fields["items"] = pl.repeat(None, size, dtype=pl.Binary, eager=True)
        if "items" in found:
            fields["items"], bad = _read_items(column("items"))
            reject(bad, "bad_field", found["items"], column("items"), "is not a list of items")

        fields["time"] = position + UNTIMED_START
        if self.timed:
            times = _join_date(column("date"), column("timestamp")) if "date" in found else column("timestamp")
            fields["time"] = self._times.read(times, chunk.rows)
            fault = "is missing or unreadable (--set files.time_format=PATTERN reads other forms)"
            reject(fields["time"].is_null(), "bad_timestamp", "the time", times, fault)
        return pl.DataFrame(fields).filter(~dropped)

    def _read_types(self, names: Column, statuses: Column, orders: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Each row's type, and why it is skipped, if it is."""
        text = read_text(names)
        types = {name: self._types.get(fold(name), "skip") for name in text.drop_nulls().unique()}
        name, status = pl.col("name"), pl.col("status").str.to_lowercase()
        implied = pl.when(pl.col("order").is_not_null()).then(pl.lit("purchase")).otherwise(pl.lit("click"))
        kind = pl.coalesce(name.replace(types), pl.lit(self._default_type, dtype=pl.String), implied)
        frame = pl.DataFrame({"name": text, "status": read_text(statuses), "order": orders}).select(
            type=kind,
            skipped=pl.when(kind == "skip").then(name).when(kind == "purchase", status.is_in(_CANCELLED)).then(status),
        )
        return frame["type"], frame["skipped"]


def _read_items(column: Column) -> tuple[pl.Series, pl.Series]:
    """Each row's items as the JSON of a list of `WireLine`, and which cells hold something else."""
    encoded: list[bytes | None] = []
    bad = []
    for at, cell in enumerate(read_text(column).to_list()):
        try:
            lines = [_line(entry) for entry in msgspec.json.decode(cell, type=list[Any])] if cell else []
            named = [line for line in lines if line.item_id is not None]
            encoded.append(msgspec.json.encode(named) if named else None)
        except (msgspec.DecodeError, RecursionError):
            encoded.append(None)
            bad.append(at)
    return pl.Series(encoded, dtype=pl.Binary), pl.int_range(len(encoded), eager=True).is_in(bad)


def _line(entry: Any) -> WireLine:
    if not isinstance(entry, dict):
        entry = {"item_id": entry}
    line = {field: entry[name] for field, name in match_line(tuple(entry)).items()}
    given = {field: value for field, value in line.items() if not (isinstance(value, str) and value in MISSING)}
    return msgspec.convert(given, WireLine, strict=False)


def _join_date(dates: Column, times: Column) -> Column:
    """The time column, joined to the date column where it gives only the time of day."""
    text = read_text(times)
    if not text.count():
        return dates
    clock_only = text.str.contains(r"^\d{1,2}:\d\d").fill_null(False)
    if not clock_only.any():
        return times
    day = read_text(dates).str.replace(r"[ T]00:00:00.*", "")
    return (day + " " + text).zip_with(clock_only, text)
