"""Running several things until one of them ends."""

import asyncio
from collections.abc import Awaitable
from typing import Any


async def until_first(*awaitables: Awaitable[Any]) -> None:
    """Cancels the others and waits for them, then raises whatever the first one raised."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
