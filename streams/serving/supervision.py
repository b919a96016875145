"""The trainer as a child process."""

import asyncio
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

log = logging.getLogger(__name__)

_MAX_PAUSE_SECONDS = 60


class TrainerChild:
    """It gets its settings on standard input, which keeps secrets out of `ps`, and exits when that is closed."""

    def __init__(self, command: Sequence[str], settings: bytes) -> None:
        self._command, self._settings = command, settings
        self._task: asyncio.Task[None] | None = None

    def want(self, running: bool, on_restart: Callable[[], None] = lambda: None) -> None:
        if running and self._task is None:
            self._task = asyncio.create_task(self._keep_running(on_restart))
        elif not running and self._task:
            self._task.cancel()
            self._task = None

    async def _keep_running(self, on_restart: Callable[[], None]) -> None:
        pause, loop = 1, asyncio.get_running_loop()
        while True:
            started = loop.time()
            # A group of its own keeps Ctrl-C away. In a session of its own, Linux would disregard its niceness.
            process = await asyncio.create_subprocess_exec(
                *self._command, stdin=asyncio.subprocess.PIPE, preexec_fn=os.setpgrp
            )
            try:
                assert process.stdin is not None
                process.stdin.write(self._settings + b"\n")
                code = await process.wait()
            finally:
                with suppress(ProcessLookupError):
                    process.kill()
            pause = 1 if loop.time() - started > _MAX_PAUSE_SECONDS else min(2 * pause, _MAX_PAUSE_SECONDS)
            log.warning("the trainer exited with status %d, and starts again in %d s", code, pause)
            on_restart()
            await asyncio.sleep(pause)
