"""A version: the trained models that are served together."""

from typing import Any

import torch
from msgspec import Struct

from connectors.formats import Format, StoredArray, read_arrays
from models.dpg_fbe import Actor
from models.ltr import Ranker
from models.registry import MODELS
from models.sequence.base import SequenceModel
from models.sequence.serving import SequenceServer
from streams.config import EngineConfig
from streams.features import FEATURES, POLICY_ACTS_ON, POLICY_STATE


class Weights(Struct):
    settings: dict[str, Any]
    """The model's settings when it was trained, which may no longer be the configured ones."""
    arrays: dict[str, StoredArray]
    features: list[str] = []


class Version(Struct):
    number: int = 0
    models: dict[str, Weights] = {}


VERSION_FORMAT = Format("weights", 1, Version, compressed=True)


def settings_of(name: str, config: EngineConfig, weights: Weights | None = None) -> Any:
    configured = getattr(config.models, name.replace("-", "_"))
    return configured if weights is None else configured.model_validate(weights.settings)


def sequence_model(name: str, config: EngineConfig, weights: Weights | None) -> SequenceModel:
    model: SequenceModel = MODELS[name].load()(settings_of(name, config, weights))
    return model if weights is None else model.load(read_arrays(weights.arrays))


def ranker(config: EngineConfig, weights: Weights | None) -> Ranker:
    model = Ranker(settings_of("ltr", config, weights), FEATURES)
    return model if weights is None else model.load(read_arrays(weights.arrays), weights.features)


class Served:
    """A version made ready to score. Building one is slow, and touches nothing that is serving."""

    def __init__(self, version: Version, config: EngineConfig, exact: bool = False) -> None:
        """In float32, a matrix product's rounding depends on the size of the batch. `exact` scores do not."""
        self.number, self.exact, dtype = version.number, exact, torch.float64 if exact else torch.float32
        self.sequences: dict[str, SequenceServer] = {}
        self.ranker: Ranker | None = None
        self.policy: Actor | None = None
        for name, weights in version.models.items():
            if name in config.stages and MODELS[name].kind == "sequence":
                centroids = read_arrays(weights.arrays).get("centroids")
                self.sequences[name] = SequenceServer(sequence_model(name, config, weights), centroids, dtype)
        if "ltr" in config.stages and "ltr" in version.models:
            self.ranker = ranker(config, version.models["ltr"])
        if "dpg-fbe" in config.stages:
            self.policy = Actor(config.models.dpg_fbe, len(POLICY_STATE), len(POLICY_ACTS_ON)).to(dtype)

    @property
    def label(self) -> str:
        """The learned stages that a list passes through, and their version."""
        stages = [*sorted(self.sequences), *(["ltr"] if self.ranker else []), *(["dpg-fbe"] if self.policy else [])]
        return "+".join(["counts", *stages]) + f"@{self.number}"
