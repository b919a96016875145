"""The settings of the learned models. They live apart from the models so that reading settings needs no torch."""

from models.config.base import Config, Listed
from models.config.baskets import BasketLSTMConfig
from models.config.family import FamilyConfig
from models.config.funnel import FunnelConfig
from models.config.rankers import RankersConfig

__all__ = ["Config", "Listed", "ModelsConfig"]


class ModelsConfig(FunnelConfig, RankersConfig, FamilyConfig):
    """One field per model, under its public name with _ for -."""

    basket_lstm: BasketLSTMConfig = BasketLSTMConfig()
