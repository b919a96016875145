"""Everything that is noted about `next_item` lists so that the trainer can learn from them."""

import numpy as np

from models.registry import names_of
from streams.episodes import Episodes, page_of
from streams.funnel import Funnel, Ranked, best_columns
from streams.intake import Trigger
from streams.pending import Pending
from streams.sampling import ListSampler, logged_share
from streams.shown import ShownLists


class Journal:
    def __init__(self, funnel: Funnel) -> None:
        config, self._funnel = funnel.config, funnel
        gap_ms = config.sessions.gap_minutes * 60_000
        self.shown, self.episodes = ShownLists(gap_ms), Episodes(gap_ms)
        self._sampler = ListSampler(config.size, repeats=not config.exclude_current)
        self._logs_slates = bool(config.stages & {*names_of("ranker"), "prm"} - {"ltr"})
        self.is_open = self._logs_slates or "ltr" in config.stages

    @property
    def threshold(self) -> int:
        """A list is logged if its 64-bit id is below this."""
        return int(2**64 * logged_share(self._funnel.replica.outcomes["accepted"])) if self.is_open else 0

    def note(self, triggers: list[Trigger], ids: list[int], ranked: Ranked, rows: dict[int, int]) -> None:
        """`rows` gives the row in `ranked` of each trigger that has one."""
        funnel, threshold = self._funnel, self.threshold
        logged = {i: row for i, row in rows.items() if ids[i] < threshold and ranked.scored}
        if self._logs_slates and logged and ranked.scored:
            at = np.array([*logged.values()])
            slates = funnel.slates(ranked.scored, at, best_columns(ranked.scored.scores[at]))
            self.shown.log([ids[i] for i in logged], slates)
        keys, share = funnel.replica.vocabulary.keys, logged_share(funnel.replica.outcomes["accepted"])
        for i, (shard, event, moment, *_) in enumerate(triggers):
            shard.pending.feature_names = funnel.features.names
            if outcome := self._sampler.label(moment):
                shard.pending.served.append(outcome)
                if slate := self.shown.infer(outcome.list_id, outcome.following):
                    shard.pending.slates.append(slate)
            if i not in rows or ranked.scored is None or ranked.columns is None:
                continue
            row, items = rows[i], ranked.proposal.items
            if i in logged and (count := np.count_nonzero(items[row])):
                listed, columns = keys.take(items[row, :count]), ranked.columns[row, :count].copy()
                self._sampler.log(ids[i], moment, listed, columns, ranked.scored.features[:, row].copy())
            steering = None if event.silent else ranked.steering
            if steering and (session := self.episodes.add(moment, event.time, steering, row, share)):
                candidates = ranked.columns[row], keys.take(items[row]), funnel.config.size
                session.pages.append(page_of(ids[i], moment.user, steering, row, *candidates))

    def settle(self, pending: Pending) -> None:
        """Passes on what has waited long enough. Any partition may carry it."""
        now = self._funnel.replica.clock.time
        pending.feature_names = self._funnel.features.names
        pending.slates += self.shown.settled(now)
        pending.episodes += self.episodes.finished(now)

    def forget(self, user: int) -> None:
        for part in (self._sampler, self.shown, self.episodes):
            part.forget(user)
