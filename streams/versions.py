"""A version: the trained models that are served together."""

from typing import Any

import torch
from msgspec import Struct

from connectors.formats import Format, StoredArray, read_arrays
from models.baskets.next_order import Blend
from models.ltr import Ranker
from models.rankers.base import SlateModel
from models.rankers.building import slate_model
from models.registry import MODELS, names_of
from models.sequence.base import SequenceModel
from models.sequence.serving import SequenceServer
from models.serving import Server
from streams.baskets.surfaces import trained_from
from streams.config import EngineConfig
from streams.ranking.features import Features
from streams.ranking.steering import Policy


class Weights(Struct):
    settings: dict[str, Any]
    """The model's settings when it was trained, which may no longer be the configured ones."""
    arrays: dict[str, StoredArray]
    features: list[str] = []


class Version(Struct):
    number: int = 0
    models: dict[str, Weights] = {}


VERSION_FORMAT = Format("weights", 2, Version, compressed=True)


def settings_of(name: str, config: EngineConfig, weights: Weights | None = None) -> Any:
    configured = getattr(config.models, name.replace("-", "_"))
    return configured if weights is None else configured.model_validate(weights.settings)


def sequence_model(name: str, config: EngineConfig, weights: Weights | None) -> SequenceModel:
    model: SequenceModel = MODELS[name].load()(settings_of(name, config, weights))
    return model if weights is None else model.load(read_arrays(weights.arrays))


def ranker(config: EngineConfig, weights: Weights | None) -> Ranker:
    model = Ranker(settings_of("ltr", config, weights), Features(config).names)
    return model if weights is None else model.load(read_arrays(weights.arrays), weights.features)


class Served:
    """A version made ready to score. Building one is slow, and touches nothing that is serving."""

    def __init__(self, version: Version, config: EngineConfig, exact: bool = False) -> None:
        """In float32, a matrix product's rounding depends on the size of the batch. `exact` scores do not."""
        self.number, self.exact = version.number, exact
        self.servers: dict[str, Server] = {}
        self.ltr: Ranker | None = None
        self.slate_models: dict[str, SlateModel] = {}
        self.policy: Policy | None = None
        self.baskets: Blend | None = None
        self.trained = frozenset(version.models.keys() & config.stages)
        for name in sorted(self.trained):
            self._load(name, version.models[name], config)
        self.label = self.label_for(config.plan.stages)

    @property
    def policy_share(self) -> float:
        """The share of sessions that the policy has won; 0 while it is on trial."""
        return self.policy.share if self.policy else 0.0

    def label_for(self, stages: frozenset[str]) -> str:
        """The learned stages that a list passes through, and their version. An untrained policy is neutral."""
        active = (self.trained | {"dpg-fbe"}) & stages
        order = names_of("sequence", "family") + names_of("ranker", "reranker")
        return "+".join(["counts", *(name for name in order if name in active)]) + f"@{self.number}"

    def _load(self, name: str, weights: Weights, config: EngineConfig) -> None:
        kind, settings, arrays = MODELS[name].kind, settings_of(name, config, weights), read_arrays(weights.arrays)
        if kind == "sequence":
            model, dtype = sequence_model(name, config, weights), torch.float64 if self.exact else torch.float32
            self.servers[name] = SequenceServer(model, arrays.get("centroids"), dtype)
        elif name == "ltr":
            self.ltr = ranker(config, weights)
        elif name == "dpg-fbe":
            self.policy = Policy(settings, arrays)
        elif kind in ("ranker", "reranker"):
            self.slate_models[name] = slate_model(name, settings, Features(config).names, arrays, weights.features)
        elif kind == "basket":
            self.baskets = trained_from(weights)
        elif kind == "family" or config.models.item_knn.fitted:
            from models.family.serving import family_server  # Loading the family's libraries takes a second.

            self.servers[name] = family_server(name, settings, arrays, self.exact)
