"""The files that a command was given."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from connectors.errors import StreamrecError
from connectors.files.catalogue import read_items, read_users
from connectors.files.events import EventLog
from connectors.files.options import FileOptions
from connectors.records import Event, ItemUpdate, UserUpdate
from streamrec.console import errors


class Inputs(NamedTuple):
    events: Path
    items: Path | None
    users: Path | None

    def updates(self, options: FileOptions) -> list[ItemUpdate | UserUpdate]:
        updates: list[ItemUpdate | UserUpdate] = []
        for path, read in ((self.items, read_items), (self.users, read_users)):
            if path:
                found, report = read(path, options)
                updates += found
                errors.print(str(report))
        return updates


def refuse_overwriting(output: Path | None, *inputs: Path | None, option: str = "--output") -> None:
    if output and output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise StreamrecError(f"{output} is an input: pass another {option}")


def reported(log: EventLog) -> Iterator[list[Event]]:
    """The log's batches, then its report."""
    yield from log.batches()
    errors.print(str(log.report))


def rows_in(events: list[Event]) -> int:
    return sum(len(event.items) or 1 for event in events)
