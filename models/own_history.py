"""What a user's own history says about an item. Whether shoppers return to items is left to the ranker to learn."""

import numpy as np

from models.arrays import Array, kernel, zeroed_slots
from models.history import CART, PURCHASE
from models.online import compress
from models.queries import Queries, latest_distinct
from models.selection import Shortlist, empty_shortlist

_DEPTH = 24
_IN_SESSION, _BEFORE, _NEARNESS, _OPENED, _CARTED, _BOUGHT, _AGO = range(7)
_LINES, _REVISITS, _PAST, _IS_CART, _IS_PURCHASE, _JUST_RETURNED = range(7, 13)


class OwnHistory:
    features = (
        *("in_session", "before", "nearness", "opened_session", "carted", "bought", "ago"),
        *("session_length", "revisits", "history_length", "after_cart", "after_purchase", "just_returned"),
    )

    def retrieve(self, queries: Queries, depth: int) -> Shortlist:
        shortlist = empty_shortlist(len(queries.session), min(depth, _DEPTH))
        latest_distinct(queries.items, queries.histories.begin, queries.histories.end, shortlist.items)
        shortlist.scores[:] = 1 / np.arange(1, shortlist.scores.shape[1] + 1)
        return shortlist

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        _describe(queries, candidates, zeroed_slots(queries.known), out)
        compress(out[:_NEARNESS], 0.1)
        compress(out[_AGO], 3600)


@kernel
def _describe(queries: Queries, candidates: Array, slots: Array, out: Array) -> None:
    histories, items = queries.histories, queries.items
    for query in range(len(candidates)):
        begin, start, end = histories.begin[query], histories.start[query], histories.end[query]
        last = histories.lines[end - 1]
        for c in range(candidates.shape[1]):
            slots[candidates[query, c]] = c + 1
        for at in range(begin, end):
            line, c = histories.lines[at], slots[items[at]] - 1
            if items[at] and c >= 0:
                out[_IN_SESSION if at >= start else _BEFORE, query, c] += 1
                out[_NEARNESS, query, c] = 3 / (end - at + 1)
                out[_OPENED, query, c] += at == start
                out[_AGO, query, c] = (last["time"] - line["time"]) / 1000 if at < start else 0
                if line["kind"] == CART:
                    out[_CARTED, query, c] = 1
                elif line["kind"] == PURCHASE:
                    out[_CARTED, query, c], out[_BOUGHT, query, c] = 0, 1
        for c in range(candidates.shape[1]):
            slots[candidates[query, c]] = 0

        revisits, returned = 0, 0
        for at in range(start, end):
            returned = slots[items[at]] if items[at] else 0
            revisits += returned
            slots[items[at]] = 1
        for at in range(start, end):
            slots[items[at]] = 0
        length, past = 0.5 * np.log(end - start), 0.3 * np.log(1 + start - begin)
        for c in range(candidates.shape[1]):
            out[_LINES, query, c], out[_PAST, query, c] = length, past
            out[_REVISITS, query, c], out[_JUST_RETURNED, query, c] = 2 * revisits / (end - start), returned
            out[_IS_CART, query, c], out[_IS_PURCHASE, query, c] = last["kind"] == CART, last["kind"] == PURCHASE
