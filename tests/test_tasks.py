import asyncio
from contextlib import suppress

import pytest

from connectors import tasks


def test_a_task_that_swallows_its_cancellation_is_stopped_all_the_same(monkeypatch):
    monkeypatch.setattr(tasks, "_CLEAN_UP_SECONDS", 0.01)

    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        await asyncio.Future()

    async def failing():
        raise KeyError

    with pytest.raises(KeyError):
        asyncio.run(tasks.until_first(stubborn(), failing()))
