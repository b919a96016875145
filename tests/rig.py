"""The engine in this process, fed by hand."""

from itertools import islice

from msgspec.structs import replace

from connectors.lists import ListRequest
from connectors.records import Kind
from connectors.wire import WireEvent, to_event
from streamrec.shop import Shop
from streams.config import EngineConfig
from streams.engine import Engine
from streams.local import LocalState
from streams.messages import Source
from streams.replica import Replica
from streams.serving.previews import Previews
from streams.users.intake import Delivery
from streams.versions import Served, Version

T0 = 1_750_000_000_000
NOW, HOUR = T0 + 10**6, 3_600_000


def event(user, item, time=T0, **fields):
    return to_event(WireEvent(user_id=user, item_id=item, timestamp=time, **fields), Kind.CLICK, 0, "")


def impression(made, number, items=None):
    return event(made.user_id, None, NOW + number, type="impression", items=items, recommendation_id=made.id)


def shop_events(count, seed=0):
    """A second apart."""
    crowd = islice(Shop(seed).crowd(20), count)
    return [to_event(WireEvent(**fields, timestamp=T0 + 1000 * i), Kind.CLICK, 0, "") for i, fields in enumerate(crowd)]


class Rig:
    def __init__(self, folder, **settings):
        self.config = EngineConfig(**settings)
        self.local, self.replica = LocalState(folder, self.config), Replica(self.config)
        self.engine = Engine(self.config, self.replica, Served(Version(), self.config))
        self.learning, self.dead_letters = [], []

    def feed(self, *records, now=T0 + 10**10, surface="next_item"):
        shard = self.local.shard
        lists = self.engine.process(Delivery(shard, record, Source("test", 0, ""), 0) for record in records)
        self.local.commit(checkpoint := shard.take(now), sync=False)
        for message in checkpoint.learning:
            self.replica.fold(message)
        self.learning += checkpoint.learning
        self.dead_letters += checkpoint.dead_letters
        return [made for made in lists if surface in (None, made.surface)]

    def with_history(self, count):
        self.feed_slowly([replace(old, silent=True) for old in shop_events(count)], 200)
        return self

    def pass_time(self, time):
        """The models' clock follows the latest users."""
        for _ in range(2):
            self.feed(*(event(f"passer{n}", "sku-1", time := time + 1) for n in range(9)))

    def preview(self, user, now=T0 + 10**7, **request):
        name = f"u:{user}"
        return Previews(self.engine).lists([(name, self.local.shard.user(name))], ListRequest(**request), now)[0]

    def feed_slowly(self, records, batch=50):
        return [made for at in range(0, len(records), batch) for made in self.feed(*records[at : at + batch])]
