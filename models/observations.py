"""What the shared models need to know of an event, so that they can learn from it without the user's history."""

from typing import NamedTuple

import numpy as np

from models.arrays import Array, kernel
from models.history import DAY_MS, KIND_WEIGHTS, PROFILE_FIELDS, Histories

MAX_SESSION_PARTNERS = 20
MAX_EARLIER_PARTNERS = 6

ROW = np.dtype(
    [
        ("user", "<u8"),
        ("session", "<u8"),
        ("time", "<i8"),
        ("item", "<u8"),
        ("profile", "<u2", PROFILE_FIELDS),
        ("position", "<u2"),
        ("kind", "u1"),
        ("weight", "u1"),
        # The greatest weight that this user had already given the item, in three spans of time.
        ("had_in_session", "u1"),
        ("had_today", "u1"),
        ("had_long_term", "u1"),
        ("session_weight", "u1"),  # The greatest weight of any item in the session so far.
        ("opens_event", "?"),  # False for the later lines of an order.
        ("path_repeated", "?"),  # The user has already gone from the previous item to this one today.
        ("partners", "u1"),
    ]
)
"""One item of one event. This is a stored format."""

PARTNER = np.dtype([("item", "<u8"), ("steps", "u1"), ("in_session", "u1"), ("long_term", "u1")])
"""An item that came before a row's: how many events before, and its greatest weights. This is a stored format."""


class Observations(NamedTuple):
    rows: Array
    partners: Array
    """Each row's partners in turn, nearest first."""


class Lessons(NamedTuple):
    """Observations with item indices and ages: the argument of every `learn_many`."""

    rows: Array
    items: Array
    ages: Array
    """Seconds before `now`."""
    partners: Array
    partner_items: Array
    partner_rows: Array
    now: float
    known: int
    """The size of the vocabulary."""


def observe(histories: Histories) -> Observations:
    count = int((histories.end - histories.first).sum())
    rows = np.zeros(count, ROW)
    partners = np.zeros(count * (MAX_SESSION_PARTNERS + MAX_EARLIER_PARTNERS), PARTNER)
    used = _describe(histories, rows, partners)
    rows["profile"] = np.repeat(histories.profile, histories.end - histories.first, axis=0)
    return Observations(rows, partners[:used])


@kernel
def _describe(histories: Histories, rows: Array, partners: Array) -> int:
    lines, count, used = histories.lines, 0, 0
    for moment in range(len(histories.user)):
        for at in range(histories.first[moment], histories.end[moment]):
            row, line = rows[count], lines[at]
            row["user"], row["session"], row["time"] = histories.user[moment], line["session"], line["time"]
            row["item"], row["position"], row["kind"] = line["item"], line["position"], line["kind"]
            row["weight"] = KIND_WEIGHTS[line["kind"]]
            row["opens_event"] = at == histories.begin[moment] or lines[at - 1]["event"] != line["event"]
            _earlier_weights(histories, moment, at, rows[count:])
            row["partners"] = _partners(histories, moment, at, partners[used:])
            used += row["partners"]
            count += 1
    return used


@kernel
def _earlier_weights(histories: Histories, moment: int, at: int, rows: Array) -> None:
    lines, row, begin = histories.lines, rows[0], histories.begin[moment]
    for other in range(begin, histories.stop[moment]):
        if at <= other < histories.end[moment]:
            continue
        line = lines[other]
        weight, apart = KIND_WEIGHTS[line["kind"]], abs(line["time"] - row["time"])
        in_session = line["session"] == row["session"]
        if in_session:
            row["session_weight"] = max(row["session_weight"], weight)
        if line["item"] != row["item"]:
            continue
        if in_session:
            row["had_in_session"] = max(row["had_in_session"], weight)
        if in_session or apart < histories.long_term_ms:
            row["had_long_term"] = max(row["had_long_term"], weight)
        if apart < DAY_MS:
            row["had_today"] = max(row["had_today"], weight)
            if min(other, at) > begin and weight >= row["weight"] and lines[other - 1]["item"] == lines[at - 1]["item"]:
                row["path_repeated"] = True


@kernel
def _partners(histories: Histories, moment: int, at: int, partners: Array) -> int:
    lines, start = histories.lines, histories.start[moment]
    count, earlier = 0, 0
    for other in range(at - 1, histories.begin[moment] - 1, -1):
        line, in_session = lines[other], other >= start
        if not in_session and lines[at]["time"] - line["time"] >= histories.long_term_ms:
            break
        if line["item"] == lines[at]["item"]:
            continue
        slot = 0
        while slot < count and partners[slot]["item"] != line["item"]:
            slot += 1
        if slot == count:
            if count == MAX_SESSION_PARTNERS if in_session else earlier == MAX_EARLIER_PARTNERS:
                break
            partners[slot]["item"] = line["item"]
            partners[slot]["steps"] = min(lines[at]["position"] - line["position"], 255) if in_session else 255
            count += 1
            earlier += not in_session
        partner, weight = partners[slot], KIND_WEIGHTS[line["kind"]]
        partner["long_term"] = max(partner["long_term"], weight)
        if in_session:
            partner["in_session"] = max(partner["in_session"], weight)
    return count
