"""The OpenAPI document of some routes."""

from collections.abc import Iterable
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from connectors.http.guard import PROBES
from connectors.http.messages import Failure, TextId
from connectors.http.routes import Route

_REFERENCE = "#/components/schemas/{name}"


def document(routes: Iterable[Route]) -> dict[str, Any]:
    schemas: dict[str, Any] = {}

    def schema(content: Any) -> Any:
        if isinstance(content, tuple):
            return {"anyOf": [schema(choice) for choice in content]}
        (made,), components = msgspec.json.schema_components([content], ref_template=_REFERENCE)
        schemas.update(components)
        return made

    def media(content: Any) -> dict[str, Any]:
        return {content: {}} if isinstance(content, str) else {"application/json": {"schema": schema(content)}}

    paths: dict[str, dict[str, Any]] = {}
    for route in (route for route in routes if route.public):
        parameters = [{"name": name, "in": "path", "required": True, "schema": schema(TextId)} for name in route.parts]
        if query := route.hints.get("query"):
            (fields,) = msgspec.json.schema_components([query])[1].values()
            parameters += [_in_query(name, field) for name, field in fields["properties"].items()]
        responses = {
            str(status): {"description": HTTPStatus(status).phrase, "content": media(content)}
            for status, content in ({200: route.result} | dict(route.gives)).items()
        }
        responses["default"] = {"description": "A failure. After a 503, ask again.", "content": media(Failure)}
        operation: dict[str, Any] = {"operationId": route.endpoint.__name__, "summary": route.summary}
        operation |= {"description": route.description, "parameters": parameters, "responses": responses}
        if body := route.takes or route.hints.get("body"):
            operation["requestBody"] = {"required": True, "content": media(body)}
        if route.path in PROBES:
            operation["security"] = []
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "streamrec", "version": version("streamrec")},
        "paths": paths,
        "security": [{"token": []}, {}],
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _in_query(name: str, field: dict[str, Any]) -> dict[str, Any]:
    """A URL has no null: an optional parameter is left out."""
    schema = next(choice for choice in field.get("anyOf", [field]) if choice.get("type") != "null")
    return {"name": name, "in": "query", "description": schema.pop("description", ""), "schema": schema}
