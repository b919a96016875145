"""The policy's part in a list: what it sees, in which sessions it acts, and what it adds to the scores."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch

from models.arrays import Array, under
from models.config.funnel import PolicyConfig
from models.dpg_fbe import Actor
from models.history import CART, PURCHASE
from models.pages import LEAST_RELEVANCE, LEVERS, REACH, STATES
from models.queries import Queries
from models.weights import load_weights
from streams.config import EngineConfig
from streams.replica import Replica

CONTROL, EXPLORING, ACTING = range(3)
_LEAST_CONTROL = 0.05
_NOISE = np.random.default_rng(0).standard_normal((4099, len(LEVERS))).astype(np.float32)


class Policy:
    def __init__(self, config: PolicyConfig, arrays: Mapping[str, Array]) -> None:
        self.actor = Actor(config, len(STATES), len(LEVERS)).requires_grad_(False)
        load_weights(self.actor, under("actor", arrays))
        self.share = float(arrays["share"][0])


class Steering(NamedTuple):
    """One row per query."""

    arms: Array
    state: Array
    action: Array
    relevance: Array
    """Each candidate's log-probability before the policy."""
    levers: Array
    """[query, candidate, lever]"""
    adjustments: Array


def steer(
    policy: Policy | None, config: EngineConfig, replica: Replica, queries: Queries, items: Array, scores: Array
) -> Steering:
    """With no policy yet, every session is in the control group."""
    relevance = np.maximum(torch.from_numpy(scores).log_softmax(1).numpy(), LEAST_RELEVANCE)
    state, levers = _observe(replica, queries, items, np.exp(relevance))
    arms, action = np.full(len(items), CONTROL), np.zeros((len(items), len(LEVERS)), np.float32)
    if policy:
        settings, last = config.models.dpg_fbe, queries.histories.lines[queries.histories.end - 1]
        lots = last["session"] / 2.0**64
        arms[lots < min(settings.explore + policy.share, 1 - _LEAST_CONTROL)] = ACTING
        arms[lots < settings.explore] = EXPLORING
        noise = settings.noise * _NOISE[last["event"] % len(_NOISE)] * (arms == EXPLORING)[:, None]
        action = (policy.actor(torch.from_numpy(state)).numpy() + noise).clip(-1, 1) * (arms != CONTROL)[:, None]
    return Steering(arms, state, action, relevance, levers, REACH * (levers @ action[:, :, None])[:, :, 0])


def _observe(replica: Replica, queries: Queries, items: Array, chances: Array) -> tuple[Array, Array]:
    """The values of `STATES` and of `LEVERS`."""
    histories, log_price, popular = queries.histories, replica.catalogue.log_price, replica.popular
    prices, session = log_price.take(items), log_price.take(queries.session)
    likely, current = _mean_price(prices, chances), queries.session[:, 0]
    own = _mean_price(np.hstack((session, log_price.take(queries.earlier))), 1)
    kinds = histories.lines["kind"][histories.end - 1]
    state = (
        np.log(histories.end - histories.start),
        0.5 * np.log1p(histories.start - histories.begin),
        kinds == CART,
        kinds == PURCHASE,
        session[:, 0],
        own,
        likely,
        popular.conversion(current),
        chances.max(1),
    )
    levers = (
        (prices - likely[:, None]) * (prices > 0),
        np.abs(prices - own[:, None]) * (prices > 0) * (own > 0)[:, None],
        popular.conversion(items),
        (items == queries.session.T[:, :, None]).any(0) & (items > 0),
    )
    return np.stack(state, -1, dtype=np.float32), np.stack(levers, -1, dtype=np.float32).clip(-4, 4)


def _mean_price(log_prices: Array, weights: Array | int) -> Array:
    """Of the known ones; 0 if there are none."""
    mean: Array = (log_prices * weights).sum(1) / (((log_prices > 0) * weights).sum(1) + 1e-9)
    return mean
