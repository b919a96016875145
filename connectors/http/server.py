"""Serving the API."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from connectors.errors import StreamrecError
from connectors.http.api import Api, route
from connectors.http.backend import Backend
from connectors.http.guard import Guard, add_headers, explain, is_loopback
from connectors.http.panels import Product
from connectors.http.peers import Peers

MAX_BODY_BYTES = 16 << 20


@asynccontextmanager
async def serving(
    backend: Backend, address: str, token: str | None, products: Sequence[Product] = ()
) -> AsyncIterator[str]:
    """Yields the server's URL. With `products`, the dashboard has a shop."""
    host, _, port = address.rpartition(":")
    if not token and not is_loopback(host.strip("[]")):
        raise StreamrecError(f"serving HTTP on {address} needs a token: set STREAMREC_TOKEN")
    async with AsyncExitStack() as stack:
        peers = Peers(backend.deployment, token)
        stack.push_async_callback(peers.session.close)
        api = Api(backend, peers, products)
        app = web.Application(middlewares=[explain, Guard(token).check], client_max_size=MAX_BODY_BYTES)
        app.add_routes(declared.bound_to(api) for declared in route)
        app.on_response_prepare.append(add_headers)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            raise StreamrecError(f"cannot serve HTTP on {address} ({error.strerror}): pass another --http") from None
        yield f"http://{host}:{runner.addresses[0][1]}"
