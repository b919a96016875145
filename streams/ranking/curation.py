"""The last step of every list: the shop's rules, and trending items to keep it full."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from models.arrays import Array, kernel
from models.baskets.orders import ORDER_LINE
from models.history import CLICK, LINE, PURCHASE, Moment
from models.lookalikes import NEW_UNTIL_EVENTS
from models.vocabulary import key_of
from streams.ranking.proposals import REASONS, Proposal, codes_of
from streams.replica import Replica

(_NEW_ARRIVAL,) = codes_of(["new_arrival"])
_NEW_SECONDS = 86_400
_OLD_ARRIVALS_ONE_IN = 16
_LEAST_SIZE_FOR_A_SLOT = 5
_RECENT_ITEMS = 1000
_SPARE_FILLERS, _FILLERS_PER_GROUP = 50, 3

Columns = tuple[list[str], list[float], list[str]]
"""A list's items, scores and reasons."""


class Brief(NamedTuple):
    """What a batch of lists is wanted for."""

    surface: str
    size: int
    moments: Sequence[Moment]
    excluded: Callable[[int], Iterable[int]] = lambda row: ()
    """The keys that a row must not hold."""
    checked: bool = False
    """Whether the proposal is already free of those."""
    barred: Array | None = None
    fills: bool = True
    turns: list[int] | None = None
    """`Curator.events_seen` as of each row, which must not get an item that came after it."""


class _Limits(NamedTuple):
    keys: Array
    barred: Array
    facets: Array
    caps: Array


class Curator:
    def __init__(self, replica: Replica) -> None:
        self.replica, self.config = replica, replica.config.rules
        self._recent: OrderedDict[str, int] = OrderedDict()
        """The latest items, which fill lists before the shared models have learned of them, and when each came."""
        self.events_seen = 0

    def saw(self, events: list[list[str]]) -> None:
        """Takes each event's items."""
        for turn, items in enumerate(events, self.events_seen):
            for item in items:
                self._recent.setdefault(item, turn)
            while len(self._recent) > _RECENT_ITEMS:
                self._recent.popitem(last=False)
        self.events_seen += len(events)

    def curate(self, proposal: Proposal, brief: Brief) -> list[Columns]:
        replica, size, rules = self.replica, brief.size, self.replica.rules
        proposal = self._with_new_arrivals(self._boosted(proposal), brief)
        hidden = self._hidden_kinds(brief.surface)
        barred = rules.barred if brief.barred is None else brief.barred
        top = Proposal(*(column[:, :size] for column in proposal))
        lists = list(zip(*self._columns(top), strict=True))
        if brief.checked and not hidden and not rules.caps.any():
            unfinished = np.flatnonzero(barred[top.items].any(1)).tolist()
        else:
            unfinished = list(range(len(lists)))
        limits = _Limits(replica.vocabulary.keys, barred, rules.facets, rules.caps)
        # The best few nearly always do, and the others cost a pass over the catalogue.
        fillers = (lambda: replica.popular.pool, cache(partial(self._fillers, barred, size))) if brief.fills else ()
        unlearned = cache(self._unlearned)
        for row in unfinished:
            unwanted = _unwanted(brief, row, hidden)
            picked, places = np.zeros(size, np.int32), np.zeros(size, np.int32)
            count = own = _pick(proposal.items[row], limits, unwanted, picked, places, 0)
            for items in fillers:
                count = _pick(items(), limits, unwanted, picked, places, count) if count < size else count
            _, scores, reasons = self._columns(Proposal(*(column[row, places[:own]] for column in proposal)))
            names = replica.names[picked[:count]].tolist()
            if count < size and brief.fills and brief.barred is None:
                turn, left_out = brief.turns[row] if brief.turns else self.events_seen, set(unwanted.tolist())
                latest = [name for name, key, came in unlearned() if came <= turn and key not in left_out]
                names += latest[: size - count]
            lists[row] = (names, scores + [0.0] * (len(names) - own), reasons + ["trending"] * (len(names) - own))
        return lists

    def _boosted(self, proposal: Proposal) -> Proposal:
        if not self.config.boost:
            return proposal
        scores = proposal.scores * np.exp(self.replica.rules.log_boost[proposal.items]) * (proposal.items > 0)
        return proposal._replace(scores=scores).reordered(np.argsort(-scores, axis=1, kind="stable"))

    def _with_new_arrivals(self, proposal: Proposal, brief: Brief) -> Proposal:
        """The last place goes to the best unclicked item: always on its first day, and now and then after that."""
        replica, last = self.replica, brief.size - 1
        if not (self.config.new_item_slot and replica.items and brief.size >= _LEAST_SIZE_FOR_A_SLOT and brief.fills):
            return proposal
        if not (proposal.reasons == _NEW_ARRIVAL).any():
            return proposal
        lucky = np.array([(moment.user + moment.end) % _OLD_ARRIVALS_ONE_IN == 0 for moment in brief.moments])
        since = np.where(lucky, -np.inf, replica.clock.elapsed - _NEW_SECONDS)
        proposal = Proposal(*(array.copy() for array in proposal))
        _lift_new(proposal, replica.popular.events, replica.popular.first_seen, since, last)
        return proposal

    def _hidden_kinds(self, surface: str) -> list[int]:
        settings = {CLICK: self.config.hide_viewed, PURCHASE: self.config.hide_bought}
        return [kind for kind, where in settings.items() if where is True or surface in (where or ())]

    def _fillers(self, barred: Array, size: int) -> Array:
        """Eligible items, popular ones first. Few enough that a list which the caps keep short is soon given up."""
        replica, ranked = self.replica, self.replica.by_popularity
        items = np.concatenate((ranked, np.arange(len(ranked) + 1, len(replica.vocabulary))))
        items = items[~barred[items]].astype(np.int32)
        if replica.rules.caps.any():
            items = items[_first_few(replica.rules.facets, items, size + _SPARE_FILLERS)]
        return items

    def _unlearned(self) -> list[tuple[str, int, int]]:
        """The eligible items that only this worker knows of so far, newest first, with their keys and turns."""
        replica, names = self.replica, list(reversed(self._recent))
        unknown = (name for name, index in zip(names, replica.index_of(names), strict=True) if not index)
        return [(name, key_of(name), self._recent[name]) for name in unknown if replica.rules.allows(name, None)]

    def _columns(self, proposal: Proposal) -> tuple[list[Any], list[Any], list[Any]]:
        scores, reasons = proposal.scores.astype(np.float64).round(5), REASONS.take(proposal.reasons)
        return self.replica.names.take(proposal.items).tolist(), scores.tolist(), reasons.tolist()


