"""What the API needs of a worker."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, Protocol

from connectors.decoding import Decoder
from connectors.http.messages import Receipt
from connectors.http.panels import LookUp, Overview, Vitals
from connectors.lists import ListRequest, Recommendations

Role = Literal["events", "history", "items", "users"]


class Submission(NamedTuple):
    role: Role
    records: Sequence[bytes | None]
    key: bytes | None = None
    """Names what a null record deletes."""


class Unavailable(Exception):
    """This worker cannot answer now; the message says why."""


class Refused(Exception):
    """Asking again would not help."""


class Backend(Protocol):
    """A user is named with the prefix of their namespace."""

    ready: bool
    deployment: str
    decoder: Decoder

    def holder_of(self, user: str) -> str | None:
        """The URL of the worker that holds the user, or None for this one."""

    async def submit(self, submission: Submission) -> Receipt: ...

    async def lists(self, users: list[str], request: ListRequest) -> list[Recommendations]: ...

    def similar(self, item: str, request: ListRequest) -> Recommendations | None: ...

    def rank(self, user: str | None, items: list[str]) -> Recommendations: ...

    def listening(self) -> AbstractContextManager[asyncio.Queue[list[Recommendations]]]: ...

    def exposition(self) -> bytes: ...

    def vitals(self, since: int) -> Vitals: ...

    def overview(self, since: int) -> Overview: ...

    def look_up(self, user: str, request: ListRequest) -> LookUp: ...
