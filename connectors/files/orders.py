"""Joins the purchase lines of one order into one event."""

import polars as pl

from connectors.files.report import Report
from connectors.records import USER, VISITOR, Event
from connectors.wire import MAX_ITEMS


def order_key() -> pl.Expr:
    """A hash that the purchase lines of one order share; null on other rows, and on returns."""
    user = pl.coalesce(USER + pl.col("user_id"), VISITOR + pl.coalesce("anonymous_id", "session_id", "order_id"))
    moment = pl.when(pl.col("order_id").is_null()).then("time")
    listed = pl.col("items").is_not_null()
    bought = (pl.col("type") == "purchase") & (
        listed | (pl.col("item_id").is_not_null() & (pl.col("quantity").fill_null(1) >= 0))
    )
    return pl.when(bought).then(pl.struct(user.alias("user"), "order_id", moment.alias("moment")).hash())


class OpenOrders:
    """Holds each order's lines until its last one comes, so that no event shows what was bought later."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self._lines: dict[int, list[tuple[int, Event | None]]] = {}

    def add(self, key: int, size: int, row: int, time: int, line: Event | None, whole: bool) -> Event | None:
        """Takes one of an order's `size` lines, or None for an unusable one. Gives the order with the last.

        A `whole` row has a list of items. Trackers deliver those twice at times, and the repeat adds nothing.
        """
        lines = self._lines.setdefault(key, [])
        lines.append((row, None if whole and any(line == earlier for _, earlier in lines) else line))
        if len(lines) < size:
            return None
        del self._lines[key]
        usable = [(number, event) for number, event in lines if event is not None]
        if not usable:
            return None
        order = usable[-1][1]
        parts = [event for _, event in sorted(usable, key=lambda entry: entry[0])]
        items = [item for part in parts for item in part.items]
        if len(items) > MAX_ITEMS:
            detail = f"the order has {len(items)} items; the limit is {MAX_ITEMS}"
            self._report.reject("too_many_items", row, detail, len(parts))
            self._report.used -= len(parts)
            return None
        if any(part.prices for part in parts):
            prices = [price for part in parts for price in part.prices or [None] * len(part.items)]
            order.quantities = [count for part in parts for count in part.quantities or [None] * len(part.items)]
            order.prices = prices
        order.items, order.time = items, time
        return order
