"""What became of a file's rows."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Report:
    """Every row read is exactly one of used, skipped and rejected."""

    read: int = 0
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)

    def __str__(self) -> str:
        return f"{self.read:,} rows read, {self.used:,} used"