def _unwanted(brief: Brief, row: int, hidden: list[int]) -> Array:
    keys = np.fromiter(brief.excluded(row), np.uint64)
    if hidden:
        lines = np.frombuffer(brief.moments[row].lines, LINE)
        keys = np.concatenate((keys, *(lines["item"][lines["kind"] == kind] for kind in hidden)))
        if PURCHASE in hidden:
            keys = np.concatenate((keys, np.frombuffer(brief.moments[row].orders, ORDER_LINE)["item"]))
    return np.sort(keys)


@kernel
def _lift_new(proposal: Proposal, events: Array, first_seen: Array, since: Array, last: int) -> None:
    """Moves each list's best item that arrived after `since` up to the place `last`."""
    items, scores, reasons = proposal
    for row in range(len(items)):
        for place in range(items.shape[1]):
            item, score = items[row, place], scores[row, place]
            new = reasons[row, place] == _NEW_ARRIVAL and item and events[item] < NEW_UNTIL_EVENTS
            if new and first_seen[item] > since[row]:
                for at in range(place, last, -1):
                    items[row, at], items[row, at - 1] = items[row, at - 1], item
                    scores[row, at], scores[row, at - 1] = scores[row, at - 1], score
                    reasons[row, at], reasons[row, at - 1] = reasons[row, at - 1], _NEW_ARRIVAL
                break


@kernel
def _pick(items: Array, limits: _Limits, unwanted: Array, picked: Array, places: Array, count: int) -> int:
    """Adds to `picked[:count]` each item that the rules allow, notes its place in `items`, and returns the count."""
    for place in range(len(items)):
        item = items[place]
        if count == len(picked):
            break
        if not limits.barred[item] and _fits(item, limits, picked[:count]):
            at = np.searchsorted(unwanted, limits.keys[item])
            if at == len(unwanted) or unwanted[at] != limits.keys[item]:
                picked[count], places[count] = item, place
                count += 1
    return count


@kernel
def _first_few(facets: Array, items: Array, most: int) -> Array:
    """Marks the first few items of each group, and of those the first `most` of each category and brand, by hash."""
    counts, kept = np.zeros((2, 1 << 16), np.int32), np.zeros(len(items), np.bool_)
    for at in range(len(items)):
        group, both = facets[items[at], 0], facets[items[at], 1] ^ (facets[items[at], 2] >> np.uint64(16))
        counts[0, np.uint16(group)] += group != 0
        if counts[0, np.uint16(group)] <= _FILLERS_PER_GROUP:
            counts[1, np.uint16(both)] += both != 0
            kept[at] = counts[1, np.uint16(both)] <= _FILLERS_PER_GROUP * most
    return kept


@kernel
def _fits(item: int, limits: _Limits, picked: Array) -> bool:
    for facet in range(len(limits.caps)):
        if limits.facets[item, facet]:
            alike = 0
            for other in picked:
                alike += limits.facets[other, facet] == limits.facets[item, facet]
            if alike >= limits.caps[facet]:
                return False
    return item not in picked
