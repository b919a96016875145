"""What the dashboard shows. Unlike the rest of the API, these shapes may change with the page."""

from typing import Any

from msgspec import Struct

from connectors.http.messages import Anonymous, Checked, TextId
from connectors.lists import Surface

REJECTS_SHOWN = 30


class Since(Checked, kw_only=True):
    since: int = 0


class Sample(Struct):
    """One second. `records`, `hits` and `judged` count the whole deployment's; the rest is one worker's."""

    time: int
    records: int
    hits: int
    judged: int
    lag: int
    latency_ms: float | None


class Reject(Struct):
    time: int
    reason: str
    detail: str
    source: str


class Vitals(Struct):
    """What only one worker knows."""

    samples: list[Sample]
    rejects: list[Reject]

    def add(self, other: "Vitals") -> None:
        """Lags add up, and the slowest worker's latency stands."""
        own = {sample.time: sample for sample in self.samples}
        for theirs in other.samples:
            if sample := own.get(theirs.time):
                sample.lag += theirs.lag
                if theirs.latency_ms is not None:
                    sample.latency_ms = max(sample.latency_ms or 0, theirs.latency_ms)
        self.rejects = sorted(self.rejects + other.rejects, key=lambda reject: -reject.time)[:REJECTS_SHOWN]


class Item(Struct):
    id: str
    title: str | None


class Trend(Struct):
    item: Item
    share: float


class Rule(Struct):
    antecedent: list[Item]
    consequent: list[Item]
    support: float
    confidence: float
    lift: float


class Trial(Struct):
    model: str
    incumbent: float | None
    candidate: float | None
    promoted: bool


class Version(Struct):
    number: int
    published: int
    served: bool
    pinned: bool
    trials: list[Trial]


class Worker(Struct):
    url: str
    partitions: list[int]
    own: bool = True
    answering: bool = True


class Overview(Vitals):
    ready: bool
    model: str
    outcomes: dict[str, int]
    items: int
    workers: list[Worker]
    trending: list[Trend]
    rules: list[Rule]
    versions: list[Version]
    variants: list[Any]
    policy_on_trial: bool
    policy_share: float


class Whom(Checked, kw_only=True):
    """The id is not in the path, where a browser would resolve `..`."""

    id: TextId
    anonymous: Anonymous = False
    surface: Surface = "next_item"


class Step(Struct):
    time: int
    kind: str
    item: Item


class Offer(Struct):
    item: Item
    score: float
    reason: str


class LookUp(Struct):
    session: list[Step]
    earlier_events: int
    offers: list[Offer]
    model: str
    variant: str


class Product(Struct):
    """On a shelf of the demo's shop. `drawing` is an SVG path on a grid of 24."""

    id: str
    title: str
    name: str
    category: str
    price: float
    colour: str
    drawing: str
