"""An event log, in event-time order."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from itertools import repeat
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from connectors.dialects.config import InputConfig
from connectors.dialects.translation import Dialect
from connectors.files.columns import Layout
from connectors.files.objects import decode_json
from connectors.files.options import FileOptions
from connectors.files.orders import OpenOrders, order_key
from connectors.files.report import Report
from connectors.files.rows import RowReader
from connectors.files.sorting import TimeSorter
from connectors.files.tables import read_chunks, reading
from connectors.records import Event, Kind
from connectors.wire import Invalid, WireEvent, WireLine, to_event

BATCH_ROWS = 4096

# `parse_time` tells the unit of a number by its size, and takes milliseconds only in this range.
_PLAIN_TIMES = (10**11, 10**14 - 1)
_decode_items = msgspec.json.Decoder(list[WireLine]).decode


def read_events(path: Path, options: FileOptions, given: InputConfig | None = None) -> "EventLog":
    """Reads the whole file once, so that a fault in it stops the run before any event is used."""
    dialect = Dialect.of(given, options.event_names) if given else None
    layout, report, sorter = Layout.of_events(options, dialect), Report(), TimeSorter()
    reader = RowReader(options, layout, report)
    order_keys = [pl.Series(dtype=pl.UInt64)]
    with reading(path):
        for chunk in read_chunks(path, options, layout, report):
            frame = reader.read(chunk).with_columns(order=order_key())
            order_keys.append(frame["order"].drop_nulls())
            sorter.add(frame)
        if report.read == report.skipped.total() + report.rejected.total():
            report.require_used()
    if not reader.timed:
        report.notes.append("no time column, so rows keep their order (--set files.columns.timestamp=COLUMN names one)")
    return EventLog(path, sorter, pl.concat(order_keys).sort(), reader.timed, report)


class EventLog:
    def __init__(self, path: Path, sorter: TimeSorter, order_keys: pl.Series, timed: bool, report: Report) -> None:
        self._path = path
        self._sorter = sorter
        self._order_keys = order_keys
        self._timed = timed
        self._first_pass = report
        self.rows = report.read
        self.report = deepcopy(report)
        """Complete once `batches()` is exhausted."""

    def batches(self) -> Iterator[list[Event]]:
        """Events by time, then by their place in the file. Each call starts again, and so does the report."""
        vars(self.report).update(vars(deepcopy(self._first_pass)))
        orders = OpenOrders(self.report)
        for frame in self._sorter.sorted():
            for batch in frame.iter_slices(BATCH_ROWS):
                if events := self._to_events(batch, orders):
                    yield events
        with reading(self._path):
            self.report.require_used()

    def _to_events(self, frame: pl.DataFrame, orders: OpenOrders) -> list[Event]:
        wires = map(WireEvent, *(self._field(frame, name) for name in WireEvent.__struct_fields__))
        positions = repeat("") if self._timed else (f"row-{position}" for position in frame["position"])
        keys = frame["order"]
        rows = zip(wires, frame["time"].to_list(), positions, frame["row"].to_list(), _values(keys), self._sizes(keys))  # noqa: B905
        events, default, rejected = [], Kind.CLICK, 0
        for wire, time, position, row, key, size in rows:
            event: Event | None = None
            try:
                if isinstance(record := to_event(wire, default, time, position), Event):
                    event = record
            except Invalid as error:
                self.report.reject(error.reason, row, str(error))
                rejected += 1
            if size > 1:
                if event is not None and event.kind is not Kind.PURCHASE:
                    events.append(event)
                    event = None
                event = orders.add(key, size, row, time, event, whole=bool(wire.items))
            if event is not None:
                events.append(event)
        self.report.used += frame.height - rejected
        return events

    def _sizes(self, keys: pl.Series) -> Iterable[int]:
        """How many lines each row's order has."""
        if not keys.count():
            return repeat(0)
        ends, starts = (self._order_keys.search_sorted(keys.fill_null(0), side) for side in ("right", "left"))
        return (ends - starts).set(keys.is_null(), 0).to_list()

    def _field(self, frame: pl.DataFrame, name: str) -> Iterable[Any]:
        if name == "items" and frame["items"].count():
            return [items and _decode_items(items) for items in frame["items"].to_list()]
        if name == "traits" and frame["traits"].count():
            return [traits and decode_json(traits) for traits in frame["traits"].to_list()]
        if name != "timestamp":
            return _values(frame[name])
        if not self._timed:
            return repeat(None)
        if frame["time"].is_between(*_PLAIN_TIMES).all():
            return _values(frame["time"])
        return _values(frame["time"].cast(pl.Datetime("ms")).dt.to_string("%Y-%m-%dT%H:%M:%S%.3f"))


def _values(column: pl.Series) -> Iterable[Any]:
    return column.to_list() if column.count() else repeat(None, len(column))
