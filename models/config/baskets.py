"""The settings of the surfaces `bought_together` and `next_order`."""

from typing import Literal

from pydantic import Field

from models.config.base import Config
from models.history import DAY_MS


class AssociationConfig(Config):
    combine: Literal["sum", "best"] = "sum"
    """An item's score, from the confidences of the rules that name it. `best` is the textbook form."""
    prior: float = Field(10, ge=0, le=1e6)
    """Added to an antecedent's count, so that a rule seen once is not taken as certain."""
    reach: int = Field(8000, ge=100, le=10_000_000)
    """The order lines read for one list."""
    sessions: float = Field(0.35, ge=0, le=100)
    """The weight of the pairs seen in sessions, which know more than the orders do where few visitors buy."""


class BasketsConfig(Config):
    retention_days: float = Field(400, gt=0, le=3650)
    """How long orders are kept."""
    user_lines: int = Field(1000, ge=1, le=10_000)
    window_lines: int = Field(2_000_000, ge=100, le=500_000_000)
    """The latest order lines of all users, which rules are counted over and `basket-lstm` trains on."""
    cart_days: float = Field(7, gt=0, le=3650)
    next_order: Literal["default", "basket-lstm"] = "default"
    rules: AssociationConfig = AssociationConfig()

    @property
    def retention_ms(self) -> int:
        return round(self.retention_days * DAY_MS)

    @property
    def cart_ms(self) -> int:
        return round(self.cart_days * DAY_MS)


class BasketLSTMConfig(Config):
    width: int = Field(64, ge=4, le=1024)
    form: Literal["residual", "published"] = "residual"
    """`residual` adds the output vectors of the items read to the LSTM's output, so that repeats need no learning."""
    window: int = Field(8, ge=1, le=100)
    """The baskets read."""
    items: int = Field(4096, ge=2, le=100_000)
    """The best sellers that it knows."""
    dropout: float = Field(0.2, ge=0, lt=1)
    lr: float = Field(0.01, gt=0)
    passes: int = Field(4, ge=1)
    """Training examples drawn for each new one."""
