"""From histories to ranked items: retrieve, describe, rank, re-rank, then the policy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from models.arrays import Array
from models.fatigue import times_ignored
from models.fusion import Fusion
from models.history import Moment, stack
from models.lookalikes import Lookalikes
from models.own_history import OwnHistory
from models.queries import Queries, ask
from models.registry import MODELS
from models.selection import Shortlist
from models.slates import LOGGED_WIDTH, Slates, recent_history
from streams.config import EngineConfig
from streams.pipelines import Plan
from streams.ranking.features import Features
from streams.ranking.proposals import Proposal, codes_of
from streams.ranking.steering import Steering, steer
from streams.replica import Replica
from streams.versions import Served

_HISTORY_VOTES, _ALIKE_VOTES, _NEW_VOTES, _FILLER_VOTES = 1.0, 0.3, 0.3, 1e-5
_NEW_DEPTH = 3
_PADDING = -1e30
_MAX_FATIGUE = 10


class Scored(NamedTuple):
    """Per query, the candidates in the order of retrieval, padded with item 0."""

    queries: Queries
    items: Array
    features: Array
    """[feature, query, column]"""
    scores: Array
    """The ranker's."""


class Ranked(NamedTuple):
    proposal: Proposal
    columns: Array | None = None
    """Where each item of the proposal stands in `scored` and `steering`."""
    scored: Scored | None = None
    steering: Steering | None = None


class _Asked(NamedTuple):
    moments: Sequence[Moment]
    queries: Queries
    encoded: dict[str, Any]
    barred: Array
    fusion: Fusion


