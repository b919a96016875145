"""Sessions as tensors, cut from flat histories by the same code in training and serving."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.arrays import Array, kernel
from models.queries import latest_distinct

MAX_STEPS = 64
"""A session has at most 50 events, but orders can make it longer than this many items."""
PAST_SESSIONS = 3
PAST_STEPS = 4
LONG_TERM_ITEMS = 20


class Context(NamedTuple):
    """What is known of a user when a session starts."""

    past: Tensor
    """[users, PAST_SESSIONS, PAST_STEPS]: the ends of the latest sessions, oldest first."""
    past_lengths: Tensor
    long_term: Tensor
    """[users, LONG_TERM_ITEMS]: the latest distinct items, padded with 0."""
    profile: Tensor


def context_of(
    items: Array, sessions: Array, begin: Array, start: Array, profile: Array, device: torch.device
) -> Context:
    """`items` and `sessions` describe lines, of which `begin[i]:start[i]` are user i's long-term history."""
    past = np.zeros((len(begin), PAST_SESSIONS, PAST_STEPS), np.int32)
    lengths = np.zeros((len(begin), PAST_SESSIONS), np.int32)
    long_term = np.zeros((len(begin), LONG_TERM_ITEMS), np.int32)
    _past_sessions(items, sessions, begin, start, past, lengths)
    latest_distinct(items, begin, start, long_term)
    return Context(*(torch.from_numpy(a.astype(np.int64)).to(device) for a in (past, lengths, long_term, profile)))


def spans(values: Array, first: Array, lengths: Array) -> tuple[Array, Array]:
    """Row i is `lengths[i]` values from `first[i]`, padded with 0. Also returns which entries are not padding."""
    steps = np.arange(lengths.max())
    real = steps < lengths[:, None]
    return values.take(first[:, None] + steps, mode="clip").astype(np.int64) * real, real


@kernel
def _past_sessions(items: Array, sessions: Array, begin: Array, start: Array, past: Array, lengths: Array) -> None:
    for user in range(len(begin)):
        end = start[user]
        for slot in range(PAST_SESSIONS - 1, -1, -1):
            first = end
            while first > begin[user] and sessions[first - 1] == sessions[end - 1]:
                first -= 1
            lengths[user, slot] = length = min(end - first, PAST_STEPS)
            for step in range(length):
                past[user, slot, step] = items[end - length + step]
            end = first
