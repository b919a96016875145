"""From the bytes of a topic or a request to a record, in whatever format the shop has."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from connectors.dialects.config import InputConfig
from connectors.dialects.registry import Registry, SchemaUnavailable, is_framed
from connectors.dialects.translation import Dialect, Renaming
from connectors.records import CLICK, FORGET, PURCHASE, Event, Kind, Record, Rejected, Skipped
from connectors.wire import (
    BAD_INPUT,
    Invalid,
    WireEvent,
    bounded,
    decode_event,
    decode_fields,
    decode_item,
    decode_user,
    native,
    rejection,
    to_event,
)

__all__ = ["Decoder", "InputConfig", "SchemaUnavailable", "native"]

log = logging.getLogger(__name__)

_UPDATES = {"items": (decode_item, "item_id"), "users": (decode_user, "user_id")}


class Decoder:
    """A `role` is what a topic or a URL holds: events, purchases, history, items or users."""

    def __init__(self, config: InputConfig | None = None) -> None:
        config = config or InputConfig()
        self._dialect, self._registry = Dialect.of(config), Registry(config.registry)
        renamed = {"items": config.item_fields, "users": config.user_fields}
        self._renamings = {role: Renaming(fields) for role, fields in renamed.items() if fields}

    def split(self, role: str, body: bytes) -> list[bytes]:
        """The records in the body of a request."""
        if body.lstrip().startswith(b"["):
            return [bytes(part) for part in msgspec.json.decode(body, type=list[msgspec.Raw])]
        if self._dialect and role not in _UPDATES and b'"batch"' in body and not is_framed(body):
            calls = self._dialect.batch(msgspec.json.decode(body))
            if calls is not None:
                return [msgspec.json.encode(call) for call in calls]
        return [body]

    async def prepare(self, framed: Iterable[bytes | None], wait: bool = True) -> None:
        """Fetches the schemas that these keys and values name. Decode them before awaiting anything else.

        While the registry is down this waits, or raises `SchemaUnavailable`.
        """
        await self._registry.prepare(framed, wait)

    def decode(self, role: str, key: bytes | None, value: bytes | None, received: int, position: str) -> Record:
        """`received` and `position` stand in for a missing timestamp and id."""
        try:
            plain = self._registry.to_json(bounded(value)) if value and not value[0] and is_framed(value) else value
            if role in _UPDATES:
                record = self._update(role, key, plain)
            else:
                default = PURCHASE if role == "purchases" else CLICK
                if self._dialect is None:
                    record = decode_event(key, plain, default, received, position)
                else:
                    record = _translated(self._dialect, plain, default, received, position)
        except BAD_INPUT as error:
            return rejection(error, key, value)
        except Exception as error:
            log.exception("could not decode the record at %s", position)
            return Rejected("internal_error", repr(error)[:300], key, value)
        if isinstance(record, Event):
            record.silent = role == "history"
            if record.kind is FORGET:  # One dated in the future would shut its user out until then.
                record.time = min(record.time, received)
        elif isinstance(record, Rejected):
            record.key, record.value = key, value
        return record

    def _update(self, role: str, key: bytes | None, value: bytes | None) -> Record:
        decode, id_field = _UPDATES[role]
        renaming = self._renamings.get(role)
        if renaming and value is not None:
            value = msgspec.json.encode(renaming.translate(decode_fields(bounded(value))))
        return decode(self._id_in(key, id_field, renaming) if key and is_framed(key) else key, value)

    def _id_in(self, key: bytes, id_field: str, renaming: Renaming | None) -> bytes | None:
        """A framed key is the id, or a record that holds it. An unreadable one matters only if the value has no id."""
        with suppress(*BAD_INPUT):
            found: Any = msgspec.json.decode(self._registry.to_json(key))
            if isinstance(found, dict):
                fields = renaming.translate(found) if renaming and len(found) > 1 else found
                found = next(iter(fields.values())) if len(found) == len(fields) == 1 else fields.get(id_field)
            if isinstance(found, str | int):
                return str(found).encode()
        return None


def _translated(dialect: Dialect, value: bytes | None, default: Kind, received: int, position: str) -> Record:
    row = decode_fields(bounded(value))
    if dialect.batch(row) is not None:
        raise Invalid("bad_field", "the record is a batch: produce each of its calls as a record, or POST it")
    if isinstance(fields := dialect.translate(row), str):
        return Skipped()
    return to_event(msgspec.convert(fields, WireEvent, strict=False), default, received, position)
