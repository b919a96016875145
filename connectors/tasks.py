"""Running several things until one of them ends, and stopping them for certain."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import Any

_CLEAN_UP_SECONDS = 2.5


async def until_first(*awaitables: Awaitable[Any]) -> None:
    """Stops the others, then raises whatever the first one raised."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop_tasks(tasks)
    for task in done:
        task.result()


async def stop_tasks(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels until they have ended: `wait_for`, which aiokafka uses throughout, can swallow a cancellation."""
    interruption = None
    while running := [task for task in tasks if task.cancel()]:
        try:
            await asyncio.wait(running, timeout=_CLEAN_UP_SECONDS)
        except asyncio.CancelledError as error:
            interruption = error
    if interruption:
        raise interruption


def root_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
