"""A user's orders and cart, and what the shared models are told of them."""

from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from connectors.records import Event, Kind
from models.arrays import Array
from models.baskets.orders import ORDER_LINE
from models.baskets.window import MAX_BASKET
from models.config.baskets import BasketsConfig
from models.vocabulary import key_of
from streams.users.sessions import User

KINDS = frozenset({Kind.CART, Kind.UNCART, Kind.PURCHASE, Kind.REFUND})
CART_ITEMS = 200
_MOST = 1e9
"""A quantity that a float32 can still add up."""


class BasketNote(Struct, array_like=True, frozen=True, gc=False):
    """Lines of a user's orders that have changed. This is a stored format: only append fields, with defaults."""

    user: int
    lines: bytes
    """Of `ORDER_LINE`, with the quantity that each now has: 0 for one that is gone."""
    repeats: bytes
    """A byte a line: whether the user had bought the item before."""
    refund: bool = False

    @property
    def size(self) -> int:
        return len(self.lines) + len(self.repeats) + 24


class Asker(NamedTuple):
    """Whom a list is for."""

    user: int
    orders: bytes
    basket: tuple[int, ...]
    """The keys of the items in the cart or the order, newest last."""
    time: int


def note(user: User, event: Event, config: BasketsConfig) -> BasketNote | None:
    """Takes an event of one of `KINDS` into the user's orders and cart."""
    if event.kind is Kind.PURCHASE:
        return _purchase(user, event, config)
    if event.kind is Kind.REFUND:
        return _refund(user, event)
    cart = _lines(user.cart)
    if event.kind is Kind.UNCART:
        cart, _ = _taken_back(cart, cart["time"] <= event.time, event)
    elif not np.any(_lines(user.orders)["time"][-1:] > event.time):  # Else that order has emptied the cart since.
        added = np.array([(event.time, 0, *line) for line in _quantities(event).items()], ORDER_LINE)
        cart = _by_time(cart[cart["time"] > event.time - config.cart_ms], added)[-CART_ITEMS:]
    user.cart = cart.tobytes()
    return None


def merge(user: User, visitor: User, config: BasketsConfig) -> None:
    """Hands a visitor's orders and cart to the user. The shared models have already counted them."""
    own, theirs = _lines(user.orders), _lines(visitor.orders)
    times = dict(own[["order", "time"]].tolist())
    known = set(own[["order", "item"]].tolist())
    handed = [(times.get(order, time), order, item, quantity) for time, order, item, quantity in theirs.tolist()]
    lines = np.concatenate((own, np.array([line for line in handed if line[1:3] not in known], ORDER_LINE)))
    _, first, order = np.unique(lines["order"], return_index=True, return_inverse=True)
    user.orders = lines[np.lexsort((first[order], lines["time"]))][-config.user_lines :].tobytes()
    carts = _lines(user.cart), _lines(visitor.cart)
    user.cart = _by_time(carts[0], carts[1][~np.isin(carts[1], carts[0])])[-CART_ITEMS:].tobytes()


def asker_after(user: User, event: Event, config: BasketsConfig) -> Asker:
    """For a cart event or a purchase that has been noted."""
    if event.kind is Kind.PURCHASE:
        orders = _lines(user.orders)
        earlier = orders["item"][orders["order"] == _order_of(event)].tolist()
    else:
        earlier = _cart(user, event.time, config)
    return Asker(key_of(event.user), user.orders, _distinct([*earlier, *map(key_of, event.items)]), event.time)


def asker_of(name: str, user: User, now: int, config: BasketsConfig, cart: list[str] | None = None) -> Asker:
    """For a request, with the page's own cart or else the stored one."""
    items = _cart(user, now, config) if cart is None else [key_of(item) for item in cart]
    return Asker(key_of(name), user.orders, _distinct(items), now)


