"""The routes. Their docstrings are the OpenAPI document's text."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from connectors.http.backend import Backend, Role, Submission, Unavailable
from connectors.http.messages import (
    Candidates,
    Failure,
    ItemOptions,
    ManyLists,
    ManyUsers,
    Namespace,
    Receipt,
    ReceiptOptions,
    Status,
    UserOptions,
    name_of,
)
from connectors.http.openapi import document
from connectors.http.page import page
from connectors.http.panels import LookUp, Overview, Product, Since, Vitals, Whom, Worker
from connectors.http.peers import FORWARDED, Peers
from connectors.http.routes import Routes, json_response
from connectors.lists import ListRequest, Recommendations, encode_lines
from connectors.wire import WireEvent, native

route = Routes()

_EVENTS, _UPDATES = WireEvent | list[WireEvent], dict[str, Any] | list[dict[str, Any]]
_RECEIPTS = {200: Receipt, 202: Receipt, 400: (Receipt, Failure)}
_BATCH_SECONDS, _VITALS_SECONDS = 30, 1


class Api:
    def __init__(self, backend: Backend, peers: Peers, products: Sequence[Product]) -> None:
        self._backend, self._peers, self._products = backend, peers, products

    @route("GET", "/recommendations/{user_id}")
    async def recommend(self, request: web.Request, user_id: str, query: UserOptions) -> Recommendations:
        """A list for one user, computed now.

        It changes no state. An unknown user gets trending items.
        """
        user = name_of(user_id, query.anonymous)
        if holder := self._holder(request, user):
            return await self._peers.ask(holder, request.rel_url.raw_path_qs, Recommendations)
        return (await self._backend.lists([user], query.request()))[0]

    @route("POST", "/recommendations")
    async def recommend_many(self, request: web.Request, body: ManyUsers) -> ManyLists:
        """Lists for many users, in their order."""
        shares = defaultdict(list)
        for user_id in dict.fromkeys(map(str, body.user_ids)):
            shares[self._holder(request, name_of(user_id, body.anonymous))].append(user_id)

        async def answer(holder: str | None, user_ids: list[Any]) -> list[Recommendations]:
            if holder is None:
                return await self._backend.lists([name_of(one, body.anonymous) for one in user_ids], body.request())
            share = msgspec.structs.replace(body, user_ids=user_ids)
            return (await self._peers.ask(holder, request.path, ManyLists, share, _BATCH_SECONDS)).lists

        # This worker's share comes last, so that the others are already working on theirs.
        answers = await asyncio.gather(*(answer(holder, shares[holder]) for holder in sorted(shares, key=bool)[::-1]))
        lists = {made.key: made for some in answers for made in some}
        return ManyLists([lists[str(user_id)] for user_id in body.user_ids])

    @route("GET", "/items/{item_id}/similar", gives={404: Failure})
    async def similar(self, item_id: str, query: ItemOptions) -> Recommendations:
        """Items like this one, for no user in particular."""
        if (made := self._backend.similar(item_id, query.request())) is None:
            raise web.HTTPNotFound(text="no event or catalogue record has named this item")
        return made

    @route("POST", "/rank")
    async def rank(self, request: web.Request, body: Candidates) -> Recommendations:
        """The caller's own candidates, such as search results, in the best order for a user."""
        if body.user and (holder := self._holder(request, body.user)):
            return await self._peers.ask(holder, request.path, Recommendations, body)
        return self._backend.rank(body.user, [str(item) for item in body.items])

    @route("POST", "/events", takes=_EVENTS, gives=_RECEIPTS)
    async def add_events(self, request: web.Request, query: ReceiptOptions) -> web.Response:
        """Takes an event, or an array of them.

        The schema is that of streamrec's own format; the setting `input.format` selects another.
        """
        return await self._take("events", request, query.lists)

    @route("POST", "/history", takes=_EVENTS, gives=_RECEIPTS)
    async def add_history(self, request: web.Request) -> web.Response:
        """Takes past events, which teach the models and make no lists."""
        return await self._take("history", request)

    @route("POST", "/items", takes=_UPDATES, gives=_RECEIPTS)
    async def update_items(self, request: web.Request) -> web.Response:
        """Merges fields into the items named by `item_id`. A null clears its field."""
        return await self._take("items", request)

    @route("POST", "/users", takes=_UPDATES, gives=_RECEIPTS)
    async def update_users(self, request: web.Request) -> web.Response:
        """Merges fields into the profiles named by `user_id`. A null clears its field."""
        return await self._take("users", request)

    @route("DELETE", "/items/{item_id}", gives=_RECEIPTS)
    async def delete_item(self, item_id: str) -> web.Response:
        """Deletes an item from the catalogue, and so from every list."""
        return await self._submit(Submission("items", [None], item_id.encode()))

    @route("DELETE", "/users/{user_id}", gives=_RECEIPTS)
    async def forget(self, user_id: str, query: Namespace) -> web.Response:
        """Erases a user and their linked visitors, as a `forget` event does."""
        event = {"type": "forget", "anonymous_id" if query.anonymous else "user_id": user_id}
        return await self._submit(Submission("events", [native(event)]))

    @route("GET", "/lists", gives={200: "application/x-ndjson"})
    async def follow(self, request: web.Request) -> web.StreamResponse:
        """This worker's lists as they are made, one a line."""
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        with self._backend.listening() as queue:
            await response.prepare(request)
            try:
                while True:
                    await response.write(encode_lines(await queue.get()))
            except ConnectionError:
                return response

    @route("GET", "/healthz")
    async def health(self) -> Status:
        """Answers as soon as the server is up."""
        return Status("ok")

    @route("GET", "/readyz")
    async def readiness(self) -> Status:
        """Answers 200 once the worker has caught up, and 503 until then."""
        if not self._backend.ready:
            raise Unavailable("catching up")
        return Status("ready")

    @route("GET", "/metrics", gives={200: "text/plain"})
    async def metrics(self) -> web.Response:
        """This worker's metrics, for Prometheus."""
        return web.Response(body=self._backend.exposition(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    @route("GET", "/openapi.json")
    async def openapi(self) -> dict[str, Any]:
        """This document."""
        return document(route)

    @route("GET", "/", gives={200: "text/html"})
    async def dashboard(self) -> web.Response:
        """The dashboard."""
        return page(200)

    @route("GET", "/dashboard/overview", public=False)
    async def overview(self, query: Since) -> Overview:
        overview = self._backend.overview(query.since)

        async def add(worker: Worker) -> None:
            try:
                path = f"/dashboard/vitals?since={query.since}"
                overview.add(await self._peers.ask(worker.url, path, Vitals, seconds=_VITALS_SECONDS))
            except Unavailable:
                worker.answering = False

        await asyncio.gather(*(add(worker) for worker in overview.workers if not worker.own))
        return overview

    @route("GET", "/dashboard/vitals", public=False)
    async def vitals(self, request: web.Request, query: Since) -> Vitals:
        self._is_forwarded(request)
        return self._backend.vitals(query.since)

    @route("GET", "/dashboard/user", public=False)
    async def look_up(self, request: web.Request, query: Whom) -> LookUp:
        user = name_of(query.id, query.anonymous)
        if holder := self._holder(request, user):
            return await self._peers.ask(holder, request.rel_url.raw_path_qs, LookUp)
        return self._backend.look_up(user, ListRequest(surface=query.surface))

    @route("GET", "/dashboard/products", public=False)
    async def products(self) -> Sequence[Product]:
        return self._products

    def _holder(self, request: web.Request, user: str) -> str | None:
        """The worker to pass this request to, if any."""
        return None if self._is_forwarded(request) else self._backend.holder_of(user)

    def _is_forwarded(self, request: web.Request) -> bool:
        if request.headers.get(FORWARDED, self._backend.deployment) != self._backend.deployment:
            raise Unavailable("it belongs to another deployment: check the setting `advertise`")
        return FORWARDED in request.headers

    async def _take(self, role: Role, request: web.Request, lists: bool = False) -> web.Response:
        """Each record is left for the topics' decoder, so that one bad record does not refuse the rest."""
        return await self._submit(Submission(role, self._backend.decoder.split(role, await request.read())), lists)

    async def _submit(self, submission: Submission, lists: bool = False) -> web.Response:
        receipt = await self._backend.submit(submission)
        if not lists:
            receipt.lists = []
        refused = submission.records and len(receipt.rejected) == len(submission.records)
        return json_response(receipt, 400 if refused else 202 if receipt.queued else 200)
