"""Joining impressions, clicks, purchases and refunds to the lists that they came from."""

import math
from collections import OrderedDict

import numpy as np

from connectors.records import CLICK, IMPRESSION, PURCHASE, REFUND, Event
from models import fatigue
from models.history import DAY_MS, Moment
from models.slates import Amendment
from models.vocabulary import key_of
from streams.experiments import Experiment
from streams.logbook.episodes import Episodes
from streams.logbook.shown import ShownLists
from streams.replica import Replica
from streams.users.pending import Pending
from streams.users.sessions import KEPT_CREDITS, Credit, User

_REMEMBERED_LISTS = 20_000
_MAX_LINE_VALUE = 1e12


class Feedback:
    """What lasts is in the user's state. What is in memory only adds training examples."""

    def __init__(self, replica: Replica, shown: ShownLists, episodes: Episodes) -> None:
        self._replica, self._shown, self._episodes = replica, shown, episodes
        self._config, self.experiment = replica.config.feedback, Experiment(replica.config)
        self._lists: OrderedDict[int, list[str]] = OrderedDict()

    def listed(self, list_id: int, items: list[str]) -> None:
        """For an impression that names only its list."""
        self._lists[list_id] = items
        if len(self._lists) > _REMEMBERED_LISTS:
            self._lists.popitem(last=False)

    def note(self, pending: Pending, user: User, event: Event, moment: Moment | None) -> tuple[str, float]:
        """Takes any accepted event, and returns its user's variant and what it earned."""
        variant, kind = self.experiment.variant_of(event.user), event.kind
        list_id = _list_id(event.recommendation_id) if event.recommendation_id else 0
        revenue = 0.0
        if kind is IMPRESSION:
            self._impression(user, event, list_id)
        elif kind is PURCHASE:
            revenue = self._purchase(pending, user, event, list_id)
        elif kind is REFUND:
            revenue = self._refund(pending, user, event)
        elif moment and list_id:
            self._click(user, event, list_id)
        if moment and user.ignored:
            for item in event.items:
                user.ignored = fatigue.after_choosing(user.ignored, key_of(item))
        if not event.silent and (moment or list_id or revenue):
            bought, shown = kind is PURCHASE, kind is IMPRESSION and list_id > 0
            clicked = kind is CLICK and list_id > 0
            pending.tallies.append(self.experiment.count(user, variant, moment, bought, revenue, shown, clicked))
        return variant, revenue

    def _impression(self, user: User, event: Event, list_id: int) -> None:
        if items := [key_of(item) for item in dict.fromkeys(event.items or self._lists.get(list_id, []))]:
            user.ignored = fatigue.after_showing(user.ignored, items[: fatigue.KEPT_ITEMS], event.time)
            self._shown.report(list_id, event.time, shown=items)
            self._episodes.shown(list_id, items)

    def _click(self, user: User, event: Event, list_id: int) -> None:
        items = [key_of(item) for item in event.items]
        self._shown.report(list_id, event.time, clicked=items, dwell=min(event.dwell_ms or 0, DAY_MS) / 1000)
        user.credits = [*user.credits, *(Credit(item, event.time, list_id) for item in items)][-KEPT_CREDITS:]

    def _purchase(self, pending: Pending, user: User, event: Event, list_id: int) -> float:
        since = event.time - self._config.purchase_days * DAY_MS
        chosen = {credit.item: credit.list_id for credit in user.credits if credit.time >= since and not credit.paid}
        order = key_of(event.order_id or "")
        sales = [
            Credit(item, event.time, list_id or chosen.get(item, 0), order, self._value(item, price, count))
            for item, price, count in _lines(event)
        ]
        if list_id:
            self._shown.report(list_id, event.time, clicked=[sale.item for sale in sales])
        for sale in sales:
            self._amend(pending, sale, sale.paid)
        user.credits = [*user.credits, *sales][-KEPT_CREDITS:]
        return sum(sale.paid for sale in sales)

    def _refund(self, pending: Pending, user: User, event: Event) -> float:
        """With no items, the whole order goes back; with no price, the whole line."""
        since, order = event.time - self._config.refund_days * DAY_MS, key_of(event.order_id or "")
        sales = [credit for credit in reversed(user.credits) if credit.paid and credit.time >= since]
        sales.sort(key=lambda sale: sale.order != order)
        total = 0.0
        whole_order = [(sale.item, None, 1.0) for sale in sales if event.order_id and sale.order == order]
        for item, price, count in _lines(event) or whole_order:
            if sale := next((sale for sale in sales if sale.item == item and sale.paid), None):
                amount = sale.paid if price is None else min(abs(price * count), sale.paid)
                sale.paid, total = sale.paid - amount, total - amount
                self._amend(pending, sale, -amount)
        return total

    def _amend(self, pending: Pending, sale: Credit, value: float) -> None:
        if sale.list_id and value and not self._shown.add_value(sale.list_id, sale.item, value):
            pending.amendments.append(Amendment(sale.list_id, sale.item, value))

    def _value(self, item: int, price: float | None, count: float) -> float:
        if price is None:
            index = self._replica.vocabulary.find(np.array([item], np.uint64))[0]
            price = round(math.expm1(min(self._replica.catalogue.log_price[index], 100)), 2)
        return min(max(price, 0) * max(count, 0), _MAX_LINE_VALUE)


def _list_id(text: str) -> int:
    """An id that is not ours joins nothing, but still marks a list's impression or click."""
    try:
        return int(text, 16) % 2**64
    except ValueError:
        return key_of(text)


def _lines(event: Event) -> list[tuple[int, float | None, float]]:
    """Each line's item, price and quantity."""
    blank: list[float | None] = [None] * len(event.items)
    lines = zip(event.items, event.prices or blank, event.quantities or blank, strict=True)
    return [(key_of(item), price, 1 if count is None else count) for item, price, count in lines]
