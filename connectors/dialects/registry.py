"""Confluent Schema Registry framing: a zero byte, the schema's id in four bytes, then JSON or Avro."""

import asyncio
import base64
import io
import logging
import ssl
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import msgspec

from connectors.dialects.config import RegistryConfig
from connectors.errors import StreamrecError
from connectors.wire import Invalid

if TYPE_CHECKING:
    from aiohttp import ClientSession

log = logging.getLogger(__name__)

_HEADER_BYTES = 5
_MAX_SCHEMAS = 1000
_REQUEST_SECONDS = 5
_MAX_PAUSE_SECONDS = 5
_REFUSAL_SECONDS = 10
"""How long an unknown id is remembered: it may be registered yet."""
_NOT_FOUND = (40401, 40402, 40403)
"""Subject, version, schema. Any other 404 is from a wrong URL, and says nothing about the record."""

_encode = msgspec.json.Encoder(decimal_format="number").encode

ToJson = Callable[[bytes], bytes]


class SchemaUnavailable(StreamrecError):
    """Nothing is known to be wrong with the records, so they must not be rejected."""


class _RegistryDown(SchemaUnavailable):
    """May pass."""


class _Refusal(NamedTuple):
    detail: str
    until: float


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str | None = None
    kind: str | None = None
    references: list[_Reference] | None = None
    error_code: int | None = None


def is_framed(data: bytes) -> bool:
    return len(data) > _HEADER_BYTES and data[0] == 0


class Registry:
    """Fetches schemas ahead of their use, so that decoding itself never waits."""

    def __init__(self, config: RegistryConfig) -> None:
        self._url = config.url
        self._schemas: dict[int, ToJson | _Refusal] = {}
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if config.password:
            login = f"{config.username}:{config.password.get_secret_value()}"
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        elif config.token:
            self._headers["Authorization"] = f"Bearer {config.token.get_secret_value().strip()}"
        try:
            self._tls = ssl.create_default_context(cafile=config.ca_file) if config.ca_file else None
        except ssl.SSLError as error:
            raise StreamrecError(f"cannot load input.registry.ca_file: {error}") from None

    def to_json(self, framed: bytes) -> bytes:
        """Raises `Invalid`."""
        payload, number = framed[_HEADER_BYTES:], _schema_id(framed)
        if not self._url:
            if not payload.lstrip().startswith((b"{", b'"')):
                raise Invalid("bad_json", "the record is not JSON; if it is Avro, set input.registry.url")
            return payload
        if number <= 0:
            raise Invalid("unknown_schema", f"{number} is not a schema id")
        if isinstance(schema := self._schemas[number], _Refusal):
            raise Invalid("unknown_schema", f"schema {number} {schema.detail}")
        return schema(payload)

    async def prepare(self, records: Iterable[bytes | None], wait: bool) -> None:
        if not self._url:
            return
        wanted = {number for data in records if data and is_framed(data) and (number := _schema_id(data)) > 0}
        now, pause = time.monotonic(), 0.25
        kept = self._schemas.items() if len(self._schemas) <= _MAX_SCHEMAS else ()
        self._schemas = {number: s for number, s in kept if not isinstance(s, _Refusal) or s.until > now}
        # Checked again after every wait, in which another caller may have dropped some.
        while missing := wanted - self._schemas.keys():
            try:
                await self._fetch(missing)
            except _RegistryDown as error:
                if not wait:
                    raise
                log.warning("%s; the records wait", error)
                await asyncio.sleep(pause)
                pause = min(2 * pause, _MAX_PAUSE_SECONDS)

    async def _fetch(self, numbers: set[int]) -> None:
        import aiohttp

        timeout = aiohttp.ClientTimeout(total=_REQUEST_SECONDS)
        try:
            async with aiohttp.ClientSession(headers=self._headers, timeout=timeout) as session:
                for number in sorted(numbers):
                    schema: ToJson | _Refusal
                    try:
                        schema = await self._load(session, number)
                    except Invalid as error:
                        schema = _Refusal(str(error), time.monotonic() + _REFUSAL_SECONDS)
                    self._schemas[number] = schema
        except (aiohttp.ClientError, OSError) as error:
            # Not the error's own text, which can quote the request's headers.
            raise _RegistryDown(f"the schema registry at {self._url} failed ({type(error).__name__})") from None

    async def _load(self, session: "ClientSession", number: int) -> ToJson:
        answer = await self._get(session, f"schemas/ids/{number}")
        if answer.kind == "JSON":
            return bytes
        if answer.kind not in (None, "AVRO"):
            raise Invalid("unknown_schema", f"is {answer.kind}: only JSON and Avro are read")
        return _avro_reader(await self._with_references(session, answer, set()))

    async def _with_references(self, session: "ClientSession", answer: _Answer, seen: set[_Reference]) -> list[str]:
        """Each schema comes after those that it names."""
        schemas = []
        for reference in answer.references or ():
            if reference not in seen:
                seen.add(reference)
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
                schemas += await self._with_references(session, await self._get(session, path), seen)
        return [*schemas, answer.schema or ""]

    async def _get(self, session: "ClientSession", path: str) -> _Answer:
        async with session.get(f"{self._url}/{path}", ssl=self._tls or True) as response:
            try:
                answer = msgspec.json.decode(await response.read(), type=_Answer)
            except (msgspec.DecodeError, UnicodeError):
                answer = _Answer()
        if response.status == 404 and answer.error_code in _NOT_FOUND:
            raise Invalid("unknown_schema", f"is unknown: the registry has no {path.partition('?')[0]}")
        if response.status != 200 or answer.schema is None:
            hint = "check its credentials" if response.status in (401, 403) else "no schema"
            raise _RegistryDown(f"the schema registry at {self._url} answered {response.status} ({hint})")
        return answer


def _schema_id(framed: bytes) -> int:
    return int.from_bytes(framed[1:_HEADER_BYTES], signed=True)


def _avro_reader(schemas: list[str]) -> ToJson:
    try:
        import fastavro
    except ImportError:
        raise SchemaUnavailable("the records are Avro, which needs an extra: pip install 'streamrec[avro]'") from None

    # fastavro has no one class for its errors: bad bytes give anything from EOFError to IndexError.
    try:
        named: dict[str, Any] = {}
        *references, top = map(msgspec.json.decode, schemas)
        for reference in references:
            fastavro.parse_schema(reference, named)
        # Only a record remembers the names that it uses, and the top may be a union. Wrapping adds no bytes.
        wrapper = {"type": "record", "name": "_Framed", "fields": [{"name": "value", "type": top}]}
        schema = fastavro.parse_schema(wrapper, named)
    except Exception as error:
        raise Invalid("unknown_schema", f"is not valid Avro: {error!r}") from None

    def read(payload: bytes) -> bytes:
        try:
            wrapped: Any = fastavro.schemaless_reader(stream := io.BytesIO(payload), schema)
            record = _encode(wrapped["value"])
        except Exception as error:
            raise Invalid("bad_avro", f"the record does not fit its schema: {error!r}") from None
        if stream.tell() < len(payload):
            raise Invalid("bad_avro", "the record is longer than its schema allows")
        return record

    return read
