"""Faust and River used the stock way: an agent per event, a RocksDB table of sessions, and 100 candidates ranked."""

import sys
from collections import OrderedDict
from collections.abc import AsyncIterable
from typing import Any

import faust
from river import reco

_GAP_MS, _MAX_EVENTS, _CANDIDATES, _SIZE = 600_000, 50, 100, 20


def main(broker: str, source: str, target: str, folder: str) -> None:
    app = faust.App(
        source,
        broker=f"kafka://{broker}",
        store="rocksdb://",
        datadir=folder,
        topic_partitions=3,
        web_enabled=False,
        consumer_auto_offset_reset="earliest",
    )
    sessions, lists, model = app.Table("sessions"), app.topic(target), reco.BiasedMF(n_factors=15)
    latest: OrderedDict[str, None] = OrderedDict()

    @app.agent(app.topic(source, key_serializer="raw"))
    async def recommend(events: AsyncIterable[dict[str, Any]]) -> None:
        async for event in events:
            user, item = event["user_id"], event["item_id"]
            last, items = sessions.get(user, (0, []))
            if event["timestamp"] - last >= _GAP_MS or len(items) == _MAX_EVENTS:
                items = []
            sessions[user] = (event["timestamp"], [*items, item])
            best = model.rank(user, latest.keys() - {item})[:_SIZE]
            await lists.send(key=user, value={"user_id": user, "event_id": event["event_id"], "items": best})
            model.learn_one(user, item, 1)
            latest[item] = None
            if len(latest) > _CANDIDATES:
                latest.popitem(last=False)

    faust.Worker(app, loglevel="warning", quiet=True).execute_from_commandline()


if __name__ == "__main__":
    main(*sys.argv[1:])
