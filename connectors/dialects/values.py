"""Names and nested values, read alike in files and on topics."""

import unicodedata
from functools import lru_cache
from typing import Any

MISSING = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "null", "NULL", "None", r"\N", "(not set)"}
    | {"-", "undefined", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)

Path = tuple[str, ...]


def fold(name: str) -> str:
    """A name without its letter case and punctuation.

    >>> fold(" Customer ID"), fold("customer_id")
    ('customerid', 'customerid')
    """
    return _fold(name[:256])  # Senders choose the names, and must not choose the size of the cache.


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))


def parse_paths(text: str) -> list[Path]:
    """A dotted name may also be one key, as in flattened JSON.

    >>> parse_paths("a.b | c")
    [('a', 'b'), ('a.b',), ('c',)]
    """
    names = filter(None, map(str.strip, text.split("|")))
    return list(dict.fromkeys(path for name in names for path in (tuple(name.split(".")), (name,))))


def member(value: Any, key: str) -> Any:
    """One step along a path; None if it leads nowhere."""
    if isinstance(value, dict):
        return value.get(key)
    if isinstance(value, list):
        if key.isdecimal():
            return value[int(key)] if int(key) < len(value) else None
        # GA4 writes parameters as [{"key": ..., "value": {"string_value": ..., "int_value": ...}}].
        for entry in value:
            if isinstance(entry, dict) and entry.get("key") == key:
                slots = entry.get("value")
                return next((v for v in slots.values() if v is not None), None) if isinstance(slots, dict) else slots
    return None


def first_value(row: dict[str, Any], paths: list[Path]) -> Any:
    for path in paths:
        value: Any = row
        for key in path:
            value = value.get(key) if type(value) is dict else member(value, key)
            if value is None:
                break
        else:
            if not (isinstance(value, str) and value in MISSING):
                return value
    return None


def has_path(row: dict[str, Any], path: Path) -> bool:
    """Whether it is there at all, if only as null."""
    parent = first_value(row, [path[:-1]])
    return isinstance(parent, dict) and path[-1] in parent
