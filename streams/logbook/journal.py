"""Everything that is noted about `next_item` lists so that the trainer can learn from them."""

import numpy as np

from models.registry import SLATE_MODELS
from streams.logbook.episodes import Episodes, Listing, pages_of
from streams.logbook.sampling import ListSampler, logged_share
from streams.logbook.shown import ShownLists
from streams.ranking.funnel import Funnel, Ranked, best_columns
from streams.users.intake import Trigger
from streams.users.pending import Pending


class Journal:
    def __init__(self, funnel: Funnel) -> None:
        config, self._funnel = funnel.config, funnel
        gap_ms = config.sessions.gap_ms
        self.shown, self.episodes = ShownLists(gap_ms), Episodes(gap_ms)
        self._sampler = ListSampler(config.size, repeats=not config.exclude_current)
        self._logs_slates = bool(config.stages.intersection(SLATE_MODELS))
        self.is_open = funnel.features.are_read

    @property
    def threshold(self) -> int:
        """A list is logged if its 64-bit id is below this."""
        return int(2**64 * logged_share(self._funnel.replica.outcomes["accepted"])) if self.is_open else 0

    def note(self, triggers: list[Trigger], ids: list[int], ranked: Ranked, rows: dict[int, int]) -> None:
        """`rows` gives the row in `ranked` of each trigger that has one."""
        (items, _, _), columns, scored, steering = ranked
        if columns is None or scored is None:
            for trigger in triggers:
                self._label(trigger)
            return
        funnel, threshold = self._funnel, self.threshold
        logged = {i: row for i, row in rows.items() if ids[i] < threshold and items[row, 0]}
        if self._logs_slates and (some := {i: row for i, row in logged.items() if self.shown.wants(ids[i])}):
            at = np.array([*some.values()])
            self.shown.log([ids[i] for i in some], funnel.slates(scored, at, best_columns(scored.scores[at])))
        keys, counts = funnel.replica.vocabulary.keys.take(items), np.count_nonzero(items, axis=1).tolist()
        for i, trigger in enumerate(triggers):
            moment, row = trigger.moment, rows.get(i, 0)
            self._label(trigger)
            if i in logged:
                kept = (keys[row, : counts[row]], columns[row, : counts[row]], scored.features[:, row])
                self._sampler.log(ids[i], moment, *(array.copy() for array in kept))
        if steering and (live := {i: row for i, row in rows.items() if not triggers[i].event.silent}):
            pages = pages_of(scored.queries.histories.user, steering, columns, funnel.config.size)
            for i, row in live.items():
                trigger, listing = triggers[i], Listing(ids[i], int(steering.arms[row]), pages[row], keys[row])
                self.episodes.add(trigger.moment, trigger.event.time, trigger.revenue, listing, threshold / 2**64)

    def settle(self, pending: Pending) -> None:
        """Passes on what has waited long enough. Any partition may carry it."""
        now = self._funnel.replica.clock.time
        pending.feature_names = self._funnel.features.names
        pending.slates += self.shown.settled(now)
        pending.episodes += self.episodes.finished(now)

    def forget(self, users: set[int]) -> None:
        for part in (self._sampler, self.shown, self.episodes):
            part.forget(users)

    def _label(self, trigger: Trigger) -> None:
        """The event tells what became of its user's last list."""
        if outcome := self._sampler.label(trigger.moment):
            pending = trigger.shard.pending
            pending.feature_names = self._funnel.features.names
            pending.served.append(outcome)
            if slate := self.shown.infer(outcome.list_id, outcome.following):
                pending.slates.append(slate)
