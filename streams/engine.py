"""The one engine behind the workers, `replay`, `evaluate` and `simulate`: records in, lists and state changes out."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from operator import itemgetter

import numpy as np

from connectors.lists import Recommendations
from models.history import Moment
from models.vocabulary import key_of
from streams.baskets.notes import Asker
from streams.baskets.surfaces import SURFACES_AFTER, BasketSurfaces
from streams.config import EngineConfig
from streams.logbook.journal import Journal
from streams.ranking.curation import Brief, Columns, Curator
from streams.ranking.funnel import Funnel, Ranked
from streams.ranking.proposals import Proposal
from streams.replica import Replica
from streams.users.feedback import Feedback
from streams.users.intake import Delivery, Intake, Trigger
from streams.users.sessions import current_items, session_and_position
from streams.versions import Served

log = logging.getLogger(__name__)

BATCH = 512
"""Lists are scored this many at a time at most: a larger batch's features fall out of the CPU's cache."""

Numbered = tuple[int, Recommendations]
"""A list, and its trigger's place in the batch."""


class Engine:
    """Reads the shared models and never changes them: they learn from checkpoints, so no list sees its future."""

    def __init__(self, config: EngineConfig, replica: Replica, served: Served, steers: bool = True) -> None:
        self.config, self.replica = config, replica
        self.funnel, self.curator = Funnel(config, replica, served, steers), Curator(replica)
        self.journal = Journal(self.funnel)
        self.feedback = Feedback(replica, self.journal.shown, self.journal.episodes)
        self.intake = Intake(config, self.feedback)
        self._baskets = BasketSurfaces(config, replica)

    @property
    def patience(self) -> int:
        """How many events may go by unlearned. Few, while each would still add much to what is known."""
        return 1 + self.replica.outcomes["accepted"] // 200

    def process(self, deliveries: Iterable[Delivery]) -> list[Recommendations]:
        triggers = self.intake.apply(deliveries)
        batches = (triggers[at : at + BATCH] for at in range(0, len(triggers) or 1, BATCH))
        return [made for batch in batches for made in self.recommend(batch)]

    def recommend(self, triggers: list[Trigger], ranked: Ranked | None = None) -> list[Recommendations]:
        """`ranked` is the caller's own ranking of every trigger, if it has one."""
        first_turn, variants = self.curator.events_seen, defaultdict(list)
        self.curator.saw([trigger.event.items for trigger in triggers])
        for i, trigger in enumerate(triggers):
            variants["default" if ranked else trigger.variant].append(i)
        lists: list[Numbered] = []
        for variant, places in variants.items() if "next_item" in self.config.surfaces else ():
            own = self._next_item([triggers[i] for i in places], [first_turn + i for i in places], variant, ranked)
            lists += [(places[i], made) for i, made in own]
        for surface in ("bought_together", "next_order"):
            lists += self._after_baskets(triggers, first_turn, surface) if surface in self.config.surfaces else ()
        self._forget(self.intake.forgotten)
        if triggers:
            self.journal.settle(triggers[-1].shard.pending)
        return [made for _, made in sorted(lists, key=itemgetter(0))]

    def basket_lists(self, askers: list[Asker], brief: Brief) -> tuple[list[Columns], str]:
        """The lists, and the models that made them."""
        surface, served, depth = brief.surface, self.funnel.served, max(brief.size, self.config.candidates)
        try:
            proposal = self._baskets.propose(surface, askers, served.baskets, depth)
        except Exception:
            if not self.replica.live:
                raise
            log.exception("could not make some %s lists, which get trending items", surface)
            proposal = Proposal.empty(len(askers), depth)
        held = [asker.basket if surface == "bought_together" else () for asker in askers]
        lists = self.curator.curate(proposal, brief._replace(excluded=lambda row: (*brief.excluded(row), *held[row])))
        return lists, f"{self._baskets.label(surface, served.baskets)}@{served.number}"

    def brief_for(self, moments: list[Moment], size: int | None = None, unwanted: Sequence[int] = ()) -> Brief:
        """For what the funnel proposes at these moments."""

        def excluded(row: int) -> Iterable[int]:
            return (*unwanted, *(current_items(moments[row]) if self.config.exclude_current else ()))

        return Brief("next_item", size or self.config.size, moments, excluded, checked=not unwanted)

    def label(self, variant: str) -> str:
        served, plan = self.funnel.served, self.funnel.plans[variant]
        return f"{plan.alone}@{served.number}" if plan.alone else served.label_for(plan.stages)

    def _next_item(
        self, triggers: list[Trigger], turns: list[int], variant: str, ranked: Ranked | None
    ) -> list[Numbered]:
        if not self.journal.is_open and all(trigger.event.silent for trigger in triggers):
            return []
        ids, logged = [_list_id(trigger, "next_item") for trigger in triggers], self.journal.threshold
        scored = [i for i, trigger in enumerate(triggers) if ranked or not trigger.event.silent or ids[i] < logged]
        ranked = ranked or self._rank([triggers[i].moment for i in scored], variant)
        try:
            self.journal.note(triggers, ids, ranked, {i: row for row, i in enumerate(scored)})
        except Exception:
            log.exception("could not log some lists for training")

        rows = [row for row, i in enumerate(scored) if not triggers[i].event.silent]
        heard, label, lists = [scored[row] for row in rows], self.label(variant), []
        if heard:
            proposal = Proposal(*(a if len(rows) == len(a) else a[rows] for a in ranked.proposal))
            brief = self.brief_for([triggers[i].moment for i in heard])._replace(turns=[turns[i] for i in heard])
            for i, columns in zip(heard, self.curator.curate(proposal, brief), strict=True):
                lists.append((i, _answer(triggers[i], ids[i], "next_item", columns, label)))
                self.feedback.listed(ids[i], columns[0])
        return lists

    def _after_baskets(self, triggers: list[Trigger], first_turn: int, surface: str) -> list[Numbered]:
        askers = {
            i: trigger.asker
            for i, trigger in enumerate(triggers)
            if trigger.asker and not trigger.event.silent and surface in SURFACES_AFTER[trigger.event.kind]
        }
        if not askers:
            return []
        asked = [triggers[i] for i in askers]
        moments, turns = [trigger.moment for trigger in asked], [first_turn + i for i in askers]
        brief = Brief(surface, self.config.size, moments, checked=True, turns=turns)
        lists, label = self.basket_lists([*askers.values()], brief)
        answers = (_answer(t, _list_id(t, surface), surface, own, label) for t, own in zip(asked, lists, strict=True))
        return list(zip(askers, answers, strict=True))

    def _rank(self, moments: list[Moment], variant: str) -> Ranked:
        """If the funnel fails, halves the batch until the fault is alone; its list is then left to be filled."""
        width = max(self.config.size, self.config.candidates)
        try:
            if moments:
                return self.funnel.rank(moments, self.config.size, self.funnel.plans[variant])
        except Exception:
            if not self.replica.live:  # Figures from a replay must come from the funnel, or not at all.
                raise
            if half := len(moments) // 2:
                halves = [self._rank(some, variant).proposal for some in (moments[:half], moments[half:])]
                return Ranked(Proposal(*map(np.concatenate, zip(*halves, strict=True))))
            log.exception("could not rank for one event, which gets trending items")
        return Ranked(Proposal.empty(len(moments), width))

    def _forget(self, users: set[int]) -> None:
        """After the batch's lists, since their last events may be in it."""
        if users:
            self.journal.forget(users)
            for server, user in product(self.funnel.served.servers.values(), users):
                server.forget(user)


def _list_id(trigger: Trigger, surface: str) -> int:
    return key_of(f"{trigger.event.user}\0{trigger.event.event_id}\0{surface}")


def _answer(trigger: Trigger, list_id: int, surface: str, columns: Columns, model: str) -> Recommendations:
    event, (session, position) = trigger.event, session_and_position(trigger.moment)
    (items, scores, reasons), name, variant = columns, list_id.to_bytes(8).hex(), trigger.variant
    made = Recommendations(
        name, surface, event.event_id, event.time, session, position, items, scores, reasons, model, variant
    )
    made.address_to(event.user)
    return made
