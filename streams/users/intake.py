"""What each record does to its user's state."""

import logging
from collections.abc import Iterable

import msgspec

from connectors.errors import StreamrecError
from connectors.records import (
    FORGET,
    IMPRESSION,
    SEARCH,
    TRIGGERS,
    VISITOR,
    Claim,
    Erasure,
    Event,
    Forwarded,
    Handover,
    ItemUpdate,
    Record,
    Rejected,
    UserUpdate,
    id_of,
    merged,
)
from connectors.wire import to_wire
from models.history import Moment
from models.vocabulary import key_of
from streams.baskets import notes as baskets
from streams.config import EngineConfig
from streams.messages import Source
from streams.users.feedback import Feedback
from streams.users.logins import Logins
from streams.users.sessions import KEPT_SEARCHES, MAX_PROFILE_BYTES, Sessionizer, User
from streams.users.shard import Shard

log = logging.getLogger(__name__)

_MAX_QUERY_LENGTH = 200

Outcome = str | Rejected | None
"""None for what is not an input record, and for an event that is counted when it comes back from a login."""


class Delivery(msgspec.Struct, gc=False):
    shard: Shard
    record: Record
    source: Source
    offset: int


class Trigger(msgspec.Struct, gc=False):
    shard: Shard
    event: Event
    moment: Moment
    variant: str
    revenue: float
    asker: baskets.Asker | None
    """After a cart event or a purchase."""


class Intake:
    def __init__(self, config: EngineConfig, feedback: Feedback) -> None:
        self.config, self._feedback = config, feedback
        self.forgotten: set[int] = set()
        """The users that the latest `apply` has erased."""
        self.sessionizer = Sessionizer(config.sessions)
        self._logins = Logins(config, self.sessionizer)
        self._triggers: list[Trigger] = []

    def apply(self, deliveries: Iterable[Delivery]) -> list[Trigger]:
        """Changes the shards, and counts every input record under exactly one outcome."""
        self._triggers, self.forgotten = [], set()
        for delivery in deliveries:
            shard, record, source, offset = msgspec.structs.astuple(delivery)
            try:
                outcome = self._apply(shard, record)
            except StreamrecError:
                raise
            except Exception as error:
                log.exception("failed on %s[%d] offset %d", source.topic, source.partition, offset)
                content = getattr(record, "event", None) or record
                content = to_wire(content) if isinstance(content, Event) else content
                outcome = Rejected("internal_error", repr(error)[:300], None, msgspec.json.encode(content))
            if isinstance(outcome, Rejected):
                shard.pending.dead_letters.append((source, offset, outcome))
                outcome = f"rejected:{outcome.reason}"
            if outcome:
                shard.pending.outcomes[outcome] += 1
        return self._triggers

    def _apply(self, shard: Shard, record: Record) -> Outcome:
        if isinstance(record, Event):
            return self._event(shard, shard.user(record.user), record)
        match record:
            case ItemUpdate():
                shard.pending.items.append(record)
                return "accepted"
            case UserUpdate():
                return self._update(shard, shard.user(record.user), record)
            case Claim():
                shard.pending.users[record.user] = visitor = shard.user(record.user)
                return self._send(shard, self._logins.answer(visitor, record))
            case Handover():
                return self._handover(shard, shard.user(record.user), record)
            case Erasure():
                self._forget(shard, record.user, shard.user(record.user), record.time)
                return None
        return record if isinstance(record, Rejected) else "skipped"

    def _send(self, shard: Shard, record: Forwarded | None) -> Outcome:
        if record and shard.holds(record.user):
            return self._apply(shard, record)
        shard.pending.forwarded += [record] if record else []
        return None

    def _event(self, shard: Shard, user: User, event: Event) -> Outcome:
        if event.kind is FORGET:
            return self._forget_event(shard, user, event)
        if user.forgotten is not None and event.time <= user.forgotten:
            if event.anonymous_id:
                self._send(shard, Erasure(VISITOR + event.anonymous_id, user.forgotten))
            return "skipped"
        claim = self._logins.claim(user, event) if event.anonymous_id else None
        if claim and claim.event:
            return self._send(shard, claim)
        shard.pending.users[event.user] = user
        if claim:
            self._send(shard, claim)
        if not (user.remember_impression if event.kind is IMPRESSION else user.remember)(event.event_id):
            return "duplicate"
        if event.traits and (refusal := _set_profile(event.user, user, event.traits)):
            return refusal
        self._record(shard, user, event)
        if user.login:
            self._send(shard, self._logins.catch_up(user, event))
        return "accepted"

    def _record(self, shard: Shard, user: User, event: Event) -> None:
        if event.rating is not None and event.kind in TRIGGERS:
            user.rate(event.items, event.rating)
        if event.kind is SEARCH and (query := (event.query or "").strip()[:_MAX_QUERY_LENGTH]):
            user.searches = (*user.searches, query)[-KEPT_SEARCHES:]
            shard.pending.searches.append((key_of(event.user), event.time, query))
        moment = self.sessionizer.add(user, event) if event.kind in TRIGGERS else None
        variant, revenue = self._feedback.note(shard.pending, user, event, moment)
        if event.kind in baskets.KINDS and (noted := baskets.note(user, event, self.config.baskets)):
            shard.pending.baskets.append(noted)
        if moment:
            asker = baskets.asker_after(user, event, self.config.baskets) if event.kind in baskets.KINDS else None
            self._triggers.append(Trigger(shard, event, moment, variant, revenue, asker))
            shard.pending.moments.append((moment, event))

    def _update(self, shard: Shard, user: User, update: UserUpdate) -> Outcome:
        if user.forgotten is not None and not user.lines:  # A profile has no time by which to tell that it is new.
            return "skipped"
        shard.pending.users[update.user] = user
        return _set_profile(update.user, user, update.fields) or "accepted"

    def _handover(self, shard: Shard, user: User, handover: Handover) -> Outcome:
        if user.forgotten is not None and handover.time <= user.forgotten:
            self._send(shard, Erasure(handover.visitor, user.forgotten))
            return "skipped" if handover.event else None
        self._logins.receive(user, handover)
        shard.pending.users[handover.user] = user
        return self._event(shard, user, handover.event) if handover.event else None

    def _forget_event(self, shard: Shard, user: User, event: Event) -> Outcome:
        if not user.remember(event.event_id):
            return "duplicate"
        if event.anonymous_id:
            user.visitors[VISITOR + event.anonymous_id] = event.time
        self._forget(shard, event.user, user, event.time, user.seen[-8:])
        return "accepted"

    def _forget(self, shard: Shard, name: str, user: User, time: int, seen: bytes = b"") -> None:
        if not seen and user.forgotten is not None and user.forgotten >= time:
            return
        shard.erase(name, max(time, user.forgotten or 0), seen)
        shard.pending.forgotten.append(key := key_of(name))
        self.forgotten.add(key)
        for visitor in user.visitors:
            self._send(shard, Erasure(visitor, time))


def _set_profile(name: str, user: User, fields: dict[str, object] | None) -> Rejected | None:
    if user.set_profile(merged(user.profile, fields)):
        return None
    detail = f"the profile would exceed {MAX_PROFILE_BYTES} bytes"
    return Rejected("too_large", detail, id_of(name).encode(), msgspec.json.encode(fields))
