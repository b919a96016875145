"""Reading published snapshots and versions back."""

import logging

from streams.config import EngineConfig
from streams.releases import Releases
from streams.replica import Replica
from streams.versions import VERSION_FORMAT, Version

log = logging.getLogger(__name__)


def load_replica(releases: Releases, config: EngineConfig, live: bool = True) -> Replica:
    replica = Replica(config, live)
    if blob := releases.newest_snapshot():
        replica.restore(blob)
    return replica


def load_version(releases: Releases, number: int) -> Version:
    """One that cannot be read comes back without models, so that lists go on from the counts."""
    if number and (blob := releases.weights(number)):
        return VERSION_FORMAT.decode(blob)
    if number:
        log.error("the weights of version %d cannot be read", number)
    return Version(number)
