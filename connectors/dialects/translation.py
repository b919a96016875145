"""Rewrites a record of the shop's format with the native field names."""

from collections.abc import Mapping
from typing import Any

from connectors.dialects.config import InputConfig
from connectors.dialects.presets import GA4, PRESETS, SEGMENT
from connectors.dialects.traits import impersonal
from connectors.dialects.values import Path, first_value, fold, has_path, parse_paths
from connectors.wire import NATIVE_MARK

Row = dict[str, Any]

_SHOPPER = frozenset({"user_id", "anonymous_id", "session_id", "order_id"})


class Dialect:
    """A preset, with the user's own paths and names laid over it."""

    def __init__(self, config: InputConfig, names: Mapping[str, str]) -> None:
        preset = PRESETS[config.format]
        self._fields = _parsed({**preset.fields, **{str(name): paths for name, paths in config.fields.items()}})
        self._lines = _parsed(
            {**preset.line_fields, **{str(name): paths for name, paths in config.line_fields.items()}}
        )
        self._type, self._traits = self._fields.pop("type"), self._fields.pop("traits", [])
        self._types = {**preset.types, **{fold(name): kind for name, kind in {**config.event_names, **names}.items()}}
        self._signs, self._segment, self._ga4 = preset.signs, preset is SEGMENT, preset is GA4

    @classmethod
    def of(cls, config: InputConfig, more_names: Mapping[str, str] | None = None) -> "Dialect | None":
        """None if events are native as they stand."""
        foreign = config.format != "native" or config.fields or config.line_fields or config.event_names
        return cls(config, more_names or {}) if foreign else None

    def batch(self, row: Any) -> list[Any] | None:
        """The calls inside one of Segment's envelopes."""
        calls = row.get("batch") if self._segment and isinstance(row, dict) else None
        return calls if isinstance(calls, list) else None

    def translate(self, row: Row) -> Row | str:
        """The native fields, unchecked, or the name of a kind of event that is no concern of ours."""
        if NATIVE_MARK in row or (self._signs and self._signs.isdisjoint(row)):
            return row
        name = first_value(row, self._type)
        if self._segment and (call := row.get("type")) and fold(str(call)) != "track":
            name = call  # A screen can be named like an event.
        kind = None if name is None else self._types.get(fold(str(name)), "skip")
        if kind == "skip":
            return str(name)

        event = _picked(row, self._fields)
        if self._ga4 and row.get("user_pseudo_id", "") is None and _SHOPPER.isdisjoint(event):
            return "without consent"  # GA4 exports a visitor who refused cookies with null for every id.
        event["type"] = kind
        if (items := event.get("items")) is not None:
            entries = items if isinstance(items, list) else [items]
            lines = (_picked(line, self._lines) if isinstance(line, dict) else {"item_id": line} for line in entries)
            event["items"] = [line for line in lines if line.get("item_id") is not None]
        if not isinstance(event.get("query"), str | None):  # Segment allows an object.
            query = event.pop("query")
            event["query"] = None if isinstance(query, dict | list) else str(query)
        if kind == "identify" and isinstance(traits := first_value(row, self._traits), dict):
            event["traits"] = impersonal(traits)
        return event


class Renaming:
    """For items and users, whose other fields stay as they are."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self._fields = _parsed(fields)

    def translate(self, row: Row) -> Row:
        if NATIVE_MARK in row:
            return row
        # A null clears its field, whereas a field that the update leaves out must stay out.
        cleared = {name: None for name, paths in self._fields.items() if any(has_path(row, path) for path in paths)}
        moved = {path[0] for paths in self._fields.values() for path in paths if len(path) == 1} | self._fields.keys()
        return {name: value for name, value in row.items() if name not in moved} | cleared | _picked(row, self._fields)


def _parsed(fields: Mapping[str, str]) -> dict[str, list[Path]]:
    return {name: parse_paths(paths) for name, paths in fields.items()}


def _picked(row: Row, fields: Mapping[str, list[Path]]) -> Row:
    return {name: value for name, paths in fields.items() if (value := first_value(row, paths)) is not None}
