"""The `files` block of the settings."""

from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from connectors.dialects.config import EventField, EventType


def _split(names: Any) -> Any:
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


Names = Annotated[list[str] | None, BeforeValidator(_split)]


class FileOptions(BaseModel):
    """How to read what a file cannot say about itself. Most files need none of these."""

    # A column or sheet named 2024 reaches us from `--set` as a number.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    columns: dict[Literal[EventField, "date", "status"], str] = Field(
        {}, description='Event field to column name; "" leaves the field unread.'
    )
    item_columns: dict[str, str] = Field({}, description="Item field to column name.")
    user_columns: dict[str, str] = Field({}, description="User field to column name.")
    header: Names = Field(None, description="Column names for an event log that has no header.")
    item_header: Names = Field(None, description="Column names for a catalogue that has no header.")
    user_header: Names = Field(None, description="Column names for a user file that has no header.")
    event_names: dict[str, EventType | Literal["skip"]] = Field({}, description="The file's event name to its type.")
    default_type: EventType | None = Field(None, description="The type of rows that name none.")
    time_format: str | None = Field(None, description='A strptime pattern, "unix" or "excel".')
    time_zone: str = Field("UTC", description="The IANA zone of times that name none.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, where 1,234 is ambiguous.")
    encoding: str = Field("utf-8", description="The encoding of text files.")
    separator: str | None = Field(None, min_length=1, max_length=1, description="The field separator of text tables.")
    sheet: str | None = Field(None, description="The worksheet that holds the events.")

    @field_validator("time_format")
    @classmethod
    def _is_pattern(cls, pattern: str | None) -> str | None:
        if pattern not in (None, "unix", "excel") and "%" not in str(pattern):
            raise ValueError('give a strptime pattern such as "%d/%m/%Y %H:%M", or "unix" or "excel"')
        return pattern

    @field_validator("time_zone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not an IANA time zone, such as Europe/Berlin") from None
        return name

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding, such as cp1252 or utf-16") from None
        return name
