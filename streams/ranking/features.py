"""The ranker's inputs, by name. A model that is off or untrained leaves its features at 0."""

from models.catalogue import Catalogue
from models.own_history import OwnHistory
from models.registry import MODELS, SLATE_MODELS, names_of
from models.sequence.serving import SequenceServer
from streams.config import EngineConfig


class Features:
    def __init__(self, config: EngineConfig) -> None:
        groups: dict[str, tuple[str, ...]] = {
            "fusion": ("log_votes",),
            "history": OwnHistory.features,
            "feedback": ("ignored",),
            "catalogue": Catalogue.features,
            **{name: MODELS[name].load().features for name in names_of("online")},
            **dict.fromkeys(names_of("sequence"), SequenceServer.features),
        }
        if family := [name for name in names_of("family") if name in config.stages]:
            from models.family.serving import FamilyServer  # Loading the family's libraries takes a second.

            groups |= dict.fromkeys(family, FamilyServer.features)
        self.are_read = bool(config.stages & {"ltr", *SLATE_MODELS})
        if not self.are_read:
            groups = {group: groups[group] for group in ("fusion", "feedback")}
        self.names: list[str] = []
        self.rows: dict[str, slice] = {}
        for group, names in groups.items():
            self.rows[group] = slice(len(self.names), len(self.names) + len(names))
            self.names += [f"{group}.{name}" for name in names]
