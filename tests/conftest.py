import logging
import os
import shutil
import uuid

import pytest
import torch
from hypothesis import settings

from tests.deployment import Broker, Deployment

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def missing(what):
    """Skips loudly; in CI, fails."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"NOT TESTED: {what}")


@pytest.fixture
def own_broker(tmp_path):
    """For tests that restart the broker or change its settings; they start it themselves."""
    if not (shutil.which("java") and shutil.which("mvn")):
        missing("install Java 17 and Maven to run Kafka")
    broker = Broker(tmp_path / "kafka")
    yield broker
    broker.stop()


@pytest.fixture(scope="session")
def broker_address(tmp_path_factory):
    if address := os.environ.get("TEST_KAFKA_BROKER"):
        yield address
        return
    if not (shutil.which("java") and shutil.which("mvn")):
        missing("install Java 17 and Maven to run Kafka, or set TEST_KAFKA_BROKER=HOST:PORT")
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    yield broker.start()
    broker.stop()


@pytest.fixture
def shop(broker_address, tmp_path):
    """A deployment with topics of its own on the shared broker."""
    with Deployment(tmp_path, broker_address, uuid.uuid4().hex[:8]) as deployment:
        yield deployment


@pytest.fixture
def embedded(tmp_path):
    with Deployment(tmp_path, None) as deployment:
        yield deployment


@pytest.fixture(autouse=True)
def no_swallowed_errors(request, caplog):
    """The engine logs some of its own faults and carries on, which must not let a test pass."""
    yield
    faults = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and r.name.startswith("streams")]
    assert bool(faults) == bool(request.node.get_closest_marker("logs_errors"))
