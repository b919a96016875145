"""Talking to a worker over HTTP."""

import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from typing import Any

import msgspec

from connectors.errors import StreamrecError

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class WorkerClient:
    def __init__(self, address: str, token: str | None) -> None:
        self.url = f"http://{address}"
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})

    def post(self, path: str, records: list[bytes]) -> dict[str, Any]:
        """Returns the receipt."""
        with self._open(path, b"[" + b",".join(records) + b"]") as response:
            receipt: dict[str, Any] = msgspec.json.decode(response.read())
        return receipt

    def lists(self) -> Iterator[bytes]:
        with self._open("/lists", None) as response:
            yield from response
        raise StreamrecError(f"the worker at {self.url} has stopped")

    @contextmanager
    def _open(self, path: str, body: bytes | None) -> Iterator[HTTPResponse]:
        try:
            with _direct.open(urllib.request.Request(self.url + path, body, self._headers)) as response:
                yield response
        except urllib.error.HTTPError as error:
            detail = " ".join(error.read(300).decode(errors="replace").split())
            raise StreamrecError(f"the worker at {self.url} answered {error.code}: {detail}") from None
        except (OSError, HTTPException) as error:
            raise StreamrecError(f"no worker answers at {self.url} ({error}): start one, or pass --broker") from None
