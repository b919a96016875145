"""A client that holds every answer against the OpenAPI document that the worker serves."""

import json
import re
from contextlib import closing
from http.client import HTTPConnection

from jsonschema import Draft202012Validator


class Caller:
    def __init__(self, address, token=None):
        self.address, self.headers = address, {"Authorization": f"Bearer {token}"} if token else {}
        self.document = json.loads(self.raw("GET", "/openapi.json")[1])

    def raw(self, method, path, body=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        with closing(HTTPConnection(self.address, timeout=60)) as connection:
            connection.request(method, path, data, self.headers | headers)
            response = connection.getresponse()
            return response, response.read()

    def __call__(self, method, path, body=None, **headers):
        """The status and the content."""
        response, data = self.raw(method, path, body, **headers)
        content = json.loads(data)
        for template, operations in self.document["paths"].items():
            if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path.partition("?")[0]):
                operation = operations[method.lower()]
                responses = operation["responses"]
                self._check(content, responses.get(str(response.status), responses["default"]))
                if isinstance(body, dict) and response.status == 200:
                    self._check(body, operation["requestBody"])
        return response.status, content

    def ok(self, method, path, body=None):
        status, content = self(method, path, body)
        assert status in (200, 202), content
        return content

    def get(self, path):
        return self.ok("GET", path)

    def post(self, path, body):
        return self.ok("POST", path, body)

    def _check(self, content, described):
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(content)
