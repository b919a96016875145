"""The ranker's inputs, by name. A model that is off or untrained leaves its features at 0."""

from models.catalogue import Catalogue
from models.own_history import OwnHistory
from models.registry import MODELS, names_of
from models.sequence.serving import SequenceServer

_GROUPS: dict[str, tuple[str, ...]] = {
    "fusion": ("log_votes",),
    "history": OwnHistory.features,
    "catalogue": Catalogue.features,
    **{name: MODELS[name].load().features for name in names_of("online")},
    **dict.fromkeys(names_of("sequence"), SequenceServer.features),
}

FEATURES = [f"{group}.{name}" for group, names in _GROUPS.items() for name in names]
ROWS = {
    group: slice(first := FEATURES.index(f"{group}.{names[0]}"), first + len(names)) for group, names in _GROUPS.items()
}

_SESSION = ("session_length", "revisits", "history_length", "after_cart", "after_purchase")
POLICY_STATE = [FEATURES.index(f"history.{name}") for name in _SESSION]
POLICY_ACTS_ON = [
    FEATURES.index(name)
    for name in ("catalogue.price_ratio", "popular.bought_share", "popular.share_2", "history.in_session")
]
