"""The worker's HTTP server."""

import asyncio
import hmac
import ipaddress
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Literal, NamedTuple, Protocol

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from connectors.errors import StreamrecError
from connectors.lists import Recommendations, encode_lines
from connectors.records import USER, VISITOR

MAX_BODY_BYTES = 16 << 20
MAX_SIZE = 500

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


class Submission(NamedTuple):
    role: Literal["events", "history", "items", "users"]
    records: list[bytes]


class Refusal(msgspec.Struct):
    index: int
    reason: str
    detail: str


class Receipt(msgspec.Struct):
    accepted: int = 0
    duplicate: int = 0
    skipped: int = 0
    queued: int = 0
    """Written to Kafka, and yet to be judged."""
    rejected: list[Refusal] = []
    lists: list[Recommendations] = []


class Unavailable(Exception):
    """This worker cannot answer now; the message says why."""


class Backend(Protocol):
    ready: bool

    def exposition(self) -> bytes: ...

    async def submit(self, submission: Submission) -> Receipt: ...

    def preview(self, user: str, item: str | None, size: int | None) -> Recommendations: ...

    def listening(self) -> AbstractContextManager[asyncio.Queue[list[Recommendations]]]: ...


class _ListQuery(msgspec.Struct, forbid_unknown_fields=True):
    surface: Literal["next_item"] = "next_item"
    size: int | None = None
    item_id: str | None = None
    anonymous: bool = False


class Api:
    def __init__(self, backend: Backend, token: str | None) -> None:
        self.backend, self.token = backend, token

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self.guard], client_max_size=MAX_BODY_BYTES)
        app.router.add_get("/healthz", self.health)
        app.router.add_get("/readyz", self.readiness)
        app.router.add_get("/metrics", self.metrics)
        app.router.add_post("/{role:events|history|items|users}", self.submit)
        app.router.add_get("/recommendations/{user}", self.recommendations)
        app.router.add_get("/lists", self.lists)
        return app

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path not in ("/healthz", "/readyz"):
            if self.token:
                given = request.headers.get("Authorization", "").encode(errors="replace")
                if not hmac.compare_digest(given, f"Bearer {self.token}".encode()):
                    return _error(401, "send the header Authorization: Bearer TOKEN")
            elif not _is_loopback(request.url.host or ""):  # A page whose name resolves to this machine.
                return _error(403, "without a token, the Host header must name a loopback address")
            if request.headers.get("Origin", own := str(request.url.origin())) != own:
                return _error(403, "requests from pages of another origin are refused")
        try:
            return await handler(request)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return _error(400, str(error))
        except Unavailable as error:
            return _error(503, str(error))
        except web.HTTPClientError as error:
            return _error(error.status, error.text or error.reason)

    async def health(self, request: web.Request) -> web.Response:
        return _json({"status": "ok"})

    async def readiness(self, request: web.Request) -> web.Response:
        return _json({"status": "ready"}) if self.backend.ready else _error(503, "catching up")

    async def metrics(self, request: web.Request) -> web.Response:
        return web.Response(body=self.backend.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def submit(self, request: web.Request) -> web.Response:
        body = await request.read()
        parts = msgspec.json.decode(body, type=list[msgspec.Raw]) if body.lstrip().startswith(b"[") else None
        records = [body] if parts is None else [bytes(part) for part in parts]
        receipt = await self.backend.submit(msgspec.convert((request.match_info["role"], records), Submission))
        if request.query.get("lists") == "false":
            receipt.lists = []
        refused = records and len(receipt.rejected) == len(records)
        return _json(receipt, 400 if refused else 202 if receipt.queued else 200)

    async def recommendations(self, request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), _ListQuery, strict=False)
        if query.size is not None and not 1 <= query.size <= MAX_SIZE:
            return _error(400, f"size must be from 1 to {MAX_SIZE}")
        user = (VISITOR if query.anonymous else USER) + request.match_info["user"]
        return _json(self.backend.preview(user, query.item_id or None, query.size))

    async def lists(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with self.backend.listening() as queue:
            await response.prepare(request)
            try:
                while True:
                    await response.write(encode_lines(await queue.get()))
            except ConnectionError:
                return response


@asynccontextmanager
async def serving(backend: Backend, address: str, token: str | None) -> AsyncIterator[str]:
    """Yields the server's URL."""
    host, _, port = address.rpartition(":")
    if not token and not _is_loopback(host.strip("[]")):
        raise StreamrecError(f"serving HTTP on {address} needs a token: set STREAMREC_TOKEN")
    runner = web.AppRunner(Api(backend, token).application(), access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            raise StreamrecError(f"cannot serve HTTP on {address} ({error.strerror}): pass another --http") from None
        yield f"http://{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")


def _error(status: int, message: str) -> web.Response:
    return _json({"error": message}, status)
