"""Dividing many parts among messages of a bounded size."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

MESSAGE_BYTES = 256 * 1024
"""A message is closed once it is this large."""


def in_messages(parts: Iterable[T], size: Callable[[T], int]) -> Iterator[list[T]]:
    message: list[T] = []
    total = 0
    for part in parts:
        message.append(part)
        total += size(part)
        if total >= MESSAGE_BYTES:
            yield message
            message, total = [], 0
    if message:
        yield message
