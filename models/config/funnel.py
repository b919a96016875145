"""The settings of the default funnel's models."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from models.config.base import Config

HalfLife = Annotated[float, Field(gt=0)]


class SequenceConfig(Config):
    width: int = Field(96, ge=4, le=1024, multiple_of=4)
    form: Literal["tied", "published"] = "tied"
    """`tied` scores by cosine against the input embeddings; `published` by inner product with a separate table."""
    loss: Literal["cross-entropy", "top1", "bpr", "top1-max", "bpr-max"] = "cross-entropy"
    sampler: Literal["sqrt-popularity", "log-uniform"] = "sqrt-popularity"
    negatives: int = Field(3072, ge=1)
    temperature: float = Field(13, gt=0)
    dropout: float = Field(0.05, ge=0, lt=1)
    recency: float = Field(0.65, gt=0, le=1)
    batch: int = Field(512, ge=1)
    """Targets per step."""
    lr: float = Field(0.003, gt=0)
    table_lr: float = Field(0.06, gt=0)


class HRNNConfig(SequenceConfig):
    variant: Literal["init", "all"] = "all"


class SDMConfig(SequenceConfig):
    heads: Annotated[Literal[1, 2, 4], BeforeValidator(int)] = 4
    recency: float = Field(0.9, gt=0, le=1)
    """Unlike HRNN's, so that the two tell the ranker different things."""


class LTRConfig(Config):
    loss: Literal["pointwise", "pairwise", "listwise"] = "listwise"
    layers: tuple[Annotated[int, Field(ge=1)], ...] = (64, 32)
    lr: float = Field(0.003, gt=0)


class PolicyConfig(Config):
    layers: tuple[Annotated[int, Field(ge=1)], ...] = (32, 16)
    explore: float = Field(0.05, gt=0, le=0.5)
    """The share of live sessions in which the policy acts with noise."""
    noise: float = Field(0.3, ge=0, le=1)
    backup: Literal["full", "sampled"] = "full"
    discount: float = Field(1, ge=0, le=1)
    actor_lr: float = Field(1e-3, gt=0)
    critic_lr: float = Field(5e-3, gt=0)
    target_rate: float = Field(0.05, gt=0, le=1)


class HalfLives(Config):
    """In seconds, shortest first."""

    popular: tuple[HalfLife, HalfLife, HalfLife, HalfLife] = (300, 3600, 86_400, 2_592_000)
    transitions: tuple[HalfLife, HalfLife, HalfLife] = (1800, 172_800, 5_184_000)
    rules: tuple[HalfLife, HalfLife] = (7200, 5_184_000)
    item_knn: tuple[HalfLife] = (2_592_000,)


HALF_LIVES = HalfLives()


class FunnelConfig(Config):
    half_lives: HalfLives = HALF_LIVES
    hrnn: HRNNConfig = HRNNConfig()
    sdm: SDMConfig = SDMConfig()
    ltr: LTRConfig = LTRConfig()
    dpg_fbe: PolicyConfig = PolicyConfig()
