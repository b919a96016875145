"""`worker` and `trainer`."""

import asyncio
import json
import logging
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING

import uvloop

from streamrec.listing import releases_of
from streamrec.settings import Settings
from streams.serving.supervision import TrainerChild

if TYPE_CHECKING:
    from streams.kafka.worker import KafkaWorker
    from streams.serving.embedded import EmbeddedWorker

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def build_worker(settings: Settings) -> "EmbeddedWorker | KafkaWorker":
    from connectors.decoding import Decoder
    from streams.kafka.worker import KafkaWorker
    from streams.serving.embedded import EmbeddedWorker

    log_level = logging.getLogger("streams").level
    # -P keeps the working directory off the path, where a models.py of the user's would hide our package.
    command = [sys.executable, "-P", "-m", "streamrec", "trainer", f"--child-log-level={log_level}"]
    trainer = TrainerChild(command, settings.for_child()) if settings.trainer.in_worker else None
    decoder = Decoder(settings.input)
    if settings.broker is None:
        return EmbeddedWorker(settings, settings.state, trainer, decoder)
    return KafkaWorker(settings, settings.state, trainer, decoder, settings.cluster, settings.start == "earliest")


def run_worker(settings: Settings) -> None:
    _exit_on_signal()  # Until the loop takes over, there is nothing to save.
    # Not `uvloop.run`, which would wait for threads that are stuck on an unreachable broker.
    uvloop.new_event_loop().run_until_complete(_work(settings))


async def _work(settings: Settings) -> None:
    from connectors.http.peers import reachable_at
    from connectors.http.server import serving
    from streams.kafka.worker import KafkaWorker

    worker, stop = build_worker(settings), stop_on_signal()
    async with serving(worker, settings.http, settings.plain_token) as url:
        if isinstance(worker, KafkaWorker):
            advertised = settings.advertise and f"http://{settings.advertise}"
            worker.directory.own = advertised or reachable_at(url, worker.cluster.broker)
        worker.on_ready = lambda: log.info(
            "ready at %s, %s", url, f"on {settings.broker}" if settings.broker else "embedded"
        )
        await worker.run(stop)


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop


def run_child_trainer(log_level: int) -> None:
    logging.getLogger("streams").setLevel(log_level)
    settings = Settings(**json.loads(sys.stdin.buffer.readline()))
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.nice(10)
    run_trainer(settings, embedded=settings.broker is None)


def run_trainer(settings: Settings, embedded: bool) -> None:
    _exit_on_signal()  # Whatever is published is whole, so any moment will do.
    from connectors.kafka.admin import ensure_topics
    from streams.training.service import FollowedLog, TopicLog, TrainingService

    if not embedded:
        ensure_topics(settings.cluster, settings.sessions.retention_ms)
    learning = FollowedLog(settings.state) if embedded else TopicLog(settings.cluster)
    TrainingService(settings, learning, releases_of(settings)).run()


def _exit_on_signal() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: os._exit(0))


def _exit_with_parent() -> None:
    sys.stdin.buffer.read()
    os._exit(0)
