"""Talking to a worker over HTTP."""

import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any

import msgspec

from connectors.errors import StreamrecError
from connectors.http.messages import ManyLists, ManyUsers
from connectors.lists import Recommendations

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_PATIENCE_SECONDS = 60
"""Longer than a rebalance takes, even after a worker has died."""


class _Busy(StreamrecError):
    pass


class WorkerClient:
    def __init__(self, address: str, token: str | None) -> None:
        self.url = f"http://{address}"
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def post(self, path: str, records: list[bytes]) -> dict[str, Any]:
        """Returns the receipt."""
        with self._open(path, b"[" + b",".join(records) + b"]") as response:
            receipt: dict[str, Any] = msgspec.json.decode(response.read())
        return receipt

    def recommend(self, request: ManyUsers) -> list[Recommendations]:
        """Waits out a rebalance."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                with self._open("/recommendations", msgspec.json.encode(request), _PATIENCE_SECONDS) as response:
                    return msgspec.json.decode(response.read(), type=ManyLists).lists
            except msgspec.DecodeError:
                raise StreamrecError(f"what answers at {self.url} is no streamrec worker") from None
            except _Busy:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def lists(self) -> Iterator[bytes]:
        with self._open("/lists", None) as response:
            yield from response
        raise StreamrecError(f"the worker at {self.url} has stopped")

    @contextmanager
    def _open(self, path: str, body: bytes | None, timeout: float | None = None) -> Iterator[HTTPResponse]:
        try:
            with _direct.open(
                urllib.request.Request(self.url + path, body, self._headers), timeout=timeout
            ) as response:
                yield response
        except urllib.error.HTTPError as error:
            detail = " ".join(error.read(300).decode(errors="replace").split())
            failure = _Busy if error.code == 503 else StreamrecError
            raise failure(f"the worker at {self.url} answered {error.code}: {detail}") from None
        except (OSError, HTTPException) as error:
            other = "--http" if path == "/recommendations" else "--broker"
            raise StreamrecError(f"no worker answers at {self.url} ({error}): start one, or pass {other}") from None
