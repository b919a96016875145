"""Ranking what a user will order next."""

from typing import NamedTuple

import numpy as np
import torch

from models.arrays import Array
from models.baskets.habits import habits_of
from models.baskets.lstm import BasketLSTM
from models.baskets.orders import Pasts
from models.baskets.sales import Sales
from models.catalogue import Catalogue
from models.config.baskets import BasketsConfig
from models.config.funnel import LTRConfig
from models.ltr import PRIOR, Ranker
from models.selection import best_of
from models.vocabulary import Vocabulary

OWN, POPULAR, GUESSED = 64, 16, 16
"""Candidates from the user's orders, the best sellers, and the LSTM."""
RANKER = LTRConfig(layers=(32, 16), lr=0.004)
REASONS = ("trending", "your_orders", "buy_again")
_PERSONAL, _AGAIN = 1, 2

_UNITS = {
    **dict.fromkeys(("rate_2_orders", "rate_10_orders", "rate", "rate_20_days", "rate_120_days"), 0.05),
    **dict.fromkeys(("split_rate_fast", "split_rate_slow", "category"), 0.003),
    **dict.fromkeys(("share_fast", "share_medium", "share_slow", "split_share_medium", "split_share_slow"), 1e-4),
    **dict.fromkeys(("count", "orders_since", "orders_since_first", "quantity", "size", "sold"), 1),
    **dict.fromkeys(("days_since", "days_since_first", "interval", "last_interval", "category_days"), 2),
    **dict.fromkeys(("user_orders", "user_gap", "user_last_gap", "user_size"), 1),
    **dict.fromkeys(("due", "season", "lift"), 0.2),
    "lstm": 1e-4,
}
"""These features are given as a logarithm, which sets in at about this value."""
FEATURES = (*_UNITS, "bought", "user_repeats", "repeat_rate", "usual_quantity", "price", PRIOR)
_SCALES = 1 / np.array(list(_UNITS.values()), np.float32)[:, None, None]


class Shop(NamedTuple):
    vocabulary: Vocabulary
    catalogue: Catalogue
    sales: Sales


class Blend(NamedTuple):
    """The ranker has learned how far to trust this LSTM, so the two are trained and served as one."""

    lstm: BasketLSTM
    ranker: Ranker


class Described(NamedTuple):
    candidates: Array
    features: Array
    """[features, pasts, candidates]"""


class Ranking(NamedTuple):
    items: Array
    scores: Array
    reasons: Array
    """Positions in `REASONS`."""


def describe(pasts: Pasts, times: Array, shop: Shop, lstm: BasketLSTM | None, lines: int, least: int = 0) -> Described:
    """The candidates after each past, and their features. `times` set the season; `least` can widen the rows."""
    others, best = np.zeros((len(times), POPULAR + GUESSED), np.int32), shop.sales.pool[: POPULAR + GUESSED]
    others[:, : len(best)] = best
    if lstm is not None:
        items, lifts, chances = _guesses(pasts, shop, lstm)
        others[:, POPULAR:] = items[best_of(chances, GUESSED).items]
    habits = habits_of(pasts, shop.catalogue.side[:, 0], others, max(OWN, least - others.shape[1]), lines)
    candidates, bought = habits.candidates, habits.times_bought > 0
    sales = shop.sales.of(candidates, times)
    lift = chance = np.zeros(candidates.shape, np.float32)
    if lstm is not None:
        rows = lstm.vocabulary.find(shop.vocabulary.keys[candidates])
        lift, chance = (np.take_along_axis(table, rows, 1) * (rows > 0) for table in (lifts, chances))

    orders, span, user_lines, distinct, last_gap = habits.users
    gap = span / np.maximum(orders - 1, 1)
    interval = (habits.first_days - habits.days) / np.maximum(habits.times_bought - 1, 1)
    due = (habits.times_bought > 1) * (habits.days + gap) / (interval + 1)
    votes = (habits.strength + sales.shares[3]) * (1000 * sales.shares[3] + 0.01) ** 0.15
    columns = (
        *(*habits.rates, habits.category, *sales.shares),
        *(habits.times_bought, habits.orders, habits.first_orders, habits.quantity, habits.size, sales.sold),
        *(habits.days, habits.first_days, interval, habits.last_interval, habits.category_days),
        *(orders, gap, last_gap, user_lines / np.maximum(orders, 1)),
        *(due, sales.season, lift, chance),
        *(bought, 1 - distinct / np.maximum(user_lines, 1), 2 * sales.repeat_rate, 0.5 * sales.log_quantity),
        *(0.5 * shop.catalogue.log_price[candidates], np.log(votes + 1e-5)),
    )
    features = np.empty((len(FEATURES), *candidates.shape), np.float32)
    for feature, column in zip(features, columns, strict=True):
        feature[:] = column
    logged = features[: len(_UNITS)]
    np.multiply(np.log(logged * _SCALES + 1), 0.4, out=logged)
    return Described(candidates, features)


@torch.no_grad()
def rank(pasts: Pasts, times: Array, shop: Shop, blend: Blend | None, config: BasketsConfig, depth: int) -> Ranking:
    """A score is the item's expected share of the next order, among the candidates."""
    if blend and config.next_order == "basket-lstm":
        indices, chances = _probabilities(pasts, shop.vocabulary, blend.lstm)
        rows, scores = best_of(np.where(indices > 0, chances, -1), depth)
        return Ranking(indices[rows], np.maximum(scores, 0), np.full(rows.shape, _PERSONAL))

    candidates, features = describe(pasts, times, shop, blend.lstm if blend else None, config.user_lines, depth)
    logits = features[FEATURES.index(PRIOR)]
    if blend:
        columns = torch.from_numpy(features.reshape(len(FEATURES), -1)).to(blend.lstm.bias.device)
        logits = blend.ranker.score_columns(columns, exact=True).cpu().numpy().reshape(candidates.shape)
    logits = np.where(candidates > 0, logits.astype(np.float64), -np.inf)
    odds = np.exp(logits - logits.max(1, keepdims=True, initial=-1e30))
    scores = odds / np.maximum(odds.sum(1, keepdims=True), 1)
    reasons = np.where(features[FEATURES.index("bought")], _AGAIN, _PERSONAL * (features[FEATURES.index("lift")] > 1))
    best = np.argsort(-logits, axis=1, kind="stable")[:, :depth]
    return Ranking(*(np.take_along_axis(table, best, 1) for table in (candidates, scores, reasons)))


@torch.no_grad()
def _probabilities(pasts: Pasts, vocabulary: Vocabulary, lstm: BasketLSTM) -> tuple[Array, Array]:
    """The item index of each of the LSTM's rows, and its probability after each past."""
    return vocabulary.find(lstm.vocabulary.keys), lstm(pasts, vocabulary.keys).exp_().float().cpu().numpy()


def _guesses(pasts: Pasts, shop: Shop, lstm: BasketLSTM) -> tuple[Array, Array, Array]:
    """By row: the item index, the lift over the usual user, and the probability given what sells now.

    The LSTM's own sense of what sells is left out. It is stale in serving, and in training it lies in the future.
    """
    items, chances = _probabilities(pasts, shop.vocabulary, lstm)
    lifts = chances / (lstm.usual.float().cpu().numpy() + 1e-9)
    return items, lifts, lifts * shop.sales.shares(items)
