"""What became of a file's rows."""

from collections import Counter
from dataclasses import dataclass, field

_REASONS_SHOWN = 6


class Unreadable(Exception):
    """A fault of the whole file. `tables.reading` puts the file's name before it."""


@dataclass
class Report:
    """Every row read is exactly one of used, skipped and rejected. Blank rows, titles and headers are not rows."""

    read: int = 0
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """By event name."""
    rejected: Counter[str] = field(default_factory=Counter)
    """By reason."""
    examples: dict[str, str] = field(default_factory=dict)
    """One rejected row for each reason."""
    notes: list[str] = field(default_factory=list)

    def reject(self, reason: str, row: int, detail: str, count: int = 1) -> None:
        self.rejected[reason] += count
        self.examples.setdefault(reason, f"row {row}: {detail}")

    def require_used(self) -> None:
        if not self.used:
            hint = "; map event names with --set files.event_names.NAME=click" if self.skipped else ""
            raise Unreadable(f"no usable rows: {self}{hint}" if self.read else "the file has no rows")

    def __str__(self) -> str:
        line = f"{self.read:,} rows read, {self.used:,} used, {self.skipped.total():,} skipped"
        if self.skipped:
            names = [f"{name[:40]} {count:,}" for name, count in self.skipped.most_common(_REASONS_SHOWN)]
            line += f" ({', '.join(names)}{', ...' if len(self.skipped) > _REASONS_SHOWN else ''})"
        line += f", {self.rejected.total():,} rejected"
        if self.rejected:
            reasons = (f"{why} {count:,}, such as {self.examples[why]}" for why, count in self.rejected.most_common())
            line += f" ({'; '.join(reasons)})"
        return " ".join("; ".join([line, *self.notes]).split())
