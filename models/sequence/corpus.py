"""The replay buffer: recent lines of all users, cut into sessions for training."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.arrays import Array
from models.sequence.inputs import LONG_TERM_ITEMS, MAX_STEPS, Context, context_of, spans
from models.vocabulary import Vocabulary

_FIELDS = ("user", "session", "time", "item", "profile", "opens_event")
_PAST_COST = 0.25


class Batch(NamedTuple):
    context: Context
    items: Tensor
    lengths: Tensor
    steps: Tensor
    """Which entries of the flattened `items` have a target."""
    targets: Array
    currents: Array
    """The item just before each target."""


class Corpus:
    """Lines sorted by user and time, and the sessions among them that have something to predict."""

    def __init__(self, lines: dict[str, Array], long_term_ms: int, repeats: bool) -> None:
        """`lines` are in order of arrival. Without `repeats`, an item is never the target after itself."""
        by_time = np.argsort(lines["time"], kind="stable")
        # One plain sort of packed numbers is many times faster than a stable sort by user.
        low = np.uint64((1 << len(by_time).bit_length()) - 1)
        packed = np.sort((lines["user"][by_time] & ~low) | np.arange(len(by_time), dtype=np.uint64))
        arrival = by_time[packed & low]
        self.vocabulary = Vocabulary()
        self.items = self.vocabulary.add(lines["item"])[arrival]
        self.counts = np.bincount(self.items, minlength=len(self.vocabulary))
        self.sessions, user, time = (lines[field][arrival] for field in ("session", "user", "time"))

        opens = np.concatenate(([True], self.sessions[1:] != self.sessions[:-1]))
        self.is_target = ~opens & lines["opens_event"][arrival]
        if not repeats:
            self.is_target[1:] &= self.items[1:] != self.items[:-1]
        start = np.flatnonzero(opens)
        end = np.minimum(np.append(start[1:], len(opens)), start + MAX_STEPS + 1)
        before = np.concatenate(([0], np.cumsum(self.is_target)))
        useful = before[end] > before[start]
        start, end = start[useful], end[useful]

        # Time on one axis for all users, with users set far apart, finds every long-term history in one search.
        gaps = np.where(user[1:] == user[:-1], np.minimum(np.diff(time), long_term_ms), long_term_ms)
        axis = np.concatenate(([0], np.cumsum(gaps)))
        self.begin = np.minimum(np.searchsorted(axis, axis[start] - long_term_ms, side="right"), start)
        self.start, self.lengths, self.targets = start, end - start - 1, before[end] - before[start]
        self.work = self.targets + _PAST_COST * np.minimum(start - self.begin, LONG_TERM_ITEMS)
        """What training on each session costs, in targets."""
        self.arrival = arrival[end - 1]
        """Where each session's last line stands in the buffer."""
        self.profile = lines["profile"][arrival[start]]

    def batches(self, sessions: Array, targets: int, rng: np.random.Generator) -> list[Array]:
        """Groups sessions of about one length, so that little is padding, and shuffles the groups."""
        sessions = sessions[np.argsort(np.log(self.lengths[sessions]) + rng.uniform(0, 0.3, len(sessions)))]
        number = np.cumsum(self.targets[sessions]) // targets
        groups = [group for group in np.split(sessions, np.flatnonzero(np.diff(number)) + 1) if len(group)]
        return [groups[i] for i in rng.permutation(len(groups))]

    def batch(self, sessions: Array, items: Array, device: torch.device) -> Batch:
        """`items` is `self.items`, or the same lines in another vocabulary."""
        start, lengths = self.start[sessions], self.lengths[sessions]
        inputs, _ = spans(items, start, lengths)
        steps = np.flatnonzero(spans(self.is_target, start + 1, lengths)[0])
        targets, currents = spans(items, start + 1, lengths)[0].ravel()[steps], inputs.ravel()[steps]
        context = context_of(items, self.sessions, self.begin[sessions], start, self.profile[sessions], device)
        tensors = [torch.from_numpy(array).to(device) for array in (inputs, lengths, steps)]
        return Batch(context, tensors[0], tensors[1], tensors[2], targets, currents)


class LineBuffer:
    def __init__(self, capacity: int, fields: tuple[str, ...] = _FIELDS) -> None:
        self.capacity, self._fields = capacity, fields
        self._held: dict[str, Array] = {}
        self._waiting: list[Array] = []
        self._waiting_count = 0

    def add(self, rows: Array) -> None:
        self._waiting.append(rows)
        self._waiting_count += len(rows)
        if self._waiting_count > self.capacity // 4:
            self.lines()

    def forget(self, users: Array) -> None:
        if lines := self.lines():
            kept = ~np.isin(lines["user"], users)
            self._held = {field: column[kept] for field, column in lines.items()}

    def lines(self) -> dict[str, Array]:
        """The latest `capacity` lines, by field; no fields before the first line."""
        if self._waiting_count:
            for field in self._fields:
                held = [self._held[field]] if field in self._held else []
                self._held[field] = np.concatenate(held + [rows[field] for rows in self._waiting])[-self.capacity :]
        self._waiting, self._waiting_count = [], 0
        return self._held
