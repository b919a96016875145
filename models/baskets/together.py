"""Firing the rules whose antecedent lies in a basket."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel, zeroed_slots
from models.baskets.window import MAX_BASKET, Chains, Window
from models.config.baskets import AssociationConfig
from models.selection import Shortlist, empty_shortlist, order_best

ANCHORS = 12
"""Antecedents are drawn from this many of a basket's items."""


class Fired(NamedTuple):
    items: Array
    scores: Array
    ruled: Array
    """Whether a rule names the item, and not only a hint."""


class _Form(NamedTuple):
    reach: int
    prior: float
    adds: bool


class _Tally(NamedTuple):
    """By slot. An item gets a slot when it is first met."""

    slots: Array
    items: Array
    counts: Array
    squares: Array
    """Of confidences."""
    spare: Array


def fire(window: Window, baskets: Array, hints: Shortlist, depth: int, config: AssociationConfig) -> Fired:
    """The best absent consequents of the rules X → c, for X one or two of a basket's newest items.

    `baskets` holds item indices, newest first, and may hold 0. A confidence is n(X, c) / (n(X) + prior), counted over
    the newest orders with X's rarer item, and a hint's score counts as one more. An item's score is the root of the
    sum of their squares, or the best of them. Ties go by lift.

    Agrawal and Srikant 1994, Fast Algorithms for Mining Association Rules.
    """
    fired = Fired(*empty_shortlist(len(baskets), depth), np.zeros((len(baskets), depth), np.bool_))
    # One more order may be read on top of each anchor's share of the reach.
    most = config.reach + ANCHORS * MAX_BASKET + baskets.shape[1] + hints.items.shape[1]
    items, counts, spare = np.zeros((3, 2 + min(len(window.counts), most)), np.int32)
    tally = _Tally(zeroed_slots(len(window.counts)), items, counts, np.zeros(len(items), np.float32), spare)
    _fire(
        window.chains, baskets, hints, _Form(config.reach, float(config.prior), config.combine == "sum"), tally, fired
    )
    return fired


@kernel
def _fire(chains: Chains, baskets: Array, hints: Shortlist, form: _Form, tally: _Tally, fired: Fired) -> None:
    read, marks = np.zeros((2, min(form.reach, len(chains.baskets))), np.int32)
    for query in range(len(baskets)):
        # The basket's own items take the first slots, and the anchors the very first, rarest first.
        own = baskets[query][baskets[query] > 0]
        anchors, used = min(ANCHORS, len(own)), len(own) + 1
        own[:anchors] = own[np.argsort(chains.counts[own[:anchors]], kind="mergesort")]
        for slot in range(1, used):
            tally.items[slot], tally.slots[own[slot - 1]] = own[slot - 1], slot

        budget = form.reach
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
            for b in range(a, anchors):
                used = _count(chains, read[:count], marks, (b > a) * (2 << b), form, tally, used)

        ruled = used
        for rank in range(np.count_nonzero(hints.items[query])):
            used = _meet(tally, hints.items[query, rank], used)
            _vote(tally, tally.slots[hints.items[query, rank]], hints.scores[query, rank], form)
        tally.squares[: len(own) + 1] = 0
        for rank, slot in enumerate(_best(chains, tally, used, fired.items.shape[1])):
            fired.items[query, rank], fired.ruled[query, rank] = tally.items[slot], slot < ruled
            fired.scores[query, rank] = np.sqrt(tally.squares[slot])
        for slot in range(used):
            tally.slots[tally.items[slot]], tally.squares[slot] = 0, 0


@kernel
def _count(chains: Chains, read: Array, marks: Array, required: int, form: _Form, tally: _Tally, used: int) -> int:
    """One antecedent's rules, over the baskets that have the `required` marks. Marks the anchors that they hold."""
    baskets = counted = 0
    for i in range(len(read)):
        if marks[i] & required == required:
            baskets += 1
            at = chains.baskets[read[i]]["last_line"]
            while at:
                item, at = chains.lines[at]["item"], chains.lines[at]["before_in_basket"]
                if item:
                    used = _meet(tally, item, used)
                    slot = tally.spare[counted] = tally.slots[item]
                    marks[i] |= (slot <= ANCHORS) << min(slot, ANCHORS)
                    counted += tally.counts[slot] == 0
                    tally.counts[slot] += 1
    for slot in tally.spare[:counted]:
        _vote(tally, slot, tally.counts[slot] / (baskets + form.prior), form)
        tally.counts[slot] = 0
    return used


@kernel
def _meet(tally: _Tally, item: int, used: int) -> int:
    """Written without a branch: whether an item is new cannot be predicted."""
    new = tally.slots[item] == 0
    tally.slots[item] += used * new
    tally.items[used] = item
    return used + int(new)


@kernel
def _vote(tally: _Tally, slot: int, confidence: float, form: _Form) -> None:
    square = np.float32(confidence * confidence)
    tally.squares[slot] = tally.squares[slot] + square if form.adds else max(tally.squares[slot], square)


@kernel
def _best(chains: Chains, tally: _Tally, used: int, depth: int) -> Array:
    """At one confidence, the rarer consequent has the higher lift."""
    squares = tally.squares[:used]
    least = squares[tally.spare[order_best(squares, depth, tally.spare) - 1]]
    slots = np.flatnonzero(squares >= max(least, np.float32(1e-30)))
    keys = squares[slots].view(np.int32).astype(np.int64) * -(1 << 32) + chains.counts[tally.items[slots]]
    return slots[np.argsort(keys, kind="mergesort")[:depth]]
