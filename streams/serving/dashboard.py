"""The dashboard's panels, from the engine's state."""

import time

import msgspec
import numpy as np

from connectors.http import panels
from connectors.lists import Recommendations
from connectors.records import Kind
from models.history import LINE
from models.rules import Rules
from streams.engine import Engine
from streams.releases import Release
from streams.serving.metrics import totals_of
from streams.training.learner import Verdict
from streams.users.sessions import User

_ROWS = 8
_RULES_SECONDS = 5
_LINES_SHOWN = 200
_TITLE_LENGTH = 200


class Dashboard:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._replica = engine, engine.replica
        self.releases: list[Release] = []
        self.pinned: int | None = None
        self.last_seen = -np.inf
        """When a page last asked, by the monotonic clock."""
        self._rules: list[panels.Rule] = []
        self._rules_expire = -np.inf

    def overview(self, vitals: panels.Vitals, workers: list[panels.Worker], ready: bool) -> panels.Overview:
        replica, served = self._replica, self._engine.funnel.served
        self.last_seen = now = time.monotonic()
        trending = replica.popular.pool[~replica.rules.barred[replica.popular.pool]][:_ROWS]
        shares = replica.popular.trend(trending) / len(replica.popular.half_lives)
        if now > self._rules_expire:
            self._rules, self._rules_expire = self._top_rules(trending.tolist()), now + _RULES_SECONDS
        return panels.Overview(
            vitals.samples,
            vitals.rejects,
            ready=ready,
            model=served.label,
            outcomes=totals_of(replica.outcomes),
            items=len(replica.vocabulary) - 1,
            workers=workers,
            trending=list(map(panels.Trend, map(self._item, replica.names[trending]), shares.tolist())),
            rules=self._rules,
            versions=[self._version(release) for release in reversed(self.releases)],
            variants=replica.tally.variants(),
            policy_on_trial=served.policy is not None and not served.policy_share,
            policy_share=served.policy_share,
        )

    def look_up(self, user: User, made: Recommendations) -> panels.LookUp:
        """`made` is the user's list now."""
        lines = np.frombuffer(user.lines, LINE)
        current = lines["session"] == int(made.session_id or "0", 16)
        session = lines[current][-_LINES_SHOWN:]
        # A history holds only hashes, so an item that the replica has dropped or not yet learned has no name.
        names = self._replica.names[self._replica.vocabulary.find(session["item"])]
        steps = [
            panels.Step(when, Kind(kind).name.lower(), self._item(name or "(unknown item)"))
            for (when, kind), name in zip(session[["time", "kind"]].tolist(), names, strict=True)
        ]
        offers = list(map(panels.Offer, map(self._item, made.items), made.scores, made.reasons))
        return panels.LookUp(steps, len(np.unique(lines["event"][~current])), offers, made.model, made.variant)

    def _top_rules(self, trending: list[int]) -> list[panels.Rule]:
        """Of orders. A site without enough of them has the best rule of each trending item, counted over sessions."""
        names, sessions = self._replica.names, self._replica.models["rules"]
        assert isinstance(sessions, Rules)
        rules = [
            panels.Rule(self._items(*rule.antecedent), self._items(*rule.consequent), *rule[-3:])
            for rule in self._replica.baskets.top_rules(_ROWS, names)
        ]
        for item in () if rules else trending:
            if found := sessions.rules_from(item):
                best = max(found, key=found.__getitem__)
                rules.append(panels.Rule(self._items(names[item]), self._items(names[best]), *found[best]))
        return sorted(rules, key=lambda rule: -rule.lift)

    def _version(self, release: Release) -> panels.Version:
        number, served = release.number, self._engine.funnel.served.number
        verdicts = msgspec.convert(release.verdicts, dict[str, Verdict])
        trials = [panels.Trial(name, v.incumbent, v.candidate, v.promoted) for name, v in verdicts.items()]
        return panels.Version(number, release.published, number == served, number == self.pinned, trials)

    def _items(self, *names: str) -> list[panels.Item]:
        return [self._item(name) for name in names]

    def _item(self, name: str) -> panels.Item:
        title = (self._replica.items.get(name) or {}).get("title")
        return panels.Item(name, None if title in (None, "") else str(title)[:_TITLE_LENGTH])
