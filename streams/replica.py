"""The shared state: the catalogue and the online models. Every replica folds the same log, so all agree."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from connectors.formats import Format, StoredArray, read_arrays, store_arrays
from connectors.records import ItemUpdate, merged
from models.arrays import Array, ArrayState, grown, prefixed, under
from models.catalogue import Catalogue
from models.clock import Clock
from models.history import DAY_MS
from models.online import OnlineModel, lessons_from
from models.online_mf import OnlineMF
from models.popular import Popular
from models.registry import MODELS, names_of
from models.vocabulary import Vocabulary, key_of
from streams.baskets.state import Baskets
from streams.config import EngineConfig
from streams.experiments import Tally, experiment_of
from streams.messages import Learning
from streams.ranking.rules import ShopRules

log = logging.getLogger(__name__)


class Snapshot(Struct):
    offset: int
    names: list[str]
    items: dict[str, dict[str, Any] | None]
    outcomes: dict[str, int]
    swept: float
    arrays: dict[str, StoredArray]
    tally: Tally | None = None


SNAPSHOT_FORMAT = Format("snapshot", 2, Snapshot, compressed=True)


class Replica:
    def __init__(self, config: EngineConfig, live: bool = True) -> None:
        """`live` means that events arrive as they happen, so that one dated after its arrival is not believed."""
        self.config, self.live = config, live
        self.offset = 0
        """The next offset of the learning log."""
        self.vocabulary, self.clock, self.catalogue = Vocabulary(), Clock(), Catalogue()
        self.names = np.array([""], object)
        self.items: dict[str, dict[str, Any] | None] = {}
        """The catalogue's fields; None for a deleted item."""
        self.outcomes: Counter[str] = Counter()
        self.models: dict[str, OnlineModel] = {name: _build(name, config) for name in names_of("online")}
        self.baskets = Baskets(config.baskets)
        self.rules, self.tally = ShopRules(config.rules), Tally(experiment_of(config))
        self._swept = 0.0
        self._by_popularity: Array | None = None
        self._staleness = 0.0

    @property
    def popular(self) -> Popular:
        model = self.models["popular"]
        assert isinstance(model, Popular)
        return model

    @property
    def by_popularity(self) -> Array:
        """Every item, as they stood a little while ago; a new array each time that it is brought up to date."""
        if self._by_popularity is None or self._staleness >= 1:
            self._by_popularity, self._staleness = self.popular.order(len(self.vocabulary)), 0
        return self._by_popularity

    def fold(self, message: Learning) -> None:
        self.outcomes.update(message.outcomes)
        self.tally.add(message)
        size = len(self.vocabulary)
        self._staleness += len(message.names) / (1 + size / 4) + len(message.items) / (1 + size / 500)
        self._register([update.item_id for update in message.items] + message.names)
        for update in message.items:
            with _survived(f"could not update the item {update.item_id!r}"):
                self._update_item(update)
        for item, price in zip(self.index_of([*message.prices]), message.prices.values(), strict=True):
            self.catalogue.note_price(item, price)
        if message.rows:
            latest = message.written + DAY_MS if self.live else np.inf
            lessons = lessons_from(message.observations, self.vocabulary, self.clock, latest)
            for name, model in self.models.items():
                with _survived(f"{name} could not learn from a message"):
                    model.learn_many(lessons)
        if message.baskets:
            with _survived("could not learn from some baskets"):
                self.baskets.fold(message.baskets, self.vocabulary, self.clock)
        if message.forgotten:
            self.baskets.forget(message.forgotten)
            cast(OnlineMF, self.models["online-mf"]).forget(np.array(message.forgotten, np.uint64))
        if len(self.vocabulary) > self.config.max_items or self.clock.elapsed - self._swept > DAY_MS / 1000:
            self._evict()

    def index_of(self, names: list[str]) -> Array:
        return self.vocabulary.find(_keys(names))

    def snapshot(self) -> bytes:
        size = len(self.vocabulary)
        arrays: dict[str, Array] = {}
        for name, part in self._parts().items():
            arrays |= prefixed(name, part.state(size))
        names = self.names[1:size].tolist()
        content = Snapshot(self.offset, names, self.items, self.outcomes, self._swept, store_arrays(arrays), self.tally)
        return SNAPSHOT_FORMAT.encode(content)

    def restore(self, blob: bytes) -> None:
        snapshot = SNAPSHOT_FORMAT.decode(blob)
        self.offset, self.items, self._swept = snapshot.offset, snapshot.items, snapshot.swept
        self.outcomes, self.names = Counter(snapshot.outcomes), np.array(["", *snapshot.names], object)
        self.vocabulary = Vocabulary(_keys(self.names.tolist()))
        arrays = read_arrays(snapshot.arrays)
        for name, part in self._parts().items():
            part.load(under(name, arrays))
            part.reserve(len(self.names))
        if snapshot.tally:
            self.tally = replace(snapshot.tally, experiment=self.tally.experiment)
        self._by_popularity, self.rules = None, ShopRules(self.config.rules)
        self.rules.admit(1, self.names[1:].tolist())
        for item, (name, fields) in zip(self.index_of([*self.items]).tolist(), self.items.items(), strict=True):
            if "catalogue.title" not in arrays:
                self.catalogue.set(item, fields)
            self.rules.set(item, name, fields, self.catalogue.withdrawn[item])

    def _parts(self) -> dict[str, ArrayState]:
        return {"clock": self.clock, "catalogue": self.catalogue, "baskets": self.baskets, **self.models}

    def _register(self, names: list[str]) -> None:
        known = len(self.vocabulary)
        indices = self.vocabulary.add(_keys(names))
        if (size := len(self.vocabulary)) > known:
            self.names = grown(self.names, size)
            self.names[indices] = names
            for part in self._parts().values():
                part.reserve(size)
            self.rules.admit(known, self.names[known:size].tolist())
            self.popular.first_seen[known:size] = self.popular.last_seen[known:size] = self.clock.elapsed

    def _update_item(self, update: ItemUpdate) -> None:
        self.items[update.item_id] = fields = merged(self.items.get(update.item_id), update.fields)
        self.catalogue.set(item := int(self.index_of([update.item_id])[0]), fields)
        self.rules.set(item, update.item_id, fields, self.catalogue.withdrawn[item])

    def _evict(self) -> None:
        """Drops items that are long idle and not in the catalogue; over the limit, the idlest of any kind."""
        self._swept, size = self.clock.elapsed, len(self.vocabulary)
        idle = self.clock.elapsed - self.popular.last_seen[:size]
        dead = idle > self.config.item_idle_days * DAY_MS / 1000
        dead[dead] = [self.items.get(name) is None for name in self.names[:size][dead]]
        if size - dead.sum() > self.config.max_items:
            listed = np.array([name in self.items for name in self.names[:size]])
            dead[np.lexsort((-idle, listed))[: size - self.config.max_items * 4 // 5]] = True
        dead[0] = False
        if dead.any():
            for name in self.names[:size][dead]:
                self.items.pop(name, None)
            kept, new_index = np.flatnonzero(~dead), (np.cumsum(~dead) - 1).astype(np.int32) * ~dead
            self.vocabulary, self.names = Vocabulary(self.vocabulary.keys[kept]), self.names[kept]
            for part in (*self._parts().values(), self.rules):
                part.keep(kept, new_index)
            self._by_popularity = None


@contextmanager
def _survived(failure: str) -> Iterator[None]:
    """Stopping would not help: every restart would meet the same message again."""
    try:
        yield
    except Exception:
        log.exception("%s", failure)


def _build(name: str, config: EngineConfig) -> OnlineModel:
    half_lives = getattr(config.models.half_lives, name.replace("-", "_"), None)
    model: OnlineModel = MODELS[name].load()(*([half_lives] if half_lives else []))
    return model


def _keys(names: list[str]) -> Array:
    return np.fromiter(map(key_of, names), np.uint64, len(names))