class Funnel:
    def __init__(self, config: EngineConfig, replica: Replica, served: Served, steers: bool = False) -> None:
        """Only a funnel whose lists reach shoppers `steers`: it lets the policy act and explore."""
        self.config, self.replica, self.served, self.steers = config, replica, served, steers
        self.features, self.plans = Features(config), config.plans
        self._history = OwnHistory()
        self._lookalikes: Lookalikes | None = None

    def rank(self, moments: Sequence[Moment], size: int, plan: Plan, barred: Array | None = None) -> Ranked:
        """`barred` marks the items that may not be listed, if these are more than the shop's rules say."""
        return self.rank_by_each(moments, size, [plan], barred)[0]

    @torch.inference_mode()
    def rank_by_each(
        self, moments: Sequence[Moment], size: int, plans: Sequence[Plan], barred: Array | None = None
    ) -> list[Ranked]:
        asked = self._ask(moments, size, plans, barred)
        return [
            self._alone(asked, p.alone) if p.alone else self._rank(asked, p, self._retrieve(asked, p)) for p in plans
        ]

    @torch.inference_mode()
    def rank_these(self, moment: Moment, plan: Plan, items: Array) -> Ranked:
        """The caller's own candidates, with the votes that retrieval gives them."""
        asked = self._ask([moment], len(items), [plan], None)
        found = self._alone(asked, plan.alone).proposal if plan.alone else self._retrieve(asked, plan)
        match = items[:, None] == found.items
        reasons = np.where(match.any(1), found.reasons[0, match.argmax(1)], codes_of(["requested"]))
        votes = np.maximum(match @ found.scores[0], found.scores[found.scores > 0].min(initial=1) / 2)
        return self._rank(asked, plan, Proposal(items[None], votes[None], reasons[None]))

    def slates(self, scored: Scored, rows: Array, columns: Array) -> Slates:
        """`columns` has a row for each of `rows`, or one for them all."""
        histories, cells = scored.queries.histories, (rows[:, None], columns)
        items, (history, ages) = scored.items[cells], recent_history(histories)
        features = scored.features.reshape(len(scored.features), -1)
        features = features.take(rows[:, None] * scored.items.shape[1] + columns, axis=1).transpose(1, 2, 0)
        keys, categories = self.replica.vocabulary.keys[items], self.replica.catalogue.side[items, 0]
        user = (histories.user[rows], histories.profile[rows], history[rows], ages[rows])
        return Slates(features, keys, categories, scored.scores[cells], *user)

    def _ask(self, moments: Sequence[Moment], size: int, plans: Sequence[Plan], barred: Array | None) -> _Asked:
        replica, config = self.replica, self.config
        queries = ask(stack(moments, config.sessions.long_term_ms), replica.vocabulary, replica.clock.elapsed)
        wanted = [name for name in self.served.servers if any(name in plan.stages for plan in plans)]
        try:
            encoded = {name: self.served.servers[name].encode(moments, queries) for name in wanted}
        except Exception:
            for server in self.served.servers.values():  # Some sessions may be half advanced.
                server.clear()
            raise
        fusion = Fusion(max(config.candidates, size), config.exclude_current)
        return _Asked(moments, queries, encoded, replica.rules.barred if barred is None else barred, fusion)

    def _retrieve(self, asked: _Asked, plan: Plan) -> Proposal:
        replica, queries, depth = self.replica, asked.queries, asked.fusion.count * 3 // 5 + 1
        sources = [
            (self._shortlist(asked, name, depth), votes, MODELS[name].reason)
            for name, votes in plan.proposers.items()
            if name in asked.encoded or name in replica.models
        ]
        sources.append((self._history.retrieve(queries, depth), _HISTORY_VOTES, "seen_before"))
        if replica.items:
            catalogue, events = replica.catalogue, replica.popular.events
            if not self._lookalikes or self._lookalikes.by_popularity is not replica.by_popularity:
                self._lookalikes = Lookalikes(catalogue, replica.by_popularity, events)
            known = self._lookalikes.known(queries, catalogue, asked.barred, depth // 3)
            new = self._lookalikes.new(queries, catalogue, asked.barred, events, _NEW_DEPTH)
            sources += [(known, _ALIKE_VOTES, "similar_items"), (new, _NEW_VOTES, "new_arrival")]
        return self._fuse(asked, sources)

    def _rank(self, asked: _Asked, plan: Plan, found: Proposal) -> Ranked:
        features = self._describe(asked, plan, found)
        scored = self._score(Scored(asked.queries, found.items, features, features[0]), plan)
        scores, steering = self._rerank(scored, plan), None
        if (ignored := features[self.features.rows["feedback"].start]).any():
            scores = scores - self.config.feedback.fatigue * np.clip(np.expm1(ignored) - 1, 0, _MAX_FATIGUE)
        if self.steers and "dpg-fbe" in plan.stages and self.replica.popular.has_sales:
            steering = steer(self.served.policy, self.config, self.replica, asked.queries, found.items, scores)
            scores = scores + steering.adjustments
        columns = np.argsort(-scores, axis=1)
        chances = torch.from_numpy(scores).softmax(1).numpy()
        return Ranked(found._replace(scores=chances).reordered(columns), columns, scored, steering)

    def _describe(self, asked: _Asked, plan: Plan, found: Proposal) -> Array:
        queries, items, rows = asked.queries, found.items, self.features.rows
        features = np.zeros((len(self.features.names), *items.shape), np.float32)
        features[rows["fusion"]] = np.log(found.scores + 1e-6) + 3
        keys_of = self.replica.vocabulary.keys.take
        if any(moment.ignored for moment in asked.moments):
            ignored, histories = features[rows["feedback"].start], queries.histories
            times_ignored(asked.moments, histories.lines["time"][histories.end - 1], keys_of(items), ignored)
            np.log1p(ignored, out=ignored)
        if not self.features.are_read:
            return features
        self._history.describe(queries, items, features[rows["history"]])
        self.replica.catalogue.describe(queries, items, features[rows["catalogue"]])
        for name, model in self.replica.models.items():
            if name in plan.stages and name not in asked.encoded:
                model.describe(queries, items, features[rows[name]])
        current, keys = keys_of(queries.session[:, 0]), keys_of(items)
        for name in plan.stages & asked.encoded.keys():
            self.served.servers[name].describe(asked.encoded[name], current, keys, features[rows[name]])
        return features

    def _score(self, scored: Scored, plan: Plan) -> Scored:
        """Until the ranker is trained, the votes are the scores."""
        served, scores = self.served, scored.scores
        if plan.ranker == "ltr" and served.ltr and "ltr" in plan.stages:
            values = torch.from_numpy(scored.features).flatten(1)
            scores = served.ltr.score_columns(values, served.exact).numpy().reshape(scores.shape)
        elif model := plan.ranker in plan.stages and served.slate_models.get(plan.ranker):
            slates = self.slates(scored, np.arange(len(scores)), np.arange(scores.shape[1])[None])
            scores = model.score(slates, served.exact)
        return scored._replace(scores=np.where(scored.items > 0, scores, np.float32(_PADDING)))

    def _rerank(self, scored: Scored, plan: Plan) -> Array:
        scores = scored.scores
        if model := "prm" in plan.stages and self.served.slate_models.get("prm"):
            scores, rows, best = scores.copy(), np.arange(len(scores)), best_columns(scores)
            scores[rows[:, None], best] = model.score(self.slates(scored, rows, best), self.served.exact)
        return scores

    def _alone(self, asked: _Asked, model: str) -> Ranked:
        """Trending items fill its list."""
        votes = {model: 1.0} if model in asked.encoded or model in self.replica.models else {}
        votes.setdefault("popular", _FILLER_VOTES if votes else 1)
        depth = asked.fusion.count
        sources = [(self._shortlist(asked, name, depth, True), votes[name], MODELS[name].reason) for name in votes]
        return Ranked(self._fuse(asked, sources))

    def _shortlist(self, asked: _Asked, name: str, depth: int, exact: bool = False) -> Shortlist:
        if name in asked.encoded:
            return self.served.servers[name].retrieve(asked.encoded[name], depth, self.replica.vocabulary, exact)
        return self.replica.models[name].retrieve(asked.queries, depth)

    @staticmethod
    def _fuse(asked: _Asked, sources: list[tuple[Shortlist, float, str]]) -> Proposal:
        shortlists, votes, reasons = zip(*sources, strict=True)
        merged = asked.fusion.merge(asked.queries, shortlists, votes, asked.barred)
        return Proposal(merged.items, merged.votes, codes_of(reasons).take(merged.sources))


def best_columns(scores: Array) -> Array:
    """What the re-ranker sees of each list."""
    return np.argsort(-scores, axis=1)[:, :LOGGED_WIDTH]
