"""From histories to ranked items: retrieve, describe, rank, then the policy."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from models.arrays import Array
from models.fusion import Candidates, Fusion
from models.history import Moment, stack
from models.own_history import OwnHistory
from models.queries import Queries, ask
from models.registry import MODELS
from models.selection import Shortlist
from streams.config import EngineConfig
from streams.features import FEATURES, POLICY_ACTS_ON, POLICY_STATE, ROWS
from streams.replica import Replica
from streams.versions import Served

_HISTORY_VOTES = 1.0
_FILLER_VOTES = 1e-5


class Ranked(NamedTuple):
    """Per query, candidates in their final order, padded with item 0."""

    items: Array
    scores: Array
    reasons: Array
    columns: Array
    """Where each stands in `features`."""
    features: Array | None
    """[feature, query, column]"""


class Funnel:
    def __init__(self, config: EngineConfig, replica: Replica, served: Served) -> None:
        self.config, self.replica, self.served = config, replica, served
        self._stages = config.stages | {"popular"}
        self._history = OwnHistory()

    def rank(self, moments: Sequence[Moment], size: int, model: str = "default") -> Ranked:
        return self.rank_by_each(moments, size, [model])[0]

    @torch.inference_mode()
    def rank_by_each(self, moments: Sequence[Moment], size: int, models: Sequence[str]) -> list[Ranked]:
        """`default` is the whole funnel. Any other model ranks alone, with trending items to fill its list."""
        replica = self.replica
        queries = ask(stack(moments, self.config.sessions.long_term_ms), replica.vocabulary, replica.clock.elapsed)
        encoded = {name: server.encode(queries) for name, server in self.served.sequences.items()}
        fusion = Fusion(max(self.config.candidates, size), self.config.exclude_current)
        return [
            self._pipeline(queries, encoded, fusion)
            if model == "default"
            else self._alone(model, queries, encoded, fusion)
            for model in models
        ]

    def _pipeline(self, queries: Queries, encoded: dict[str, Array], fusion: Fusion) -> Ranked:
        candidates, reasons = self._retrieve(queries, encoded, fusion)
        features = self._describe(queries, encoded, candidates)
        scores = self._score(features).masked_fill(torch.from_numpy(candidates.items == 0), -1e30)
        chances = scores.softmax(1).float().numpy()
        columns = np.argsort(-scores.float().numpy(), axis=1)
        cells = columns + np.arange(0, columns.size, columns.shape[1])[:, None]
        items, sources = candidates.items.take(cells), candidates.sources.take(cells[:, : fusion.count])
        return Ranked(items, chances.take(cells), reasons.take(sources), columns, features)

    def _retrieve(self, queries: Queries, encoded: dict[str, Array], fusion: Fusion) -> tuple[Candidates, Array]:
        names = [name for name in MODELS if MODELS[name].votes and (name in encoded or self._is_online(name))]
        depth = fusion.count * 3 // 5 + 1
        shortlists = [self._shortlist(name, queries, encoded, depth) for name in names]
        shortlists.append(self._history.retrieve(queries, depth))
        votes = [MODELS[name].votes for name in names] + [_HISTORY_VOTES]
        reasons = np.array([MODELS[name].reason for name in names] + ["seen_before"], object)
        return fusion.merge(queries, shortlists, votes, self.replica.catalogue.withdrawn), reasons

    def _describe(self, queries: Queries, encoded: dict[str, Array], candidates: Candidates) -> Array:
        items, keys = candidates.items, self.replica.vocabulary.keys
        features = np.zeros((len(FEATURES), *items.shape), np.float32)
        features[ROWS["fusion"]] = np.log(candidates.votes + 1e-6) + 3
        self._history.describe(queries, items, features[ROWS["history"]])
        self.replica.catalogue.describe(queries, items, features[ROWS["catalogue"]])
        for name, model in self.replica.models.items():
            if name in self._stages:
                model.describe(queries, items, features[ROWS[name]])
        for name, server in self.served.sequences.items():
            server.describe(encoded[name], keys[queries.session[:, 0]], keys.take(items), features[ROWS[name]])
        return features

    def _score(self, features: Array) -> torch.Tensor:
        served, values = self.served, torch.from_numpy(features)
        scores: torch.Tensor = values[ROWS["fusion"].start]
        if served.ranker is not None:
            scores = served.ranker.score_columns(values.flatten(1), served.exact).view_as(scores)
        if served.policy is not None:
            scores = scores + served.policy.adjustments(values[:, :, 0][POLICY_STATE].T, values[POLICY_ACTS_ON])
        return scores

    def _alone(self, model: str, queries: Queries, encoded: dict[str, Array], fusion: Fusion) -> Ranked:
        names = [model, "popular"] if model in encoded or model in self.replica.models else ["popular"]
        shortlists = [self._shortlist(name, queries, encoded, fusion.count, exact=True) for name in names]
        votes = [1, _FILLER_VOTES][: len(names)]
        items, scores, sources = fusion.merge(queries, shortlists, votes, self.replica.catalogue.withdrawn)
        reasons = np.array([MODELS[name].reason for name in names], object)
        return Ranked(items, scores, reasons.take(sources), sources, None)

    def _shortlist(
        self, name: str, queries: Queries, encoded: dict[str, Array], depth: int, exact: bool = False
    ) -> Shortlist:
        if name in encoded:
            return self.served.sequences[name].retrieve(encoded[name], depth, self.replica.vocabulary, exact)
        return self.replica.models[name].retrieve(queries, depth)

    def _is_online(self, name: str) -> bool:
        return name in self._stages and name in self.replica.models
