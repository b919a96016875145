"""Lists that are computed on request, and change no state."""

from collections import defaultdict

import msgspec
import numpy as np

from connectors.lists import ListRequest, Recommendations
from connectors.records import Event, Kind
from models.history import DAY_MS, LINE, Moment
from models.vocabulary import key_of
from streams.baskets.notes import asker_of
from streams.engine import BATCH, Engine
from streams.ranking.curation import Brief, Columns
from streams.users.sessions import User, current_items, session_and_position

_NOBODY = ""


class Previews:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._replica, self._funnel = engine, engine.replica, engine.funnel

    def lists(self, users: list[tuple[str, User]], request: ListRequest, now: int) -> list[Recommendations]:
        variants = defaultdict(list)
        made: dict[int, Recommendations] = {}
        for i, (name, _) in enumerate(users):
            variants[self._engine.feedback.experiment.variant_of(name), i // BATCH].append(i)
        for (variant, _), places in variants.items():
            made |= dict(zip(places, self._lists([users[i] for i in places], request, now, variant), strict=True))
        return [made[i] for i in range(len(users))]

    def similar(self, item: str, request: ListRequest, now: int) -> Recommendations | None:
        """What a stranger is offered on the item's page; None if the item is unknown."""
        if not self._replica.index_of([item])[0]:
            return None
        request = msgspec.structs.replace(request, item_id=item, exclude=[*request.exclude, item])
        (made,) = self._lists([(_NOBODY, User())], request, now, "default")
        return msgspec.structs.replace(made, session_id=None, position=0, anonymous_id=None)

    def rank(self, name: str, user: User, items: list[str], now: int) -> Recommendations:
        """Items that are not known yet come last, in the caller's order."""
        items, moment = list(dict.fromkeys(items)), self._moment(name, user, ListRequest(), now)
        indices, variant = self._replica.index_of(items), self._engine.feedback.experiment.variant_of(name)
        columns: Columns = ([], [], [])
        if len(known := indices[indices > 0]):
            ranked = self._funnel.rank_these(moment, self._funnel.plans[variant], known)
            brief = Brief("next_item", len(known), [moment], fills=False)
            columns = self._engine.curator.curate(ranked.proposal, brief)[0]
        new = [
            item for item, at in zip(items, indices, strict=True) if not at and self._replica.rules.allows(item, None)
        ]
        columns = (columns[0] + new, columns[1] + [0.0] * len(new), columns[2] + ["requested"] * len(new))
        return _made(name, moment, "next_item", now, columns, self._engine.label(variant), variant)

    def _lists(
        self, users: list[tuple[str, User]], request: ListRequest, now: int, variant: str
    ) -> list[Recommendations]:
        engine, size = self._engine, request.size or self._engine.config.size
        barred = self._replica.rules.barred_outside(request.category) if request.category else None
        moments = [self._moment(name, user, request, now) for name, user in users]
        unwanted = [key_of(item) for item in (*request.exclude, *request.cart)]
        if request.surface == "next_item":
            proposal, label = (
                self._funnel.rank(moments, size, self._funnel.plans[variant], barred).proposal,
                engine.label(variant),
            )
            lists = engine.curator.curate(proposal, engine.brief_for(moments, size, unwanted)._replace(barred=barred))
        else:
            cart = [*request.cart, *([request.item_id] if request.item_id else [])] or None
            askers = [asker_of(name, user, now, engine.config.baskets, cart) for name, user in users]
            lists, label = engine.basket_lists(
                askers, Brief(request.surface, size, moments, lambda _: unwanted, barred=barred)
            )
        return [
            _made(name, moment, request.surface, now, columns, label, variant)
            for (name, _), moment, columns in zip(users, moments, lists, strict=True)
        ]

    def _moment(self, name: str, user: User, request: ListRequest, now: int) -> Moment:
        """The user's history as it will be once the page's own events have come through."""
        history = np.frombuffer(user.lines, LINE)
        history = history[: np.searchsorted(history["time"], now + DAY_MS, side="right")]
        if len(history) and not request.item_id and not request.cart:
            start = int(np.argmax(history["session"] == history["session"][-1]))
            return user.moment(key_of(name), user.lines, start, len(history), len(history))
        user, add = msgspec.structs.replace(user), self._engine.intake.sessionizer.add
        if request.cart:
            moment = add(user, Event(name, "cart", Kind.CART, now, request.cart))
        if request.item_id or not request.cart:
            moment = add(user, Event(name, "", Kind.CLICK, now, [request.item_id or _NOBODY]))
        return moment


def _made(
    name: str, moment: Moment, surface: str, now: int, columns: Columns, model: str, variant: str
) -> Recommendations:
    items, scores, reasons = columns
    session, position = (None, 0) if current_items(moment) == [key_of(_NOBODY)] else session_and_position(moment)
    identity = f"{key_of(f'{name} {now} {items}'):016x}"
    made = Recommendations(identity, surface, None, now, session, position, items, scores, reasons, model, variant)
    made.address_to(name)
    return made
