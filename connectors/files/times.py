"""Times, as Unix milliseconds."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from connectors.files.cells import read_text
from connectors.files.chunk import Column
from connectors.files.options import FileOptions
from connectors.files.report import Unreadable
from connectors.wire import Invalid, parse_time

_DATES = [
    *(f"{a}{mark}{b}{mark}{year}" for mark in "/.-" for a, b in (("%m", "%d"), ("%d", "%m")) for year in ("%Y", "%y")),
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S%z", " %H:%M:%S %z"]
_BEFORE_CLOCK = r",?[ T]\d{1,2}:.*"
_NUMBER = re.compile(r"\d+(\.\d+)?")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_SERIAL_EPOCH = datetime(1899, 12, 30)
_SERIAL_DAYS = (30_000, 60_000)  # 1982 to 2064.


class TimeReader:
    """Reads the times of one file, in which one day after the 12th settles the order of day and month."""

    def __init__(self, options: FileOptions) -> None:
        self._format = options.time_format
        self._first = True
        self._zone = ZoneInfo(options.time_zone)
        self._patterns = [self._format] if self._format and "%" in self._format else []

    def read(self, column: Column, rows: pl.Series) -> pl.Series:
        """Null where the time is missing or unreadable."""
        if isinstance(column, pl.Series) and isinstance(column.dtype, pl.Datetime):
            zoned = column.dtype.time_zone is not None
            if zoned or self._zone.key == "UTC":
                return column.dt.epoch("ms")
        text = read_text(column)
        if self._format is None and self._first:
            _refuse_serials(text, rows)
        self._first = False
        times = {value: self._parse(value) for value in text.drop_nulls().unique(maintain_order=True).to_list()}
        unread = [value for value, time in times.items() if time is None]
        if unread and not self._patterns:
            self._patterns = _choose_patterns(unread, text, rows)
            times.update((value, self._parse(value)) for value in unread)
        return pl.Series([times.get(value) for value in text.to_list()], dtype=pl.Int64)

    def _parse(self, value: str) -> int | None:
        for at, pattern in enumerate(self._patterns):
            if time := _strptime(value, pattern):
                self._patterns.insert(0, self._patterns.pop(at))  # The next value most likely has the same form.
                return self._milliseconds(time)
        try:
            if not _NUMBER.fullmatch(value):
                if self._format == "excel" and _NUMBER.fullmatch(value.replace(",", ".")):
                    return self._parse(value.replace(",", "."))
                return self._milliseconds(datetime.fromisoformat(value.replace(" UTC", "Z")))
            if self._format == "excel":
                return self._milliseconds(_SERIAL_EPOCH + timedelta(seconds=round(float(value) * 86_400)))
            if self._format == "unix":
                return parse_time(int(value) if value.isdigit() else float(value))
            if len(value) == 8 and value.isdigit():
                return self._milliseconds(datetime.fromisoformat(value))
            if len(value) == 14 and value.isdigit():  # As Unix time it would be centuries away.
                return self._milliseconds(datetime.strptime(value, "%Y%m%d%H%M%S"))
            return parse_time(value)
        except (ValueError, OverflowError, Invalid):
            return None

    def _milliseconds(self, time: datetime) -> int:
        return ((time if time.tzinfo else time.replace(tzinfo=self._zone)) - _EPOCH) // _MILLISECOND


def _strptime(value: str, pattern: str) -> datetime | None:
    with suppress(ValueError, re.error):
        return datetime.strptime(value, pattern)
    return None


def _refuse_serials(text: pl.Series, rows: pl.Series) -> None:
    numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    if numbers.count() and numbers.drop_nulls().is_between(*_SERIAL_DAYS).all():
        at = numbers.is_not_null().arg_true()[0]
        raise Unreadable(
            f"row {rows[at]}: the time {text[at]!r} is a spreadsheet's day number or a second of 1 January 1970: "
            "choose with --set files.time_format=excel or --set files.time_format=unix"
        )


def _choose_patterns(unread: list[str], text: pl.Series, rows: pl.Series) -> list[str]:
    """Every clock after the date pattern that fits most dates; none if no pattern fits any."""
    dates = pl.Series(unread).str.replace(_BEFORE_CLOCK, "").unique(maintain_order=True).head(1000).to_list()
    fits = {pattern: [date for date in dates if _strptime(date, pattern)] for pattern in _DATES}
    best, rival = sorted(fits, key=lambda pattern: -len(fits[pattern]))[:2]
    if not fits[best]:
        return []
    # The rival is ruled out only if the best pattern reads all that it reads, and more.
    if fits[rival] and not set(fits[rival]) < set(fits[best]) and rival == _swap_day_and_month(best):
        value = next(value for value in unread if value.startswith(fits[best][0]))
        clock = next((clock for clock in _CLOCKS if _strptime(value, best + clock)), "")
        raise Unreadable(
            f"row {rows[(text == value).arg_true()[0]]}: the date {value!r} is ambiguous, as the file does not show "
            f"whether day or month comes first: choose with --set files.time_format='{best}{clock}' "
            f"or --set files.time_format='{rival}{clock}'"
        )
    return [best + clock for clock in _CLOCKS]


def _swap_day_and_month(pattern: str) -> str:
    return pattern.translate(str.maketrans("dm", "md"))
