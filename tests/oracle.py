"""A plain, single-process statement of the rules, with none of the engine's code."""

from collections import Counter, defaultdict

import numpy as np

from connectors.records import Event, Kind, Rejected, Skipped
from models.history import LINE
from models.vocabulary import key_of

WEIGHTS = {Kind.CLICK: 1, Kind.CART: 2, Kind.PURCHASE: 3, Kind.RATING: 1}


def sessions_of(events, gap_ms=600_000, limit=50):
    sessions = []
    for event in sorted(events, key=lambda event: event.time):
        last = sessions[-1][-1] if sessions else None
        same_id = last and event.session_id and event.session_id == last.session_id
        if last and len(sessions[-1]) < limit and (event.time - last.time < gap_ms or same_id):
            sessions[-1].append(event)
        else:
            sessions.append([event])
    return sessions


def expected_sessions(events):
    """Each session as its (time, item, position) lines."""
    return [
        [(event.time, key_of(item), position) for position, event in enumerate(session, 1) for item in event.items]
        for session in sessions_of(events)
    ]


def stored_sessions(user):
    sessions = defaultdict(list)
    for session, *line in np.frombuffer(user.lines, LINE)[["session", "time", "item", "position"]].tolist():
        sessions[session].append(tuple(line))
    return list(sessions.values())


class Oracle:
    """Reads records in log order. Its pair counts hold for users who never return to an item."""

    def __init__(self, records):
        self.outcomes, self.lines, self.transitions = Counter(), Counter(), Counter()
        self.events = defaultdict(list)
        for record in records:
            self.outcomes[self._take(record)] += 1

    def _take(self, record):
        if not isinstance(record, Event):
            return {Rejected: "rejected", Skipped: "skipped"}.get(type(record), "accepted")
        history = self.events[record.user]
        if any(event.event_id == record.event_id for event in history):
            return "duplicate"
        history.append(record)
        self.lines.update(record.items)
        session = next(session for session in sessions_of(history) if any(event is record for event in session))
        if at := session.index(record):
            for source in session[at - 1].items:
                self.transitions.update({(source, target): WEIGHTS[record.kind] for target in record.items})
        return "accepted"
