"""What has happened in a partition since its last checkpoint, and the learning messages that tell of it."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec
import numpy as np

from connectors.packing import in_messages
from connectors.records import Event, Forwarded, ItemUpdate, Rejected
from models.history import Moment, stack
from models.observations import observe
from models.slates import Amendment, Responses, Slates
from streams.baskets.notes import BasketNote
from streams.experiments import Step, sums_of
from streams.logbook.episodes import Episode
from streams.logbook.sampling import JudgedList, samples_of
from streams.logbook.slates import logged
from streams.messages import Learning, Source
from streams.users.sessions import User

_LIST_BYTES = 6000


@dataclass
class Pending:
    users: dict[str, User | None] = field(default_factory=dict)
    moments: list[tuple[Moment, Event]] = field(default_factory=list)
    searches: list[tuple[int, int, str]] = field(default_factory=list)
    forwarded: list[Forwarded] = field(default_factory=list)
    """For users of other partitions."""
    items: list[ItemUpdate] = field(default_factory=list)
    forgotten: list[int] = field(default_factory=list)
    served: list[JudgedList] = field(default_factory=list)
    slates: list[tuple[Slates, Responses]] = field(default_factory=list)
    feature_names: list[str] = field(default_factory=list)
    """Of `served` and `slates`."""
    amendments: list[Amendment] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)
    baskets: list[BasketNote] = field(default_factory=list)
    tallies: list[Step] = field(default_factory=list)
    dead_letters: list[tuple[Source, int, Rejected]] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)

    def learning(self, long_term_ms: int, now: int) -> list[Learning]:
        updates = in_messages(self.items, lambda update: len(msgspec.msgpack.encode(update)))
        messages = [Learning(now, items=some) for some in updates]
        events = in_messages(self.moments, lambda pair: 300 * len(pair[1].items))
        messages += [_of_events(some, long_term_ms, now) for some in events]
        messages += [Learning(now, baskets=some) for some in in_messages(self.baskets, lambda note: note.size)]
        messages += [Learning(now, episodes=some) for some in in_messages(self.episodes, lambda e: 20 + len(e[2]))]
        messages += [Learning(now, searches=some) for some in in_messages(self.searches, lambda _: 800)]
        for outcomes in in_messages(self.served, lambda _: _LIST_BYTES):
            messages.append(Learning(now, samples=samples_of(outcomes, self.feature_names)))
        for slates in in_messages(self.slates, lambda _: _LIST_BYTES):
            messages.append(Learning(now, slates=logged(slates, self.feature_names)))
        messages += [Learning(now, amendments=some) for some in in_messages(self.amendments, lambda _: 30)]
        if self.outcomes or self.forgotten:
            last = messages.pop() if messages else Learning(now)
            last.outcomes, last.forgotten, last.tallies = dict(self.outcomes), self.forgotten, sums_of(self.tallies)
            messages.append(last)
        return messages


def _of_events(pairs: list[tuple[Moment, Event]], long_term_ms: int, now: int) -> Learning:
    moments, events = zip(*pairs, strict=True)
    histories = stack(moments, long_term_ms)
    rows, partners = observe(histories)
    message = Learning(now, rows.tobytes(), partners.tobytes(), [*{name: 0 for e in events for name in e.items}])
    priced = (line for event in events if event.prices for line in zip(event.items, event.prices, strict=True))
    message.prices = {name: price for name, price in priced if price}
    if any(event.rating is not None for event in events):
        ratings = np.array([event.rating for event in events], np.float64).clip(-1e6, 1e6)
        message.ratings = ratings.astype("<f4").repeat(histories.end - histories.first).tobytes()
    return message
