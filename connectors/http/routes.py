"""Routes declared by their handlers' signatures, from which both validation and the OpenAPI document follow."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints

import msgspec
from aiohttp import web

from connectors.http.messages import Failure, TextId

Endpoint = TypeVar("Endpoint", bound=Callable[..., Awaitable[Any]])
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


@dataclass
class Route:
    """A handler asks by name for `request`, the typed `query` and `body`, and the parts of its path."""

    method: str
    path: str
    endpoint: Callable[..., Awaitable[Any]]
    takes: Any = None
    """The body's type, if the handler reads the body itself."""
    gives: Mapping[int, Any] = field(default_factory=dict)
    """By status, a media type, a type or a tuple of types, beyond what the signature says."""
    public: bool = True
    """Whether it is in the OpenAPI document."""

    def __post_init__(self) -> None:
        self.hints = get_type_hints(self.endpoint, include_extras=True)
        self.result = self.hints.pop("return")
        self.parts = [name for name in self.hints if f"{{{name}}}" in self.path]
        self.summary, _, self.description = (inspect.getdoc(self.endpoint) or "").partition("\n\n")
        self._repeated = set()
        if "query" in self.hints:
            fields = msgspec.structs.fields(self.hints["query"])
            self._repeated = {field.name for field in fields if field.default_factory is list}

    def bound_to(self, api: object) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            result = await self.endpoint(api, **await self._arguments(request))
            return result if isinstance(result, web.StreamResponse) else json_response(result)

        # aiohttp's own pattern for a part refuses braces, which a GUID may have.
        return web.route(self.method, self.path.replace("}", ":[^/]+}"), handle)

    async def _arguments(self, request: web.Request) -> dict[str, Any]:
        arguments: dict[str, Any] = {name: msgspec.convert(request.match_info[name], TextId) for name in self.parts}
        if "request" in self.hints:
            arguments["request"] = request
        if "query" in self.hints:
            given: dict[str, Any] = {name: value for name, value in request.query.items() if value}
            given |= {name: request.query.getall(name) for name in self._repeated & given.keys()}
            arguments["query"] = msgspec.convert(given, self.hints["query"], strict=False)
        if "body" in self.hints:
            arguments["body"] = msgspec.json.decode(await request.read(), type=self.hints["body"])
        return arguments


class Routes(list[Route]):
    def __call__(self, method: str, path: str, **options: Any) -> Callable[[Endpoint], Endpoint]:
        def declare(endpoint: Endpoint) -> Endpoint:
            self.append(Route(method, path, endpoint, **options))
            return endpoint

        return declare


def json_response(content: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), status=status, content_type="application/json")


def failure(status: int, message: str) -> web.Response:
    return json_response(Failure(message), status)
