"""Every model, by its public name. Classes are imported on demand, since listing them should not load torch."""

from importlib import import_module
from typing import Any, Literal, NamedTuple


class Entry(NamedTuple):
    kind: Literal["online", "sequence", "ranker"]
    """Online models learn from each event in every worker; the others come from the trainer."""
    path: str
    summary: str
    reason: str = ""
    """What a list says of an item that this model brought."""
    votes: float = 0
    """Its weight as a source of candidates; with none, it only scores."""

    def load(self) -> Any:
        module, _, name = self.path.rpartition(".")
        return getattr(import_module(f"models.{module}"), name)


MODELS = {
    "popular": Entry("online", "popular.Popular", "Trending items at four time scales", "trending", 0.5),
    "transitions": Entry("online", "transitions.Transitions", "What is viewed next", "viewed_next", 1.5),
    "rules": Entry("online", "rules.Rules", "Association rules: support, confidence, lift", "goes_with", 1),
    "item-knn": Entry("online", "item_knn.ItemKNN", "Item-based collaborative filtering", "similar_shoppers", 0.5),
    "online-mf": Entry("online", "online_mf.OnlineMF", "Matrix factorization, updated by each event", "your_taste"),
    "hrnn": Entry("sequence", "sequence.hrnn.HRNN", "Session and user GRUs", "your_session"),
    "sdm": Entry("sequence", "sequence.sdm.SDM", "Attention over the session and long-term history", "your_session", 2),
    "ltr": Entry("ranker", "ltr.Ranker", "A small network that ranks on every signal"),
    "dpg-fbe": Entry("ranker", "dpg_fbe.Actor", "The reinforcement-learning policy, applied last"),
}


def names_of(kind: str) -> list[str]:
    return [name for name, entry in MODELS.items() if entry.kind == kind]
