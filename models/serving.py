"""How the funnel calls a trained model that proposes or scores items."""

from collections.abc import Sequence
from typing import Any, Protocol

from models.arrays import Array
from models.history import Moment
from models.queries import Queries
from models.selection import Shortlist
from models.vocabulary import Vocabulary


class Server(Protocol):
    def encode(self, moments: Sequence[Moment], queries: Queries) -> Any:
        """Whatever `retrieve` and `describe` need to know of these users."""

    def retrieve(self, encoded: Any, depth: int, vocabulary: Vocabulary, exact: bool) -> Shortlist:
        """The items are numbered by `vocabulary`. Unless `exact`, an index may miss some."""

    def describe(self, encoded: Any, current: Array, candidates: Array, out: Array) -> None:
        """Writes `out[feature, query, candidate]`. `current`, each query's latest item, and `candidates` are keys."""

    def forget(self, user: int) -> None: ...

    def clear(self) -> None:
        """Drops whatever is cached."""
