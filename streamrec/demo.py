"""`demo`."""

import asyncio
import logging
import math
import tempfile
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from itertools import count, islice
from pathlib import Path
from typing import Any

import aiohttp
import uvloop
from rich.console import Console
from rich.table import Table

from connectors.decoding import InputConfig
from connectors.http.server import serving
from connectors.tasks import until_first
from streamrec.running import build_worker, stop_on_signal
from streamrec.settings import Settings
from streamrec.shop import Shop
from streamrec.storefront import products_of
from streams.pipelines import Variant

Post = Callable[[str, object], Awaitable[Any]]

_DEFAULT_SECONDS = 60
_UNWATCHED_SECONDS = 75
"""A browser lets a tab in the background poll only once a minute."""
_AT_ONCE, _CROWD_PER_SECOND, _CROWD_STEP_SECONDS = 200, 250, 0.2
_FAULTS: list[dict[str, Any]] = [
    {"item_id": "sku-1"},
    {"user_id": "shopper-1"},
    {"user_id": "shopper-1", "item_id": 1, "timestamp": "noon"},
]
_STEPS_PER_FAULT = 75
_GUEST_STEP_SECONDS = 1.2
_SHOWN = 5


def run_demo(settings: Settings, seconds: float | None) -> None:
    console = Console(highlight=False, soft_wrap=True)
    console.print("[bold]streamrec demo.[/] The shop and its shoppers are simulated; the worker is real.")
    console.print("Starting the worker. The first start also compiles its kernels.")
    logging.getLogger("streams").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="streamrec-demo-", ignore_cleanup_errors=True) as state:
        own: dict[str, Any] = {"broker": None, "state": Path(state), "input": InputConfig()}
        own["variants"] = settings.variants or {"no-ranker": Variant(share=0.3, without=frozenset({"ltr"}))}
        if "http" not in settings.model_fields_set:
            own |= {"http": "127.0.0.1:0", "token": None}
        uvloop.run(_run(settings.model_copy(update=own), seconds, console))


async def _run(settings: Settings, seconds: float | None, console: Console) -> None:
    worker, ready, token = build_worker(settings), asyncio.Event(), settings.plain_token
    shop = Shop(settings.seed, order_size=3)
    worker.on_ready = ready.set
    async with (
        serving(worker, settings.http, token, products_of(shop)) as url,
        aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {token}"} if token else {}) as http,
    ):

        async def post(path: str, content: object) -> Any:
            async with http.post(path, json=content, raise_for_status=True) as response:
                return await response.json()

        async def wait() -> None:
            await asyncio.sleep(_DEFAULT_SECONDS if seconds is None else seconds)
            while seconds is None and time.monotonic() - worker.dashboard.last_seen < _UNWATCHED_SECONDS:
                await asyncio.sleep(1)

        async def browse() -> None:
            await ready.wait()
            await post("/items", list(shop.items.values()))
            invitation = f"The dashboard is at [bold]{url}/[/] and has a shop that you can click in. Ctrl-C stops."
            await until_first(_crowd(shop, post), _guests(Shop(settings.seed), post, console, invitation), wait())

        await until_first(worker.run(asyncio.Event()), browse(), stop_on_signal().wait())


async def _crowd(shop: Shop, post: Post) -> None:
    """It swells and thins, credits a click to the list that showed the item, and now and then sends a broken event."""
    crowd = shop.crowd(_AT_ONCE)
    latest: OrderedDict[str, Any] = OrderedDict()
    for step in count(1):
        size = _CROWD_PER_SECOND * _CROWD_STEP_SECONDS * (1 + 0.3 * math.sin(step / 25) + 0.15 * math.sin(step / 9))
        events = list(islice(crowd, round(size)))
        for event in events:
            if (made := latest.get(event["user_id"])) and event.get("item_id") in made["items"][:_SHOWN]:
                event["recommendation_id"] = made["id"]
        if step % _STEPS_PER_FAULT == 0:
            events.append(_FAULTS[step // _STEPS_PER_FAULT % len(_FAULTS)])
        receipt, _ = await asyncio.gather(post("/events", events), asyncio.sleep(_CROWD_STEP_SECONDS))
        latest.update((made["user_id"], made) for made in receipt["lists"] if made["surface"] == "next_item")
        while len(latest) > 4 * _AT_ONCE:
            latest.popitem(last=False)


async def _guests(shop: Shop, post: Post, console: Console, invitation: str) -> None:
    """Follows one shopper at a time through the crowd."""
    for number in count(1):
        console.print(f"\n{invitation}")
        for event in shop.visit(f"guest-{number}"):
            await asyncio.sleep(_GUEST_STEP_SECONDS)
            made = next(made for made in (await post("/events", event))["lists"] if made["surface"] == "next_item")
            verb, title = "buys" if event["type"] == "purchase" else "views", shop.items[event["item_id"]]["title"]
            console.print(f"\n{event['user_id']} {verb} [bold cyan]{title}[/]  [dim]{made['model']}[/]")
            table = Table.grid(padding=(0, 2), pad_edge=True)
            for rank, (item, score, why) in enumerate(
                zip(made["items"][:_SHOWN], made["scores"], made["reasons"], strict=False), 1
            ):
                table.add_row(f"{rank}.", f"{shop.items[item]['title']:<22}", f"{score:.2f}", f"[dim]{why}[/]")
            console.print(table)
