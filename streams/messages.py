"""The messages of the internal topics. These are stored formats: only append fields, with defaults."""

import numpy as np
from msgspec import Struct

from connectors.formats import Format
from connectors.records import ItemUpdate, Record
from models.observations import PARTNER, ROW, Observations
from models.slates import Amendment
from streams.baskets.notes import BasketNote
from streams.logbook.slates import LoggedSlates


class Source(Struct, array_like=True, frozen=True):
    """An input partition. A topic that is deleted and created again has another id."""

    topic: str
    partition: int
    topic_id: str


class Routed(Struct, array_like=True):
    """Records bound for one partition's owner, each with its source's position in `sources` and its offset."""

    time: int
    """The latest of the records' Kafka timestamps."""
    sources: list[Source]
    records: list[tuple[int, int, Record]]


class Samples(Struct, array_like=True):
    """What became of some served lists: the fields of `Examples` as bytes, and for every list whether it hit."""

    feature_names: list[str]
    arrays: list[bytes]
    hits: list[bool]


class Learning(Struct, array_like=True, omit_defaults=True):
    """A step of the one log that every replica of the shared models folds."""

    written: int
    """Wall-clock Unix ms."""
    rows: bytes = b""
    partners: bytes = b""
    names: list[str] = []
    """The ids of the rows' items."""
    items: list[ItemUpdate] = []
    forgotten: list[int] = []
    outcomes: dict[str, int] = {}
    samples: Samples | None = None
    ratings: bytes = b""
    """A float32 for each row, NaN where it has none; empty if no row has one."""
    searches: list[tuple[int, int, str]] = []
    """Each one's user, time and text."""
    prices: dict[str, float] = {}
    slates: LoggedSlates | None = None
    amendments: list[Amendment] = []
    tallies: dict[str, list[float]] = {}
    """What to add to each variant's sums."""
    episodes: list[tuple[int, float, bytes]] = []
    baskets: list[BasketNote] = []

    @property
    def observations(self) -> Observations:
        return Observations(np.frombuffer(self.rows, ROW), np.frombuffer(self.partners, PARTNER))


class Mark(Struct, array_like=True):
    """How far a partition's state has come."""

    position: int = 0
    """The next offset of the events partition."""
    watermarks: list[tuple[Source, int]] = []
    """The last offset taken from each source."""


ROUTED_FORMAT = Format("routed events", 2, Routed)
LEARNING_FORMAT = Format("learning", 2, Learning)
MARK_FORMAT = Format("checkpoint", 1, Mark)