def _purchase(user: User, event: Event, config: BasketsConfig) -> BasketNote | None:
    held, order, bought = _lines(user.orders), _order_of(event), _quantities(event)
    if len(same := np.flatnonzero(held["order"] == order)):
        start, end, time = int(same[0]), int(same[-1]) + 1, int(held["time"][same[0]])
    else:
        start = end = int(np.searchsorted(held["time"], time := event.time, side="right"))
    basket = dict(held[["item", "quantity"]][start:end].tolist())
    for item, quantity in bought.items():
        if item in basket or len(basket) < MAX_BASKET:
            basket[item] = min(basket.get(item, 0) + quantity, _MOST)
    lines = np.array([(time, order, *line) for line in basket.items()], ORDER_LINE)

    # Not by this order's date alone: one wrong date must not wipe a history.
    expiry = min(time, int(held["time"][-1])) - config.retention_ms if len(held) else 0
    oldest, size = min(start, int(np.searchsorted(held["time"], expiry))), ORDER_LINE.itemsize
    before, after = user.orders[oldest * size : start * size], user.orders[end * size :]
    user.orders = (before + lines.tobytes() + after)[-max(config.user_lines, len(lines)) * size :]
    if user.cart:
        cart = _lines(user.cart)
        user.cart = cart[cart["time"] > event.time].tobytes()

    changed = lines[[item in bought for item in basket]]
    repeats = bytes(item.to_bytes(8, "little") in before for item in changed["item"].tolist())
    return BasketNote(key_of(event.user), changed.tobytes(), repeats) if repeats else None


def _refund(user: User, event: Event) -> BasketNote | None:
    """A credit note has an order id of its own, so an unknown id means the latest purchases of the items."""
    held = _lines(user.orders)
    among = held["order"] == _order_of(event)
    if not (event.order_id and among.any()):
        among = (held["time"] <= event.time) & bool(event.items)
    left, changed = _taken_back(held, among, event)
    user.orders, changed = left.tobytes(), changed[-MAX_BASKET:]
    return BasketNote(key_of(event.user), changed.tobytes(), bytes(len(changed)), True) if len(changed) else None


def _taken_back(held: Array, among: Array, event: Event) -> tuple[Array, Array]:
    """The lines that are left, and those that changed. Newest first; with no items, all of `among`.

    With no quantity, a refund takes one line, and an uncart every line of the item.
    """
    lines, owed = held.copy(), dict.fromkeys(map(key_of, event.items), 0.0)
    for item, quantity in zip(event.items, event.quantities or (), strict=False):
        owed[key_of(item)] += abs(quantity or 0)
    if not owed:
        lines["quantity"][among] = 0
    for key, quantity in owed.items():
        found = np.flatnonzero(among & (lines["item"] == key))[::-1]
        if quantity:
            had = lines["quantity"][found]
            rest = np.clip(np.cumsum(had, dtype=np.float64) - quantity, 0, had)
            lines["quantity"][found] = rest * (rest > 1e-4 * had)  # A weight such as 0.1 kg leaves a rounding error.
        else:
            lines["quantity"][found if event.kind is Kind.UNCART else found[:1]] = 0
    return lines[lines["quantity"] > 0], lines[lines["quantity"] != held["quantity"]]


def _quantities(event: Event) -> dict[int, float]:
    """By item key. A negative line of an order is a return, and is left out."""
    quantities: dict[int, float] = {}
    for item, quantity in zip_longest(event.items, (event.quantities or [])[: len(event.items)]):
        if (quantity or 1) > 0:
            key = key_of(item)
            quantities[key] = min(quantities.get(key, 0) + max(quantity or 1, 1 / _MOST), _MOST)
    return quantities


def _order_of(event: Event) -> int:
    return key_of(f"o{event.order_id}" if event.order_id else f"t{event.time}")


def _cart(user: User, now: int, config: BasketsConfig) -> list[int]:
    cart = _lines(user.cart)
    items: list[int] = cart["item"][cart["time"] > now - config.cart_ms].tolist()
    return items


def _distinct(items: list[int]) -> tuple[int, ...]:
    """Each in its last place."""
    return tuple(dict.fromkeys(reversed(items)))[::-1]


def _lines(packed: bytes) -> Array:
    return np.frombuffer(packed, ORDER_LINE)


def _by_time(*parts: Array) -> Array:
    lines = _lines(b"".join([part.tobytes() for part in parts]))  # numpy is slow to join structured arrays.
    return lines.take(lines["time"].argsort(kind="stable"))
