"""Asking the other workers of a deployment."""

import ipaddress
import socket
from typing import TypeVar

import aiohttp
import msgspec
from yarl import URL

from connectors.http.backend import Unavailable
from connectors.http.messages import Failure

T = TypeVar("T")

FORWARDED = "Streamrec-Forwarded"
"""Names the asking worker's deployment. A request that has it is never passed on, so there can be no loop."""
_CONNECT_SECONDS = 2


class Peers:
    def __init__(self, deployment: str, token: str | None) -> None:
        headers = {FORWARDED: deployment} | ({"Authorization": f"Bearer {token}"} if token else {})
        # With no limit, requests that wait for a frozen worker cannot hold up those for the others.
        self.session = aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))

    async def ask(self, worker: str, path: str, result: type[T], body: object = None, seconds: float = 5) -> T:
        """`path` is already encoded, and may have a query."""
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        timeout = aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)
        try:
            async with self.session.request(
                method, URL(worker + path, encoded=True), data=data, timeout=timeout, allow_redirects=False
            ) as response:
                content = await response.read()
            if response.status == 200:
                return msgspec.json.decode(content, type=result)
            cause = msgspec.json.decode(content, type=Failure).error
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            raise Unavailable(f"no worker answers at {worker}: it has stopped, or must set `advertise`") from None
        if response.status == 401:
            cause = "it has another token, and all workers need the same one"
        raise Unavailable(f"the worker at {worker} answered {response.status}: {cause}")


def reachable_at(url: str, broker: str) -> str:
    """A server bound to every interface is reached at this host's address on the route to the broker.

    >>> reachable_at("http://0.0.0.0:8080", "127.0.0.1:9092"), reachable_at("http://shop-1:8080", "127.0.0.1:9092")
    ('http://127.0.0.1:8080', 'http://shop-1:8080')
    """
    own = URL(url)
    try:
        bound = ipaddress.ip_address(own.host or "")
    except ValueError:
        return url
    if not bound.is_unspecified:
        return url
    for address in broker.split(","):
        host, _, port = address.rpartition(":")
        try:
            with socket.socket(socket.AF_INET6 if bound.version == 6 else socket.AF_INET, socket.SOCK_DGRAM) as probe:
                probe.connect((host.strip("[]"), int(port)))  # Picks the route, and sends nothing.
                return str(own.with_host(probe.getsockname()[0]))
        except (OSError, OverflowError):
            continue
    return str(own.with_host(socket.gethostname()))
