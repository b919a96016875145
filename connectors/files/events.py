"""An event log, in event-time order."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from connectors.files.options import FileOptions
from connectors.files.report import Report
from connectors.records import Event, Kind
from connectors.wire import Invalid, WireEvent, to_event


class EventLog:
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame
        self.rows = frame.height
        self.report = Report(read=self.rows)

    def batches(self) -> Iterator[list[Event]]:
        events: list[Event | None] = []
        orders: dict[tuple[str, str | int], int] = {}
        for row in self._frame.iter_rows(named=True):
            try:
                event = to_event(WireEvent(**row), Kind.CLICK, 0, "")
            except Invalid as error:
                self.report.rejected[error.reason] += 1
                continue
            if not isinstance(event, Event):
                self.report.skipped[row["type"]] += 1
                continue
            self.report.used += 1
            if event.kind is Kind.PURCHASE:
                key = (event.user, event.order_id or event.time)
                if key in orders and (earlier := events[orders[key]]):
                    events[orders[key]] = None
                    event.items = earlier.items + event.items
                    both = earlier.prices and event.prices
                    event.prices = (earlier.prices or []) + (event.prices or []) if both else None
                    event.quantities = (earlier.quantities or []) + (event.quantities or []) if both else None
                orders[key] = len(events)
            events.append(event)
        for start in range(0, len(events), 4096):
            yield [event for event in events[start : start + 4096] if event]


def scan(path: Path) -> pl.DataFrame:
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    return pl.read_ndjson(path) if path.suffix == ".jsonl" else pl.read_csv(path, infer_schema=False)


def read_events(path: Path, options: FileOptions) -> EventLog:
    frame = scan(path)
    frame = frame.select(name for name in frame.columns if name in WireEvent.__struct_fields__)
    frame = frame.cast({n: pl.Float64 for n in ("price", "quantity", "rating", "dwell_ms") if n in frame.columns})
    if frame.schema["timestamp"].is_temporal():
        frame = frame.with_columns(pl.col("timestamp").dt.epoch("ms"))
    return EventLog(frame.sort("timestamp", maintain_order=True))
