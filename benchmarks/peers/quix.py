"""Quix Streams at its best: input already keyed by user, counts in memory, and at-least-once delivery."""

import sys
from collections import Counter, defaultdict
from typing import Any

from quixstreams import Application, State

_GAP_MS, _MAX_EVENTS, _PARTNERS, _ROW_LIMIT, _SIZE = 600_000, 50, 20, 256, 20

covisits: defaultdict[str, Counter[str]] = defaultdict(Counter)


def recommend(event: dict[str, Any], state: State) -> dict[str, Any]:
    item, (last, items) = event["item_id"], state.get("session", (0, []))
    if event["timestamp"] - last >= _GAP_MS or len(items) == _MAX_EVENTS:
        items = []
    if item not in items:
        for other in set(items[-_PARTNERS:]):
            count(item, other)
            count(other, item)
    state.set("session", (event["timestamp"], [*items, item]))
    row = covisits[item]
    best = sorted(row, key=row.__getitem__, reverse=True)[:_SIZE]  # Faster than a heap on rows this short.
    return {"user_id": event["user_id"], "event_id": event["event_id"], "items": best, "scores": [row[i] for i in best]}


def count(item: str, other: str) -> None:
    row = covisits[item]
    row[other] = row.get(other, 0) + 1
    if len(row) > _ROW_LIMIT:
        covisits[item] = Counter(dict(row.most_common(_ROW_LIMIT * 3 // 4)))


if __name__ == "__main__":
    broker, source, target, folder = sys.argv[1:]
    app = Application(broker, consumer_group=source, auto_offset_reset="earliest", state_dir=folder, loglevel="WARNING")
    app.dataframe(app.topic(source)).apply(recommend, stateful=True).to_topic(app.topic(target))
    app.run()
