"""Kinds of shop, each with its kind of shoppers."""

from typing import NamedTuple


class Population(NamedTuple):
    items: int = 300
    categories: int = 10
    price_spread: float = 0.9
    """The standard deviation of log prices."""
    sensitivities: tuple[float, ...] = (0.1, 0.4, 0.7)
    """Each shopper has one: the log-odds of buying that they lose per unit of log price."""
    price_deters_clicks: float = 0.3
    """How much of that already shows on a list."""
    position_bias: float = 0.8
    """Attention falls as 1 / rank to this power."""
    fatigue: float = 0.3
    """The log-odds of a click that an item loses each time that a session passes it by."""
    wandering: float = 0.25
    """The chance that a shopper who takes nothing from a list finds an item on their own, instead of leaving."""
    buying: float = -2.6
    """The log-odds of buying a typical item on seeing its page."""
    reports: bool = True
    """Whether the shop sends impressions and recommendation ids."""
    price_exponent: float = 1.25
    """Of the `price-weighted` policy, as tuned by `benchmarks.revenue`."""


POPULATIONS = {
    "mixed": Population(),
    "divided": Population(sensitivities=(0.0, 1.3), price_deters_clicks=0.6, reports=False, price_exponent=2.0),
    "hurried": Population(
        items=500,
        categories=25,
        price_spread=1.0,
        sensitivities=(0.2, 0.3, 0.9),
        position_bias=1.2,
        fatigue=0.6,
        wandering=0.15,
        buying=-2.3,
        price_exponent=1.5,
    ),
    # A check on the policy's defaults, which were chosen with the three above in view.
    "browsing": Population(
        items=400,
        categories=8,
        price_spread=0.8,
        sensitivities=(0.15, 0.5, 0.6),
        price_deters_clicks=0.5,
        position_bias=0.5,
        fatigue=0.15,
        wandering=0.35,
        buying=-3.0,
        price_exponent=2.0,
    ),
    "one-price": Population(price_spread=0.0),
}
