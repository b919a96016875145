"""Where each known format keeps an event's fields, and what it calls the kinds of event."""

from collections.abc import Mapping
from typing import NamedTuple, get_args

from connectors.dialects.config import EventField
from connectors.dialects.values import fold
from connectors.wire import KINDS


class Preset(NamedTuple):
    fields: Mapping[str, str]
    line_fields: Mapping[str, str]
    types: Mapping[str, str]
    """By folded name. Any other is skipped: in GA4, for one, `click` is a click on a link to another site."""
    signs: frozenset[str] = frozenset()
    """A record with none of these keys is not in this format."""


def _types(**names: str) -> dict[str, str]:
    return {fold(name): kind for kind, listed in names.items() for name in listed.split(",")}


NATIVE = Preset(
    {field: field for field in get_args(EventField)},
    {"item_id": "item_id|product_id|productId|sku|id", "price": "price|unit_price", "quantity": "quantity|qty"},
    {fold(name): kind.name.lower() for name, kind in KINDS.items()},
)

SEGMENT = Preset(
    {
        "event_id": "messageId",
        "user_id": "userId",
        "anonymous_id": "previousId|anonymousId",
        "session_id": "context.sessionId|properties.session_id",
        "type": "event",
        "timestamp": "timestamp|originalTimestamp|receivedAt",
        "item_id": "properties.product_id|properties.productId|properties.sku",
        "items": "properties.products",
        "order_id": "properties.order_id|properties.orderId",
        "price": "properties.price",
        "quantity": "properties.quantity",
        "rating": "properties.rating",
        "dwell_ms": "properties.dwell_ms",
        "query": "properties.query",
        "recommendation_id": "properties.recommendation_id",
        "traits": "traits|context.traits",
    },
    {"item_id": "product_id|productId|sku", "price": "price", "quantity": "quantity"},
    _types(
        click="Product Viewed, Product Clicked, Viewed Product",
        cart="Product Added, Added Product",
        purchase="Order Completed, Completed Order",
        rating="Product Reviewed",
        uncart="Product Removed, Removed Product",
        refund="Order Refunded, Order Cancelled",
        search="Products Searched",
        impression="Product List Viewed",
        identify="identify, alias",
    ),
    frozenset({"userId", "anonymousId", "messageId", "event", "batch"}),
)

GA4 = Preset(
    {
        "user_id": "user_id",
        "anonymous_id": "user_pseudo_id",
        "session_id": "event_params.ga_session_id",
        "type": "event_name",
        "timestamp": "event_timestamp",
        "items": "items",
        "order_id": "ecommerce.transaction_id",
        "query": "event_params.search_term",
        "recommendation_id": "event_params.recommendation_id",
    },
    {"item_id": "item_id", "price": "price", "quantity": "quantity"},
    _types(
        click="view_item",
        cart="add_to_cart",
        purchase="purchase",
        uncart="remove_from_cart",
        refund="refund",
        search="search, view_search_results",
        impression="view_item_list",
        identify="login, sign_up",
    ),
    frozenset({"event_name"}),
)

PRESETS = {"native": NATIVE, "segment": SEGMENT, "ga4": GA4}
