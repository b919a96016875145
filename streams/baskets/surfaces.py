"""The lists of `bought_together` and `next_order`, before the shop's rules."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from connectors.formats import read_arrays
from connectors.records import Kind
from models.arrays import under
from models.baskets.lstm import BasketLSTM
from models.baskets.next_order import FEATURES, RANKER, REASONS, Blend, Shop, rank
from models.baskets.orders import ORDER_LINE, pasts_of
from models.baskets.together import fire
from models.config.baskets import BasketLSTMConfig
from models.history import DAY_MS
from models.ltr import Ranker
from models.queries import SESSION_ITEMS
from models.rules import Rules
from models.selection import empty_shortlist
from streams.baskets.notes import Asker
from streams.config import EngineConfig
from streams.ranking.proposals import Proposal, codes_of
from streams.replica import Replica

if TYPE_CHECKING:
    from streams.versions import Weights

SURFACES_AFTER = {Kind.CART: ("bought_together",), Kind.PURCHASE: ("bought_together", "next_order")}
_MOST_AT_ONCE = 256


def blend_from(weights: "Weights") -> Blend:
    arrays = read_arrays(weights.arrays)
    lstm = BasketLSTM(BasketLSTMConfig.model_validate(weights.settings), arrays["lstm.keys"])
    ranker = Ranker(RANKER, FEATURES).load(under("ranker", arrays), weights.features)
    return Blend(lstm.load(under("lstm", arrays)), ranker)


def trained_from(weights: "Weights") -> Blend:
    """In float64, so that a score does not depend on the size of its batch."""
    blend = blend_from(weights)
    blend.lstm.double()
    return blend


def shop_of(replica: Replica) -> Shop:
    return Shop(replica.vocabulary, replica.catalogue, replica.baskets.sales)


class BasketSurfaces:
    def __init__(self, config: EngineConfig, replica: Replica) -> None:
        self.config, self.replica = config.baskets, replica

    def propose(self, surface: str, askers: Sequence[Asker], trained: Blend | None, depth: int) -> Proposal:
        proposal = Proposal.empty(len(askers), depth)
        for at in range(0, len(askers), _MOST_AT_ONCE):
            some = askers[at : at + _MOST_AT_ONCE]
            made = self._together(some, depth) if surface == "bought_together" else self._next(some, trained, depth)
            for whole, part in zip(proposal, made, strict=True):
                whole[at : at + len(some), : part.shape[1]] = part
        return proposal

    def label(self, surface: str, trained: Blend | None) -> str:
        if surface == "bought_together":
            return "rules"
        if trained is None:
            return "counts"
        return "counts+basket-lstm+ltr" if self.config.next_order == "default" else "basket-lstm"

    def _together(self, askers: Sequence[Asker], depth: int) -> Proposal:
        keys = np.zeros((len(askers), max(SESSION_ITEMS, *(len(asker.basket) for asker in askers))), np.uint64)
        for row, asker in zip(keys, askers, strict=True):
            row[: len(asker.basket)] = asker.basket[::-1]
        baskets, config = self.replica.vocabulary.find(keys), self.config.rules
        hints = empty_shortlist(len(askers), 0)
        if config.sessions and isinstance(pairs := self.replica.models.get("rules"), Rules):
            hints = pairs.partners(baskets[:, :SESSION_ITEMS].copy(), depth + SESSION_ITEMS)
            hints.scores[:] *= config.sessions
        items, scores, ruled = fire(self.replica.baskets.window, baskets, hints, depth, config)
        return Proposal(items, scores, codes_of(["goes_with", "bought_together"])[ruled.view(np.uint8)])

    def _next(self, askers: Sequence[Asker], trained: Blend | None, depth: int) -> Proposal:
        shop = shop_of(self.replica)
        pasts = pasts_of([self._believed(asker) for asker in askers], shop.vocabulary)
        times = np.array([asker.time for asker in askers])
        items, scores, reasons = rank(pasts, times, shop, trained, self.config, depth)
        return Proposal(items, scores, codes_of(REASONS)[reasons])

    def _believed(self, asker: Asker) -> bytes:
        """An order with a date far ahead would stay the newest, and make all the others look old."""
        times = np.frombuffer(asker.orders, ORDER_LINE)["time"]
        latest = max(asker.time, self.replica.clock.time) + DAY_MS
        return asker.orders[: int(np.searchsorted(times, latest, side="right")) * ORDER_LINE.itemsize]
