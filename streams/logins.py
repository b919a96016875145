"""Handing a visitor's history to the user who logs in. The two may live in different partitions.

    user's partition ── Claim ─▶ visitor's partition ── Handover ─▶ user's partition

An event with both ids makes this trip the first time, so that its own list already knows the session.
"""

import numpy as np

from connectors.records import VISITOR, Claim, Event, Handover, Kind, merged
from models.history import LINE
from streams.baskets import notes as baskets
from streams.config import EngineConfig
from streams.sessions import KEPT_SEARCHES, USER_FORMAT, Login, Sessionizer, User

_KEPT_VISITORS = 200
_CLAIM_AGAIN_MS = 60_000
"""A user may log out, browse as the visitor, and log in again."""


class Logins:
    def __init__(self, config: EngineConfig, sessionizer: Sessionizer) -> None:
        self._config, self._sessionizer = config, sessionizer
        self._gap_ms = round(config.sessions.gap_minutes * 60_000)

    def claim(self, user: User, event: Event) -> Claim | None:
        """In the user's partition, for an event with both ids."""
        visitor = f"{VISITOR}{event.anonymous_id}"
        if visitor not in user.visitors:
            return Claim(visitor, event.user, event.time, event)
        if event.kind is Kind.IDENTIFY or event.time - user.visitors[visitor] >= _CLAIM_AGAIN_MS:
            user.visitors[visitor] = max(event.time, user.visitors[visitor])
            return Claim(visitor, event.user, event.time)
        return None

    def answer(self, visitor: User, claim: Claim) -> Handover | None:
        """In the visitor's partition."""
        login = visitor.login
        if login is None:
            visitor.login = Login(claim.claimant, -(2**62), claim.time)
        elif login.user == claim.claimant:
            login.until = max(login.until, claim.time)
        elif claim.time >= login.until:
            visitor.login = Login(claim.claimant, self._own_from(visitor, login, claim.time), claim.time)
            _take_traits(visitor)
        else:  # A login that a later one has overtaken.
            return Handover(claim.claimant, claim.user, claim.time, b"", claim.event)
        return self.release(claim.user, visitor, claim.event)

    def release(self, name: str, visitor: User, event: Event | None = None) -> Handover | None:
        """Takes out of `visitor` whatever belongs to the user who last logged in."""
        assert visitor.login
        login, lines = visitor.login, np.frombuffer(visitor.lines, LINE)
        first, end = np.searchsorted(lines["time"], (login.after, login.until), side="right")
        state = _take_traits(visitor)
        state.lines, visitor.lines = lines[first:end].tobytes(), lines[end:].tobytes()
        if event is None and state == User():
            return None
        return Handover(login.user, name, login.until, USER_FORMAT.encode(state), event)

    def receive(self, user: User, handover: Handover) -> None:
        """Back in the user's partition. The shared models have counted these events already."""
        user.visitors[handover.visitor] = max(handover.time, user.visitors.pop(handover.visitor, 0))
        user.visitors = dict(list(user.visitors.items())[-_KEPT_VISITORS:])
        visitor = USER_FORMAT.decode(handover.state) if handover.state else User()
        lines = np.frombuffer(visitor.lines, LINE)
        if user.forgotten is not None and (lines["time"] <= user.forgotten).any():
            visitor = User(lines=lines[lines["time"] > user.forgotten].tobytes())
        if visitor.lines:
            user.lines = self._sessionizer.merge(user.lines, visitor.lines)
        if visitor.profile:
            user.set_profile(merged(visitor.profile, user.profile or {}))
        baskets.merge(user, visitor, self._config.baskets)
        user.add_ratings(visitor.ratings)
        user.searches = (*user.searches, *visitor.searches)[-KEPT_SEARCHES:]
        user.ignored, user.credits = user.ignored or visitor.ignored, user.credits + visitor.credits

    def _own_from(self, visitor: User, earlier: Login, time: int) -> int:
        """A second person gets the visitor's open session alone, and only if it began after the first had left."""
        lines = np.frombuffer(visitor.lines, LINE)
        lines = lines[lines["time"] <= time]
        if not len(lines) or time - lines["time"][-1] >= self._gap_ms:
            return time
        began = int(lines["time"][lines["session"] == lines["session"][-1]][0])
        return began - 1 if began - earlier.until >= self._gap_ms + _CLAIM_AGAIN_MS else time


def _take_traits(visitor: User) -> User:
    """Moves out what, unlike the history, has no time by which to tell whose it is."""
    taken, blank = User(), User()
    for field in ("profile", "tokens", "ratings", "searches", "ignored", "credits", "orders", "cart"):
        setattr(taken, field, getattr(visitor, field))
        setattr(visitor, field, getattr(blank, field))
    return taken
