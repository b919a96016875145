"""What every group of settings is made of."""

from pydantic import BaseModel, BeforeValidator, ConfigDict

Listed = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
"""Lets a list of words be written as a,b."""


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
