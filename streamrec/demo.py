"""`demo`."""

import asyncio
import logging
import tempfile
from itertools import count, islice
from pathlib import Path
from typing import Any

import aiohttp
import uvloop
from rich.console import Console
from rich.table import Table

from connectors.http import serving
from connectors.tasks import until_first
from streamrec.running import build_worker
from streamrec.settings import Settings
from streamrec.shop import Shop

_CROWD_PER_STEP = 300
_STEP_SECONDS = 1.2
_SHOWN = 5


def run_demo(settings: Settings, seconds: float) -> None:
    console = Console(highlight=False)
    console.print("[bold]streamrec demo.[/] The shop and its shoppers are simulated; the worker is real.")
    console.print("Starting the worker. The first start also compiles its kernels.")
    logging.getLogger("streams").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="streamrec-demo-", ignore_cleanup_errors=True) as state:
        http = settings.http if "http" in settings.model_fields_set else "127.0.0.1:0"
        own = settings.model_copy(update={"broker": None, "state": Path(state), "http": http, "token": None})
        uvloop.run(_run(own, seconds, console))


async def _run(settings: Settings, seconds: float, console: Console) -> None:
    worker, ready = build_worker(settings), asyncio.Event()
    worker.on_ready = ready.set
    async with serving(worker, settings.http, None) as url, aiohttp.ClientSession(url, raise_for_status=True) as http:

        async def browse() -> None:
            await ready.wait()
            console.print(f"The worker is at {url}. Following one shopper at a time through the crowd.")
            await _browse(Shop(settings.seed), http, seconds, console)

        await until_first(worker.run(asyncio.Event()), browse())


async def _browse(shop: Shop, http: aiohttp.ClientSession, seconds: float, console: Console) -> None:
    async def post(path: str, content: object) -> Any:
        async with http.post(path, json=content) as response:
            return await response.json()

    await post("/items", list(shop.items.values()))
    crowd, learned, clock = shop.crowd(at_once=40), 0, asyncio.get_running_loop().time
    deadline = clock() + seconds
    for event in (event for number in count(1) for event in shop.visit(f"guest-{number}")):
        learned += (await post("/events?lists=false", list(islice(crowd, _CROWD_PER_STEP))))["accepted"]
        (made,) = (await post("/events", event))["lists"]
        verb, title = "buys" if event["type"] == "purchase" else "views", shop.items[event["item_id"]]["title"]
        console.print(f"\n{event['user_id']} {verb} [bold cyan]{title}[/]  [dim]{learned:,} events, {made['model']}[/]")
        table = Table.grid(padding=(0, 2), pad_edge=True)
        for rank, (item, score, why) in enumerate(
            zip(made["items"][:_SHOWN], made["scores"], made["reasons"], strict=False), 1
        ):
            table.add_row(f"{rank}.", f"{shop.items[item]['title']:<22}", f"{score:.2f}", f"[dim]{why}[/]")
        console.print(table)
        if clock() + _STEP_SECONDS > deadline:
            return
        await asyncio.sleep(_STEP_SECONDS)
