"""The settings of sessions, lists, the shop's rules and the trainer."""

from typing import Annotated, Any, get_args

from pydantic import BeforeValidator, Field, field_validator

from connectors.lists import MAX_SIZE, Surface
from models.config import Config, Listed, ModelsConfig
from models.config.baskets import BasketsConfig
from models.history import DAY_MS
from streams.pipelines import Pipeline, Plan, Variant


def _texts(value: Any) -> list[str]:
    """Split at commas alone, since a category or a brand may hold spaces."""
    parts = value if isinstance(value, list | tuple | set | frozenset) else str(value).split(",")
    return [text for part in parts if (text := str(part).strip())]


Texts = Annotated[frozenset[str], BeforeValidator(_texts)]
Surfaces = Annotated[frozenset[Surface], Listed]


class SessionConfig(Config):
    gap_minutes: float = Field(10, gt=0)
    max_events: int = Field(50, ge=1, le=1000)
    long_term_days: float = Field(7, ge=0, le=3650)
    retention_days: float = Field(30, gt=0, le=3650)
    """How long an idle user is kept."""

    @property
    def gap_ms(self) -> int:
        return max(1, round(self.gap_minutes * 60_000))

    @property
    def long_term_ms(self) -> int:
        return max(1, round(self.long_term_days * DAY_MS))

    @property
    def retention_ms(self) -> int:
        return max(round(self.retention_days * DAY_MS), self.long_term_ms)


class TrainerConfig(Config):
    in_worker: bool = True
    """False when `streamrec trainer` runs elsewhere."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    growth: float = Field(0.06, gt=0)
    """A round starts when the new events are this share of the buffer."""
    interval_minutes: float = Field(360, gt=0)
    min_events: int = Field(300, ge=1)
    passes: int = Field(7, ge=1)
    """Training examples drawn for each new one."""
    buffer_lines: int = Field(2_000_000, ge=100)
    buffer_lists: int = Field(60_000, ge=100)
    snapshot_seconds: float = Field(300, gt=0)
    versions_kept: int = Field(5, ge=2)


class RulesConfig(Config):
    block: dict[str, Texts] = {}
    """By field of the catalogue, or `item_id`."""
    boost: dict[str, dict[str, Annotated[float, Field(ge=1e-3, le=1e3)]]] = {}
    """By field and value, what multiplies an item's score."""
    catalogue_only: bool = False
    categories: Texts = frozenset()
    one_per_group: bool = False
    max_per_category: int | None = Field(None, ge=1)
    max_per_brand: int | None = Field(None, ge=1)
    hide_viewed: bool | Surfaces = False
    hide_bought: bool | Surfaces = False
    new_item_slot: bool = True


class FeedbackConfig(Config):
    purchase_days: float = Field(7, ge=0)
    """For how long a click earns its list the credit for a purchase."""
    refund_days: float = Field(30, ge=0)
    fatigue: float = Field(0.4, ge=0, le=10)
    """What an item's logit loses for each ignored impression after the first."""


class EngineConfig(Pipeline):
    size: int = Field(20, ge=1, le=MAX_SIZE)
    surfaces: Surfaces = Field(frozenset(get_args(Surface)), min_length=1)
    exclude_current: bool = True
    candidates: int = Field(100, ge=1, le=1000)
    max_items: int = Field(1_000_000, ge=10)
    item_idle_days: float = Field(180, gt=0)
    seed: int = Field(0, ge=0)
    variants: dict[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")], Variant] = {}
    sessions: SessionConfig = SessionConfig()
    baskets: BasketsConfig = BasketsConfig()
    rules: RulesConfig = RulesConfig()
    feedback: FeedbackConfig = FeedbackConfig()
    models: ModelsConfig = ModelsConfig()
    trainer: TrainerConfig = TrainerConfig()

    @field_validator("variants")
    @classmethod
    def _leave_room_for_default(cls, variants: dict[str, Variant]) -> dict[str, Variant]:
        if "default" in variants or sum(variant.share for variant in variants.values()) > 1 + 1e-9:
            raise ValueError("the shares may add up to 1 at most, and the name default is kept for the rest")
        return variants

    @property
    def plans(self) -> dict[str, Plan]:
        """By variant."""
        changes = {name: variant.model_dump(exclude_unset=True) for name, variant in self.variants.items()}
        return {"default": self.plan} | {name: self.model_copy(update=own).plan for name, own in changes.items()}

    @property
    def stages(self) -> set[str]:
        """The models that run, in any variant and on any surface."""
        stages = {"popular", *(["basket-lstm"] if "next_order" in self.surfaces else [])} - self.without
        return stages.union(*(plan.stages for plan in self.plans.values() if "next_item" in self.surfaces))

    @property
    def proposers(self) -> set[str]:
        return {name for plan in self.plans.values() for name in plan.proposers}
