"""Logs and progress, on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)

_PLAIN_PROGRESS_SECONDS = 20


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=logging.CRITICAL)
    # The Kafka libraries log every retry; what they raise is logged by our own code.
    for name in ("streamrec", "streams", "connectors"):
        logging.getLogger(name).setLevel(logging.INFO)
    logging.getLogger("connectors.kafka.batches").setLevel(logging.ERROR)  # Faust logs under its subclasses' module.


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal; elsewhere, a line now and then."""
    with Progress(console=errors, transient=True, disable=not errors.is_terminal, refresh_per_second=4) as bar:
        task, shown = bar.add_task(label, total=total), time.monotonic()

        def advance(count: int) -> None:
            nonlocal shown
            bar.advance(task, count)
            if not errors.is_terminal and time.monotonic() - shown > _PLAIN_PROGRESS_SECONDS:
                shown = time.monotonic()
                errors.print(f"{label}: {bar.tasks[0].percentage:.0f}%")

        yield advance
