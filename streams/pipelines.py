"""Which models make a `next_item` list, and the variants of an experiment."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from models.config import Config, Listed
from models.registry import MODELS, names_of

_SCORING = names_of("online", "sequence", "family")
_RERANKERS = frozenset(names_of("reranker"))


def _one_of(names: list[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(f"{name} is not one of {', '.join(names)}")
        return name

    return AfterValidator(check)


SERVABLE = ["default", *_SCORING, *names_of("ranker", "reranker")]
Scorers = Annotated[frozenset[Annotated[str, _one_of(_SCORING)]], Listed]


class Plan(NamedTuple):
    alone: str | None
    """The model that ranks by itself, in place of the funnel."""
    stages: frozenset[str]
    proposers: dict[str, float]
    """The sources of candidates, with their votes."""
    ranker: str


class Pipeline(Config):
    model: Annotated[str, _one_of(SERVABLE)] = "default"
    """A ranker's or a re-ranker's name stands for the funnel that ends in it."""
    ranker: Annotated[str, _one_of(names_of("ranker"))] = "ltr"
    sources: Scorers = frozenset()
    scorers: Scorers = frozenset()
    without: Annotated[frozenset[Annotated[str, _one_of([*MODELS][1:])]], Listed] = frozenset()

    @property
    def plan(self) -> Plan:
        if self.model in _SCORING:
            return Plan(self.model, frozenset({self.model, "popular"}), {}, self.ranker)
        ranker = self.model if self.model in names_of("ranker") else self.ranker
        rerankers = _RERANKERS if self.model == "default" else _RERANKERS & {self.model}
        usual = names_of("online", "sequence")
        stages = frozenset({*usual, *self.sources, *self.scorers, ranker, *rerankers}) - self.without
        proposing = stages & {*self.sources, *(name for name in usual if MODELS[name].votes)}
        return Plan(None, stages, {name: MODELS[name].votes or 1 for name in MODELS if name in proposing}, ranker)


class Variant(Pipeline):
    """What it does not set is as in `default`."""

    share: float = Field(ge=0, le=1)
