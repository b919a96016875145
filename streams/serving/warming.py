"""Compiling or loading the kernels before the first event needs them."""

from typing import cast

from connectors.records import Event, ItemUpdate, Kind, Record
from connectors.store import Store
from streams.config import EngineConfig
from streams.engine import Engine
from streams.messages import Source
from streams.replica import Replica
from streams.users.intake import Delivery
from streams.users.shard import Shard
from streams.versions import Served, Version


def warm_up(config: EngineConfig) -> None:
    """Takes a few made-up visits through a throwaway engine."""
    replica, source, items = Replica(config), Source("warm-up", 0, ""), ["a", "b", "c"]
    engine = Engine(config, replica, Served(Version(), config))
    shard = Shard(0, cast(Store, {}), config)  # It is never saved, so it only looks users up.
    records: list[Record] = [ItemUpdate(item, {"title": f"item {item}", "category": "any"}) for item in items]
    for visit in range(3):
        for kind, count in ((Kind.CLICK, 1), (Kind.CART, 1), (Kind.PURCHASE, 2)):
            records.append(Event("u:warm", f"{visit} {kind}", kind, visit, items[:count]))
        engine.process(Delivery(shard, record, source, 0) for record in records)
        for message in shard.take(0).learning:
            replica.fold(message)
        records = []
