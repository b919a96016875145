"""The `input` block of the settings."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, FilePath, SecretStr, field_validator, model_validator

from models.config import Config

EventField = Literal[
    "event_id", "user_id", "anonymous_id", "session_id", "type", "timestamp", "item_id", "items", "order_id",
    "price", "quantity", "rating", "dwell_ms", "query", "recommendation_id", "traits",
]  # fmt: skip
EventType = Literal[
    "click", "cart", "purchase", "rating", "uncart", "refund", "search", "impression", "forget", "identify"
]
Paths = Annotated[str, Field(description='Such as "a.b|c": the first path that has a value. "" reads nothing.')]


class RegistryConfig(Config):
    url: str | None = None
    username: str | None = None
    password: SecretStr | None = None
    token: SecretStr | None = None
    ca_file: FilePath | None = None

    @field_validator("url")
    @classmethod
    def _is_bare(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if any(mark in url for mark in "@?#"):  # The URL is logged.
            raise ValueError("give credentials as username and password, or as token, and not in the URL")
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("write it as http://HOST:PORT or https://HOST")
        return url.rstrip("/")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.username) != bool(self.password) or (self.password and self.token):
            raise ValueError("give both username and password, or a token")
        if not self.url and (self.password or self.token or self.ca_file):
            raise ValueError("the registry needs a url")
        return self


class InputConfig(Config):
    """How to read the records of the input topics, of HTTP requests and of JSON event logs."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    format: Literal["native", "segment", "ga4"] = "native"
    fields: dict[EventField, Paths] = {}
    """Where an event's fields are, if not where the format has them."""
    line_fields: dict[Literal["item_id", "price", "quantity"], Paths] = {}
    """The same within each entry of `items`."""
    event_names: dict[str, EventType | Literal["skip"]] = {}
    item_fields: dict[str, Paths] = {}
    user_fields: dict[str, Paths] = {}
    registry: RegistryConfig = RegistryConfig()
