"""Ranking metrics, one value per list. A row is a list's labels in ranked order, and must hold a positive.

>>> labels = np.array([[0, 1, 2]])
>>> [round(metric(labels).item(), 4) for metric in (mrr, arp, ndcg)]
[0.5, 2.6667, 0.5869]
"""

import numpy as np

from models.arrays import Array


def ranked(labels: Array, scores: Array) -> Array:
    """Ties keep the order given, whatever their labels."""
    return np.take_along_axis(labels, np.argsort(-scores, axis=1, kind="stable"), axis=1)


def mrr(labels: Array) -> Array:
    return np.asarray(1 / (1 + (labels > 0).argmax(1)))


def arp(labels: Array) -> Array:
    """The average position of the relevant entries. Lower is better."""
    return np.asarray(labels @ np.arange(1, labels.shape[1] + 1) / labels.sum(1))


def ndcg(labels: Array, depth: int | None = None) -> Array:
    gains = np.exp2(labels, dtype=np.float64) - 1
    discounts = 1 / np.log2(2 + np.arange(labels.shape[1])[:depth])
    return np.asarray((gains[:, :depth] @ discounts) / (-np.sort(-gains)[:, :depth] @ discounts))


def standard_error(values: Array, users: Array) -> float:
    """Of the mean, taking users as independent, and not their lists."""
    totals = np.bincount(np.unique(users, return_inverse=True)[1], values - values.mean())
    return float(np.linalg.norm(totals)) / len(values)
