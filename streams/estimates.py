"""Ratios with 95% intervals. One user's events are alike, so users are what counts as independent."""

import numpy as np
from msgspec import Struct

from models.arrays import Array


class Estimate(Struct):
    value: float | None
    ci95: float | None
    """Half the width of the 95% interval."""


def ratio(products: Array, top: int, bottom: int) -> Estimate:
    """Σ v[top] / Σ v[bottom], given Σ v vᵀ over users' totals v, of which v[0] is 1."""
    users, total = products[0, 0], products[0, bottom]
    if total <= 0:
        return Estimate(None, None)
    value = float(products[0, top] / total)
    if users < 2:
        return Estimate(round(value, 4), None)
    residual = products[top, top] - 2 * value * products[top, bottom] + value**2 * products[bottom, bottom]
    error = np.sqrt(users / (users - 1) * max(residual, 0)) / total
    return Estimate(round(value, 4), round(1.96 * float(error), 4))


def mean(values: Array, users: Array) -> Estimate:
    owners = np.unique(users, return_inverse=True)[1]
    counts = np.bincount(owners)
    totals = np.stack((np.ones(len(counts)), np.bincount(owners, values), counts))
    return ratio(totals @ totals.T, 1, 2)
