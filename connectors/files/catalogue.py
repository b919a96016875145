"""Item catalogues and user profiles."""

from pathlib import Path
from typing import Any

from connectors.files.events import scan
from connectors.files.options import FileOptions
from connectors.files.report import Report
from connectors.records import USER, ItemUpdate, UserUpdate


def read_items(path: Path, options: FileOptions) -> tuple[list[ItemUpdate], Report]:
    items = [ItemUpdate(str(row.pop("item_id")), row) for row in _rows(path)]
    return items, Report(len(items), len(items))


def read_users(path: Path, options: FileOptions) -> tuple[list[UserUpdate], Report]:
    users = [UserUpdate(USER + str(row.pop("user_id")), row) for row in _rows(path)]
    return users, Report(len(users), len(users))


def _rows(path: Path) -> list[dict[str, Any]]:
    missing = (None, "", "NA", "(not set)")
    rows = scan(path).iter_rows(named=True)
    return [{k: float(v) if k == "price" else v for k, v in row.items() if v not in missing} for row in rows]
