"""The one engine behind the workers, `replay` and `evaluate`: records in, lists and state changes out."""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np

from connectors.errors import StreamrecError
from connectors.lists import Recommendations
from connectors.records import TRIGGERS, Event, ItemUpdate, Kind, Record, Rejected, UserUpdate, merged
from connectors.wire import to_wire
from models.arrays import Array
from models.history import DAY_MS, LINE, Moment
from models.vocabulary import key_of
from streams.config import EngineConfig
from streams.funnel import Funnel, Ranked
from streams.messages import Source
from streams.replica import Replica
from streams.sampling import ListSampler
from streams.sessions import Sessionizer, User, session_and_position
from streams.shard import Shard
from streams.versions import Served

log = logging.getLogger(__name__)

BATCH = 512
"""Lists are scored this many at a time at most: a larger batch's features fall out of the CPU's cache."""
MAX_PROFILE_BYTES = 64 * 1024
_RECENT_ITEMS = 1000
_SURFACE = "next_item"


class Delivery(NamedTuple):
    shard: Shard
    record: Record
    source: Source
    offset: int


class Trigger(NamedTuple):
    shard: Shard
    event: Event
    moment: Moment


class Engine:
    """Reads the shared models and never changes them: they learn from checkpoints, so no list sees its future."""

    def __init__(self, config: EngineConfig, replica: Replica, served: Served) -> None:
        self.config, self.replica = config, replica
        self.funnel = Funnel(config, replica, served)
        self.sessionizer = Sessionizer(config.sessions)
        self.logs_lists = "ltr" in config.stages
        self._sampler = ListSampler(config.size, repeats=not config.exclude_current)
        self._recent: OrderedDict[str, None] = OrderedDict()
        """The latest items, which fill lists before the shared models have learned of them."""

    @property
    def patience(self) -> int:
        """How many events may go by unlearned. Few, while each would still add much to what is known."""
        return 1 + self.replica.outcomes["accepted"] // 200

    def process(self, deliveries: Iterable[Delivery]) -> list[Recommendations]:
        triggers = self.apply(deliveries)
        return [made for at in range(0, len(triggers), BATCH) for made in self.recommend(triggers[at : at + BATCH])]

    def apply(self, deliveries: Iterable[Delivery]) -> list[Trigger]:
        """Changes the shards, and counts every record under exactly one outcome."""
        triggers: list[Trigger] = []
        for shard, record, source, offset in deliveries:
            try:
                outcome = self._apply(shard, record, triggers)
            except StreamrecError:
                raise
            except Exception as error:
                log.exception("failed on %s[%d] offset %d", source.topic, source.partition, offset)
                content = to_wire(record) if isinstance(record, Event) else record
                outcome = Rejected("internal_error", repr(error)[:300], None, msgspec.json.encode(content))
            if isinstance(outcome, Rejected):
                shard.pending.dead_letters.append((source, offset, outcome))
                outcome = f"rejected:{outcome.reason}"
            shard.pending.outcomes[outcome] += 1
        return triggers

    def recommend(self, triggers: list[Trigger], ranked: Ranked | None = None) -> list[Recommendations]:
        """`ranked` is the caller's own ranking of every trigger, if it has one."""
        ids = [key_of(f"{event.user}\0{event.event_id}\0{_SURFACE}") for _, event, _ in triggers]
        logged = self._sampler.threshold(self.replica.outcomes["accepted"]) if self.logs_lists else 0
        scored = [i for i, trigger in enumerate(triggers) if ranked or not trigger.event.silent or ids[i] < logged]
        ranked = ranked or self._rank([triggers[i].moment for i in scored], self.config.size)
        rows = dict(zip(scored, enumerate(self._columns(ranked, self.config.size)), strict=True)) if scored else {}

        lists, keys, label, recent = [], self.replica.vocabulary.keys, self._label(), self._recent
        for i, (shard, event, moment) in enumerate(triggers):
            try:
                if outcome := self._sampler.label(moment):
                    shard.pending.served.append(outcome)
                if ids[i] < logged:
                    self._sampler.log(moment, ranked, rows[i][0], keys)
            except Exception:
                log.exception("could not log a list for training")
            recent.update(dict.fromkeys(event.items))
            if not event.silent:
                fields = (event.event_id, event.time, *session_and_position(moment), *rows[i][1], *label)
                made = Recommendations(f"{ids[i]:016x}", _SURFACE, *fields)
                made.address_to(event.user)
                lists.append(self._filled(made, moment, self.config.size))
        while len(recent) > _RECENT_ITEMS:
            recent.popitem(last=False)
        return lists

    def preview(self, name: str, user: User, item: str | None, now: int, size: int) -> Recommendations:
        """The list that `user` would get now, or on viewing `item`. Changes no state."""
        history = np.frombuffer(user.lines, LINE)
        history = history[: np.searchsorted(history["time"], now + DAY_MS, side="right")]
        if item is None and len(history):
            start = int(np.argmax(history["session"] == history["session"][-1]))
            moment = Moment(key_of(name), user.lines, start, len(history), len(history), user.tokens)
        else:
            moment = self.sessionizer.add(msgspec.structs.replace(user), Event(name, "", Kind.CLICK, now, [item or ""]))
        session, position = session_and_position(moment) if item or len(history) else (None, 0)
        columns = next(self._columns(self._rank([moment], size), size))
        identity = f"{key_of(f'{name} {now} {item}'):016x}"
        made = Recommendations(identity, _SURFACE, None, now, session, position, *columns, *self._label())
        made.address_to(name)
        return self._filled(made, moment, size)

    def _apply(self, shard: Shard, record: Record, triggers: list[Trigger]) -> str | Rejected:
        if isinstance(record, Event):
            return self._apply_event(shard, record, triggers)
        if isinstance(record, ItemUpdate):
            shard.pending.items.append(record)
        elif isinstance(record, UserUpdate):
            user = shard.user(record.user)
            profile = merged(user.profile, record.fields)
            if len(msgspec.msgpack.encode(profile)) > MAX_PROFILE_BYTES:
                detail = f"the profile would exceed {MAX_PROFILE_BYTES} bytes"
                return Rejected("too_large", detail, record.user[2:].encode(), msgspec.json.encode(record.fields))
            user.set_profile(profile)
            shard.pending.users[record.user] = user
        else:
            return record if isinstance(record, Rejected) else "skipped"
        return "accepted"

    def _apply_event(self, shard: Shard, event: Event, triggers: list[Trigger]) -> str:
        user, pending = shard.user(event.user), shard.pending
        if user.forgotten is not None and event.time <= user.forgotten and event.kind is not Kind.FORGET:
            return "skipped"
        if event.kind is Kind.IMPRESSION:  # So many that their ids would crowd out the ones that matter.
            return "accepted"
        if not user.remember(event.event_id):
            return "duplicate"
        if event.kind in TRIGGERS:
            moment = self.sessionizer.add(user, event)
            triggers.append(Trigger(shard, event, moment))
            pending.moments.append((moment, event.items))
        elif event.kind is Kind.FORGET:
            user = User(seen=user.seen[-8:], forgotten=max(event.time, user.forgotten or 0))
            pending.forgotten.append(key := key_of(event.user))
            self._sampler.forget(key)
            for server in self.funnel.served.sequences.values():
                server.forget(key)
        pending.users[event.user] = user
        return "accepted"

    def _rank(self, moments: list[Moment], size: int) -> Ranked:
        """If the funnel fails, halves the batch until the fault is alone; its list is then left to `_filled`."""
        try:
            if moments:
                return self.funnel.rank(moments, size, self.config.model)
        except Exception:
            if not self.replica.live:  # Figures from a replay must come from the funnel, or not at all.
                raise
            for server in self.funnel.served.sequences.values():
                server.clear()
            if len(moments) > 1:
                halves = [
                    self._rank(half, size) for half in (moments[: len(moments) // 2], moments[len(moments) // 2 :])
                ]
                parts = zip(*(half[:4] for half in halves), strict=True)
                items, scores, reasons, columns = (np.concatenate([a[:, :size] for a in part]) for part in parts)
                return Ranked(items, scores, reasons, columns, None)
            log.exception("could not rank for one event, which gets trending items")
        nothing = np.zeros((len(moments), size), np.int32)
        return Ranked(nothing, nothing, nothing, nothing, None)

    def _columns(self, ranked: Ranked, size: int) -> Iterator[tuple[list[str], list[float], list[str]]]:
        items, scores = ranked.items[:, :size], ranked.scores[:, :size].astype(np.float64).round(5)
        rows = zip(
            self.replica.names.take(items).tolist(), scores.tolist(), ranked.reasons[:, :size].tolist(), strict=True
        )
        if items.all():
            return rows
        counts = np.count_nonzero(items, axis=1).tolist()
        return ((names[:n], values[:n], why[:n]) for (names, values, why), n in zip(rows, counts, strict=True))

    def _filled(self, made: Recommendations, moment: Moment, size: int) -> Recommendations:
        """Tops up a short list from any eligible item."""
        if len(made.items) < size:
            replica, lines = self.replica, np.frombuffer(moment.lines, LINE, moment.end)
            current = lines["item"][lines["event"] == lines["event"][-1]] if self.config.exclude_current else lines[:0]
            taken, most = {*current.tolist(), *map(key_of, made.items)}, size + len(current)
            withdrawn, pool = replica.catalogue.withdrawn[: len(replica.vocabulary)], replica.popular.pool
            known: Array = np.concatenate((pool[~withdrawn[pool]][:most], np.flatnonzero(~withdrawn)[:most]))
            unlisted = (name for name in reversed(self._recent) if name not in replica.items)
            for name in chain(replica.names[known].tolist(), unlisted):
                if (key := key_of(name)) not in taken:
                    taken.add(key)
                    made.items.append(name)
                    made.scores.append(0.0)
                    made.reasons.append("trending")
                    if len(made.items) == size:
                        break
        return made

    def _label(self) -> tuple[str, str]:
        """A list's model and variant."""
        served, model = self.funnel.served, self.config.model
        return served.label if model == "default" else f"{model}@{served.number}", "default"
