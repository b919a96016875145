"""Who may ask, and what a failure looks like."""

import hmac
import ipaddress
import logging

import msgspec
from aiohttp import web

from connectors.decoding import SchemaUnavailable
from connectors.http.backend import Refused, Unavailable
from connectors.http.page import page
from connectors.http.routes import Handler, failure

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, token: str | None) -> None:
        self._expected = token and f"Bearer {token}".encode()

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in PROBES:
            return await handler(request)
        try:
            own = request.url.origin()
        except ValueError:
            return failure(400, "the Host header is malformed")
        if self._expected:
            given = request.headers.get("Authorization", "").encode(errors="replace")
            if not hmac.compare_digest(given, self._expected):
                # The page holds no data, and a browser shows it whatever the status. It then asks for the token.
                return page(401) if request.path == "/" else failure(401, "send the header Authorization: Bearer TOKEN")
        elif not is_loopback(own.host or ""):  # A page whose name resolves to this machine.
            return failure(403, "without a token, the Host header must name a loopback address")
        if request.headers.get("Origin", str(own)) != str(own):
            return failure(403, "requests from pages of another origin are refused")
        return await handler(request)


@web.middleware
async def explain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (Refused, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return failure(400, str(error))
    except (Unavailable, SchemaUnavailable) as error:
        return failure(503, str(error))
    except web.HTTPClientError as error:
        return failure(error.status, error.text or error.reason)
    except (ConnectionError, web.RequestPayloadError):
        return failure(400, "the request's body is broken")
    except Exception:
        log.exception("could not answer a %s request", request.method)
        return failure(500, "internal error: see the worker's log")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    if response.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif response.status == 503:
        response.headers["Retry-After"] = "1"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
