"""Firing the rules whose antecedent lies in a basket."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel, zeroed_slots
from models.baskets.window import MAX_BASKET, Chains, Window
from models.config.baskets import RulesConfig
from models.selection import Shortlist, empty_shortlist, order_best

ANCHORS = 8
"""Antecedents are drawn from this many of a basket's items."""


class _Tally(NamedTuple):
    """By slot. An item gets a slot when a rule first names it."""

    slots: Array
    items: Array
    counts: Array
    scores: Array
    counted: Array
    """The slots with a count."""


def fire(window: Window, baskets: Array, depth: int, config: RulesConfig) -> Shortlist:
    """The best absent consequents of the rules X → c, for X one or two of a basket's newest items.

    `baskets` holds item indices, newest first, and may hold 0. A confidence is n(X, c) / (n(X) + prior), counted over
    the newest orders with X's rarer item. An item scores the sum or the best of its confidences; ties go by lift.

    Agrawal and Srikant 1994, Fast Algorithms for Mining Association Rules.
    """
    shortlist = empty_shortlist(len(baskets), depth)
    # One more order may be read on top of each anchor's share.
    room = 2 + min(len(window.counts), config.reach + ANCHORS * MAX_BASKET + baskets.shape[1])
    items, counts, counted = np.zeros((3, room), np.int32)
    tally = _Tally(zeroed_slots(len(window.counts)), items, counts, np.zeros(room, np.float32), counted)
    _fire(window.chains, baskets, config.reach, config.prior, config.combine == "sum", tally, shortlist)
    return shortlist


@kernel
def _fire(
    chains: Chains, baskets: Array, reach: int, prior: float, add: bool, tally: _Tally, shortlist: Shortlist
) -> None:
    order, read, marks = np.zeros(len(tally.items), np.int32), np.zeros(reach, np.int32), np.zeros(reach, np.int32)
    for query in range(len(baskets)):
        # The basket's own items take the first slots, and the anchors the very first, rarest first.
        own = baskets[query][chains.counts[baskets[query]] > 0]
        anchors, used = min(ANCHORS, len(own)), len(own) + 1
        own[:anchors] = own[np.argsort(chains.counts[own[:anchors]], kind="mergesort")]
        for slot in range(1, used):
            tally.items[slot], tally.slots[own[slot - 1]] = own[slot - 1], slot

        budget = reach
        for a in range(anchors):
            count, share, at = 0, budget // (anchors - a), chains.last_of_item[own[a]]
            budget -= share
            while at and share > 0:
                if chains.lines[at]["item"]:
                    read[count], marks[count] = chains.lines[at]["basket"], 0
                    share -= chains.baskets[read[count]]["size"]
                    count += 1
                at = chains.lines[at]["before_of_item"]
            budget += max(share, 0)
            used = _score(chains, read[:count], marks, 0, prior, add, tally, used)
            for b in range(a + 1, anchors):
                used = _score(chains, read[:count], marks, 2 << b, prior, add, tally, used)

        tally.scores[: len(own) + 1] = 0
        _choose(chains, tally, used, order, shortlist.items[query], shortlist.scores[query])
        for slot in range(used):
            tally.slots[tally.items[slot]], tally.scores[slot] = 0, 0


@kernel
def _score(
    chains: Chains, read: Array, marks: Array, required: int, prior: float, add: bool, tally: _Tally, used: int
) -> int:
    """One antecedent's rules, over the baskets that have the `required` marks. Marks the anchors that they hold."""
    baskets = counted = 0
    for i in range(len(read)):
        if marks[i] & required == required:
            baskets += 1
            at = chains.baskets[read[i]]["last_line"]
            while at:
                item, at = chains.lines[at]["item"], chains.lines[at]["before_in_basket"]
                if item:
                    # Written without branches: whether an item is new cannot be predicted.
                    new = tally.slots[item] == 0
                    tally.slots[item] += used * new
                    tally.items[used] = item
                    used += new
                    slot = tally.slots[item]
                    marks[i] |= (slot <= ANCHORS) << min(slot, ANCHORS)
                    tally.counted[counted] = slot
                    counted += tally.counts[slot] == 0
                    tally.counts[slot] += 1
    for slot in tally.counted[:counted]:
        confidence = np.float32(tally.counts[slot] / (baskets + prior))
        tally.scores[slot] = tally.scores[slot] + confidence if add else max(tally.scores[slot], confidence)
        tally.counts[slot] = 0
    return used


@kernel
def _choose(chains: Chains, tally: _Tally, used: int, order: Array, items: Array, scores: Array) -> None:
    """At one confidence, the rarer consequent has the higher lift."""
    found = order_best(tally.scores[:used], len(items), order)
    least = max(tally.scores[order[found - 1]], np.float32(1e-30))
    slots = np.flatnonzero(tally.scores[:used] >= least)
    keys = tally.scores[slots].view(np.int32).astype(np.int64) * -(1 << 32) + chains.counts[tally.items[slots]]
    for rank, slot in enumerate(slots[np.argsort(keys, kind="mergesort")[: len(items)]]):
        items[rank], scores[rank] = tally.items[slot], tally.scores[slot]
