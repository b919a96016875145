"""The `files` block of the settings."""

from pydantic import BaseModel, ConfigDict


class FileOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")
