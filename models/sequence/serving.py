"""Serving a sequence model one step per event."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from models.arrays import Array, kernel
from models.history import LINE, Moment
from models.neighbours import NeighbourIndex
from models.queries import Queries, long_term_begin
from models.selection import Shortlist, best_of
from models.sequence.base import SequenceModel, State
from models.sequence.inputs import MAX_STEPS, context_of, spans
from models.vocabulary import Vocabulary

CACHED_SESSIONS = 20_000
_LENGTH_CLASSES = (2, 6, 18)


@dataclass(slots=True)
class _Session:
    lines: bytes
    start: int
    profile: bytes
    steps: int = 0
    vector: Array | None = None
    memory: Array | None = None
    query: Array | None = None
    """After the last of `lines`."""
    waiting: list[int] = field(default_factory=list)
    """The queries of this batch that need the session advanced."""

    def leads_to(self, lines: bytes, start: int, profile: bytes) -> bool:
        return start == self.start and profile == self.profile and lines.startswith(self.lines)


class SequenceServer:
    """One version of one model, with the states of recent sessions. A state that is missing is rebuilt."""

    features = ("score", "log_probability", "known", "like_current")

    def __init__(self, model: SequenceModel, centroids: Array | None, dtype: torch.dtype) -> None:
        self.model = model.eval().requires_grad_(False)
        self._vectors = model.all_targets().numpy()
        self._index = None if centroids is None else NeighbourIndex(self._vectors, centroids)
        if model.tied and not model.side.shape[1]:  # The table then differs from the vectors only in length.
            model.ids.weight.data = torch.from_numpy(self._vectors)
        self.model.to(dtype)
        self._sessions: OrderedDict[int, _Session] = OrderedDict()

    @torch.inference_mode()
    def encode(self, moments: Sequence[Moment], queries: Queries) -> Array:
        """Each query's vector."""
        histories = queries.histories
        start = np.maximum(histories.start, histories.end - MAX_STEPS)
        encoded = np.empty((len(start), self._vectors.shape[1]), np.float32)
        if not (sessions := self._find_sessions(moments, start - histories.begin, encoded)):
            return encoded
        items = self.model.vocabulary.find(histories.lines["item"])
        latest = np.array([session.waiting[-1] for session in sessions])
        if fresh := [i for i, session in enumerate(sessions) if session.vector is None]:
            at = latest[fresh]
            begin, profile = long_term_begin(histories)[at], histories.profile[at]
            ids = histories.lines["session"].copy()
            context = context_of(items, ids, begin, histories.start[at], profile, torch.device("cpu"))
            for i, vector in zip(fresh, self.model.begin(context).vector.numpy(), strict=True):
                sessions[i].vector = vector

        first = start[latest] + [session.steps for session in sessions]
        lengths = histories.end[latest] - first
        # Sessions with few and with many new steps go separately, so that little is padding.
        classes = np.searchsorted(_LENGTH_CLASSES, lengths, side="right") * (len(sessions) > 16)
        for length_class in set(classes.tolist()):
            members = np.flatnonzero(classes == length_class)
            group = [sessions[i] for i in members.tolist()]
            asked, rows = np.array([(query, row) for row, one in enumerate(group) for query in one.waiting]).T
            steps = (histories.end - start - 1)[asked] - np.array([session.steps for session in group])[rows]
            encoded[asked] = self._advance(group, items, first[members], lengths[members])[rows, steps]
        for session, query in zip(sessions, latest.tolist(), strict=True):
            session.query = encoded[query].copy()
        return encoded

    def retrieve(self, encoded: Array, depth: int, vocabulary: Vocabulary, exact: bool) -> Shortlist:
        """The items are numbered by `vocabulary`."""
        if exact or self._index is None:
            found = best_of(encoded @ self._vectors.T, depth)
        else:
            found = self._index.search(encoded, depth)
        return Shortlist(vocabulary.find(self.model.vocabulary.keys[found.items]), found.scores)

    def describe(self, encoded: Array, current: Array, candidates: Array, out: Array) -> None:
        """`current` and `candidates` are keys."""
        find = self.model.vocabulary.find
        _describe(self._vectors, encoded, find(current), find(candidates), out)

    def forget(self, user: int) -> None:
        self._sessions.pop(user, None)

    def clear(self) -> None:
        self._sessions.clear()

    def _find_sessions(self, moments: Sequence[Moment], starts: Array, encoded: Array) -> list[_Session]:
        """Those that must be advanced. A query for a history that has not changed is answered in `encoded`."""
        cache, sessions, size = self._sessions, [], LINE.itemsize
        for query, (moment, start) in enumerate(zip(moments, starts.tolist(), strict=True)):
            user, lines, profile = moment.user, moment.lines[: moment.end * size], moment.profile
            session = cache.pop(user, None)
            if not (session and session.leads_to(lines, start, profile)):
                session = _Session(lines, start, profile)
            elif len(lines) == len(session.lines) and not session.waiting:
                encoded[query], cache[user] = session.query, session
                continue
            if not session.waiting:
                sessions.append(session)
            session.lines = lines
            session.waiting.append(query)
            cache[user] = session
        while len(cache) > CACHED_SESSIONS:
            cache.popitem(last=False)
        return sessions

    def _advance(self, sessions: list[_Session], items: Array, first: Array, lengths: Array) -> Array:
        steps = [session.steps for session in sessions]
        vector = np.array([session.vector for session in sessions])
        memory = np.zeros((len(sessions), max(steps), self.model.memory_width), vector.dtype)
        if memory.size:
            for row, session in enumerate(sessions):
                if session.memory is not None:
                    memory[row, : session.steps] = session.memory
        state = State(torch.from_numpy(vector), torch.from_numpy(memory), torch.tensor(steps))
        inputs = torch.from_numpy(spans(items, first, lengths)[0])
        encoded, vector, memory = (t.numpy() for t in self.model.advance(state, inputs, torch.from_numpy(lengths)))
        for row, (session, length) in enumerate(zip(sessions, lengths.tolist(), strict=True)):
            session.vector, session.steps, session.waiting = vector[row].copy(), session.steps + length, []
            if memory.size:
                new = memory[row, :length]
                session.memory = new.copy() if session.memory is None else np.concatenate((session.memory, new))
        return encoded


@kernel
def _describe(vectors: Array, encoded: Array, current: Array, candidates: Array, out: Array) -> None:
    for query in range(len(candidates)):
        best = np.float32(-1e30)
        for c in range(candidates.shape[1]):
            item = candidates[query, c]
            if item:
                out[0, query, c], out[2, query, c] = _dot(vectors, item, encoded, query), 1
                out[3, query, c] = _dot(vectors, item, vectors, current[query])
                best = max(best, out[0, query, c])
        total = np.float32(1e-30)
        for c in range(candidates.shape[1]):
            if candidates[query, c]:
                total += np.exp(out[0, query, c] - best)
        floor = best + np.log(total) - 10
        for c in range(candidates.shape[1]):
            if candidates[query, c]:
                out[1, query, c] = 0.3 * max(out[0, query, c] - floor, 0)
                out[0, query, c] *= 0.2


@kernel
def _dot(left: Array, i: int, right: Array, j: int) -> np.float32:
    total = np.float32(0)
    for k in range(left.shape[1]):
        total += left[i, k] * right[j, k]
    return total
