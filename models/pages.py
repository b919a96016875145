"""A page as the policy sees it: candidates with a relevance and a few levers, of which the first are shown."""

import torch
from torch import Tensor

STATES = (
    *("session_length", "history_length", "after_cart", "after_purchase"),
    *("current_price", "own_price", "likely_price", "current_conversion", "confidence"),
)
LEVERS = ("price", "price_distance", "conversion", "in_session")
REACH = 3.0
"""What an action of 1 adds to a candidate's logit, per unit of a lever."""
LEAST_RELEVANCE = -30.0
CANDIDATES = 100
MOST_SHOWN = 20
SUMMARY = 4 + 2 * len(LEVERS)


def summary(relevance: Tensor, levers: Tensor, shown: Tensor) -> Tensor:
    """What a model of the shopper needs to know of the pages that show each row's first `shown` candidates."""
    ranks = torch.arange(MOST_SHOWN, device=shown.device)
    relevance, levers = relevance[:, :MOST_SHOWN].clamp(min=-12), levers[:, :MOST_SHOWN]
    seen = (ranks < shown[:, None]) / torch.log2(2 + ranks)
    wanted = seen * (relevance / 2).exp()
    by_place, by_appeal = (weights / (weights.sum(1, keepdim=True) + 1e-9) for weights in (seen, wanted))
    means = [(weights[:, :, None] * levers).sum(1) for weights in (by_place, by_appeal)]
    totals = (seen.sum(1) / 5, (by_place * relevance).sum(1) / 3, wanted.sum(1), (seen * relevance.exp()).sum(1))
    return torch.cat((*means, torch.stack(totals, 1)), dim=1)


def imagined_summary(relevance: Tensor, levers: Tensor, shown: Tensor, action: Tensor) -> Tensor:
    """The same for the pages that `action` would have made of these candidates."""
    best = (relevance + REACH * (levers @ action[:, :, None])[:, :, 0]).topk(MOST_SHOWN).indices
    return summary(relevance.gather(1, best), levers.take_along_dim(best[:, :, None], 1), shown)
