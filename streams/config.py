"""The settings of sessions, the funnel and the trainer."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from models.config import Config, Listed, ModelsConfig
from models.history import DAY_MS

Stage = Literal["transitions", "rules", "item-knn", "online-mf", "hrnn", "sdm", "ltr", "dpg-fbe"]
Servable = Literal["default", "popular", "transitions", "rules", "item-knn", "online-mf", "hrnn", "sdm"]


class SessionConfig(Config):
    gap_minutes: float = Field(10, gt=0)
    max_events: int = Field(50, ge=1, le=1000)
    long_term_days: float = Field(7, ge=0, le=3650)
    retention_days: float = Field(30, gt=0, le=3650)
    """How long an idle user is kept."""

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


class EngineConfig(Config):
    size: int = Field(20, ge=1, le=500)
    exclude_current: bool = True
    model: Servable = "default"
    without: Annotated[frozenset[Stage], Listed] = frozenset()
    candidates: int = Field(100, ge=1, le=1000)
    max_items: int = Field(1_000_000, ge=10)
    item_idle_days: float = Field(180, gt=0)
    seed: int = Field(0, ge=0)
    sessions: SessionConfig = SessionConfig()
    models: ModelsConfig = ModelsConfig()
    trainer: TrainerConfig = TrainerConfig()

    @property
    def stages(self) -> set[str]:
        """The models that run, beside `popular`, which always does."""
        return set(get_args(Stage)) - self.without if self.model == "default" else {self.model}
