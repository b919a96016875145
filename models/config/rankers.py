"""The settings of the rankers that learn from feedback, and of the re-ranker."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from models.config.base import Config
from models.slates import LOGGED_WIDTH

Layers = Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(min_length=1)]


class SlateConfig(Config):
    embedding: int = Field(8, ge=1, le=1024)
    buckets: int = Field(1 << 15, ge=2, le=1 << 24)
    """Rows of the embedding table, which ids share by hash."""
    batch: int = Field(64, ge=1)
    """Lists per step."""
    depth: int = Field(LOGGED_WIDTH, ge=2)
    """How many of the best entries it ranks."""


class WideDeepConfig(SlateConfig):
    parts: Literal["both", "wide", "deep"] = "both"
    layers: Layers = (64, 32)
    lr: float = Field(0.05, gt=0)
    wide_lr: float = Field(0.05, gt=0)
    l1: float = Field(1, ge=0)
    l2: float = Field(1, ge=0)
    cross_buckets: int = Field(1 << 18, ge=2, le=1 << 26)


class YouTubeRankerConfig(SlateConfig):
    weight: Literal["value", "dwell"] = "value"
    least_weight: float = Field(1, gt=0)
    """What a click counts for when it brought less than this, or nothing: in the shop's currency, or in seconds."""
    layers: Layers = (64, 32)
    lr: float = Field(0.003, gt=0)


class FMConfig(SlateConfig):
    lr: float = Field(0.01, gt=0)
    latent_lr: float = Field(0.01, gt=0)
    l2: float = Field(0.001, ge=0)


class PRMConfig(SlateConfig):
    depth: int = Field(LOGGED_WIDTH, ge=2, le=LOGGED_WIDTH)
    width: int = Field(32, ge=1, le=1024)
    blocks: int = Field(1, ge=0, le=16)
    heads: int = Field(1, ge=1)
    dropout: float = Field(0, ge=0, lt=1)
    positions: bool = True
    personal: int = Field(16, ge=0, le=1024)
    """The size of the personalised vector; 0 for none."""
    half_life: float = Field(600, gt=0)
    """Seconds in which an event's weight in the history halves."""
    lr: float = Field(0.002, gt=0)
    personal_lr: float = Field(0.001, gt=0)

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        return self


class RankersConfig(Config):
    wide_deep: WideDeepConfig = WideDeepConfig()
    youtube_ranker: YouTubeRankerConfig = YouTubeRankerConfig()
    fm: FMConfig = FMConfig()
    prm: PRMConfig = PRMConfig()
