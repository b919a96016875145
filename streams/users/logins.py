"""Handing a visitor's history to the user who logs in. The two may live in different partitions.

    user's partition ── Claim ─▶ visitor's partition ── Handover ─▶ user's partition

An event with both ids makes this trip the first time, so that its own list already knows the session.
"""

import numpy as np

from connectors.clock import now_ms
from connectors.records import VISITOR, Claim, Event, Handover, Kind, merged
from models.history import DAY_MS, LINE
from streams.baskets import notes as baskets
from streams.config import EngineConfig
from streams.users.sessions import KEPT_CREDITS, KEPT_SEARCHES, USER_FORMAT, Login, Sessionizer, User

_EVER = -(2**62)
_KEPT_VISITORS = 200
_CLAIM_AGAIN_MS = 60_000
"""A user may log out, browse as the visitor, and log in again."""


class Logins:
    def __init__(self, config: EngineConfig, sessionizer: Sessionizer) -> None:
        self._config, self._sessionizer = config, sessionizer
        self._gap_ms = config.sessions.gap_ms

    def claim(self, user: User, event: Event) -> Claim | None:
        """In the user's partition, for an event with both ids."""
        visitor = f"{VISITOR}{event.anonymous_id}"
        if visitor not in user.visitors:
            return Claim(visitor, event.user, event.time, event)
        if event.kind is Kind.IDENTIFY or abs(event.time - user.visitors[visitor]) >= _CLAIM_AGAIN_MS:
            user.visitors[visitor] = event.time
            return Claim(visitor, event.user, event.time)
        return None

    def answer(self, visitor: User, claim: Claim) -> Handover | None:
        """In the visitor's partition."""
        login, times = visitor.login, np.frombuffer(visitor.lines, LINE)["time"]
        # One login dated far ahead would own the device until then.
        time = min(claim.time, max([now_ms(), *times[-1:].tolist()]) + DAY_MS)
        if login is None:
            visitor.login = login = Login(claim.claimant, _EVER, time)
        elif login.user == claim.claimant:
            login.until = max(login.until, time)
        elif time >= login.until:
            visitor.login = login = Login(claim.claimant, self._own_from(visitor, login, time), time)
            _take_traits(visitor)
        else:  # An earlier person's login, as from an import: what lies before it is not the later person's.
            earlier = Login(claim.claimant, login.after, time)
            login.after = min(max(login.after, time + self._gap_ms), login.until)
            _take_traits(visitor)
            return _release(claim.user, visitor, earlier, claim.event)
        return _release(claim.user, visitor, login, claim.event)

    def catch_up(self, visitor: User, event: Event) -> Handover | None:
        """Passes on a visitor's event that was overtaken by the login that followed it."""
        login = visitor.login
        if not (login and login.user and 0 <= login.until - event.time < DAY_MS):
            return None
        if event.time <= login.after:
            _take_traits(visitor)
        return _release(event.user, visitor, login, None)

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
        user.ignored, user.credits = user.ignored or visitor.ignored, (user.credits + visitor.credits)[-KEPT_CREDITS:]

    def _own_from(self, visitor: User, earlier: Login, time: int) -> int:
        """A second person gets the visitor's open session alone, and only if it began after the first had left."""
        lines = np.frombuffer(visitor.lines, LINE)
        lines = lines[lines["time"] <= time]
        if not len(lines) or time - lines["time"][-1] >= self._gap_ms:
            return time
        began = int(lines["time"][lines["session"] == lines["session"][-1]][0])
        return began - 1 if began - earlier.until >= self._gap_ms + _CLAIM_AGAIN_MS else time


def _release(name: str, visitor: User, login: Login, event: Event | None) -> Handover | None:
    """Takes out of `visitor` what belongs to the login's user, and drops what is older."""
    lines = np.frombuffer(visitor.lines, LINE)
    first, end = np.searchsorted(lines["time"], (login.after, login.until), side="right")
    state = _take_traits(visitor)
    state.lines, visitor.lines = lines[first:end].tobytes(), lines[end:].tobytes()
    if event is None and state == User():
        return None
    return Handover(login.user, name, login.until, USER_FORMAT.encode(state), event)


def _take_traits(visitor: User) -> User:
    """Moves out what, unlike the history, has no time by which to tell whose it is."""
    taken, blank = User(), User()
    for field in ("profile", "tokens", "ratings", "searches", "ignored", "credits", "orders", "cart"):
        setattr(taken, field, getattr(visitor, field))
        setattr(visitor, field, getattr(blank, field))
    return taken
