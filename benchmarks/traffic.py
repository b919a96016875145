"""Events to measure speed with: generated ones, or a log's."""

import random
from collections.abc import Iterator
from itertools import accumulate, count
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from connectors.files.events import read_events
from connectors.records import TRIGGERS, id_of
from streamrec.inputs import Inputs
from streamrec.settings import Settings

Message = tuple[bytes, bytes]
"""A key and a value."""

_AISLE = 100
_AT_ONCE = 5000
_START_MS, _STEP_MS = 1_750_000_000_000, 5


class Traffic(NamedTuple):
    catalogue: list[Message]
    visitors: Iterator[Message]
    """One click from each of the shop's users, before `events`."""
    events: Iterator[Message]


def generated(users: int, items: int, seed: int = 0) -> Traffic:
    shop = _Shop(users, items, seed)
    return Traffic([_message(shop.describe(item), "item_id") for item in range(items)], shop.visitors(), shop.events())


def from_log(events: Path, items: Path | None) -> Traffic:
    """The peers take one item for each event, so an order becomes its first line."""
    settings = Settings()
    updates = Inputs(events, items, None).updates(settings.files)
    batches = read_events(events, settings.files, settings.input).batches()
    log = (event for batch in batches for event in batch if event.items and event.kind in TRIGGERS)
    return Traffic(
        [_message({"item_id": update.item_id, **update.fields}, "item_id") for update in updates],
        iter(()),
        (
            _event(f"e{n}", id_of(event.user), event.items[0], event.kind.name.lower(), event.time)
            for n, event in enumerate(log)
        ),
    )


class _Shop:
    """Popularity falls as rank^-0.8. 5,000 sessions are open at once, of 5 events on average."""

    def __init__(self, users: int, items: int, seed: int) -> None:
        self._users, self._items, self._chance = users, items, random.Random(seed)
        self._popularity = list(accumulate(rank**-0.8 for rank in range(1, items + 1)))
        self._aisles = max(1, items // _AISLE)

    def describe(self, item: int) -> dict[str, Any]:
        aisle, chance = item % self._aisles, self._chance
        return {
            "item_id": f"sku-{item}",
            "title": f"kind{aisle} style{chance.randrange(40)} colour{chance.randrange(12)}",
            "category": f"floor{aisle % 20}/aisle{aisle}",
            "brand": f"brand{chance.randrange(300)}",
            "price": round(chance.lognormvariate(3, 0.8), 2),
        }

    def visitors(self) -> Iterator[Message]:
        for user in range(self._users):
            time = _START_MS - 3_600_000 - (self._users - user) * _STEP_MS
            yield _event(f"v{user}", f"user-{user}", f"sku-{self._any_item()}", "click", time)

    def events(self) -> Iterator[Message]:
        chance = self._chance
        sessions = [self._session() for _ in range(_AT_ONCE)]
        for number in count():
            turn = chance.randrange(_AT_ONCE)
            while not (step := next(sessions[turn], None)):
                sessions[turn] = self._session()
            yield _event(f"e{number}", *step, _START_MS + number * _STEP_MS)

    def _session(self) -> Iterator[tuple[str, str, str]]:
        """Mostly on to one of eight related items or along the aisle; sometimes back, or anywhere."""
        chance, aisles = self._chance, self._aisles
        user, seen = f"user-{int(self._users * chance.random() ** 1.5)}", [self._any_item()]
        while True:
            item, lot = seen[-1], chance.random()
            yield user, f"sku-{item}", "click" if lot > 0.05 else "cart" if lot > 0.015 else "purchase"
            if (lot := chance.random()) < 0.2:
                return
            if lot < 0.55:
                seen.append((item + aisles * (1 + chance.randrange(8)) ** 2) % self._items)
            elif lot < 0.8:
                seen.append((item % aisles + aisles * int(_AISLE * chance.random() ** 3)) % self._items)
            else:
                seen.append(chance.choice(seen) if lot < 0.88 else self._any_item())

    def _any_item(self) -> int:
        return self._chance.choices(range(self._items), cum_weights=self._popularity)[0]


def _event(event_id: str, user: str, item: str, kind: str, time: int) -> Message:
    return _message(
        {"event_id": event_id, "user_id": user, "item_id": item, "type": kind, "timestamp": time}, "user_id"
    )


def _message(fields: dict[str, Any], key: str) -> Message:
    return fields[key].encode(), msgspec.json.encode(fields)
