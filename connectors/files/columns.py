"""Which column holds which field."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from connectors.dialects.presets import GA4
from connectors.dialects.translation import Dialect
from connectors.dialects.values import fold
from connectors.files.options import FileOptions
from connectors.files.report import Unreadable

# The usual names of each field, best first, after the field's own.
_USER = "customer_id client_id member_id household_id household_key customer_number uid user customer"
_ITEM = (
    "product_id sku stock_code article_id click_article_id movie_id asin product_code item_code product_sku "
    "lineitem_sku variant_sku item product"
)
_PRICE = "unit_price item_price product_price lineitem_price variant_price"
_EVENT_NAMES = {
    "event_id": "message_id",
    "user_id": _USER,
    "anonymous_id": "visitor_id user_pseudo_id full_visitor_id cookie_id visitor",
    "session_id": "user_session visit_id ga_session_id session",
    "type": "event_type event_name event behavior_type behaviour_type behavior behaviour action interaction_type",
    "timestamp": "event_timestamp event_time click_timestamp transaction_timestamp order_purchase_timestamp datetime "
    "occurred_at created_at order_time ts time",
    "date": "event_date invoice_date order_date purchase_date transaction_date",
    "item_id": _ITEM,
    "items": "products line_items",
    "order_id": "order_number order_no invoice_no invoice_number invoice_id invoice transaction_id basket_id",
    "price": _PRICE,
    "quantity": "qty lineitem_quantity",
    "rating": "stars",
    "dwell_ms": "",
    "query": "search_term search_query",
    "recommendation_id": "",
    "traits": "",
    "status": "order_status financial_status",
}
_EVENT_NAMES |= {field: f"{_EVENT_NAMES[field]} {path}" for field, path in GA4.fields.items() if "." in path}
_ITEM_NAMES = {
    "item_id": f"{_ITEM} id",
    "title": "product_name item_name product_title name",
    "description": "product_description",
    "category": "categories category_path category_name product_category item_category category_code product_type "
    "genres genre category_id",
    "brand": "brand_name item_brand manufacturer",
    "seller": "seller_id vendor merchant",
    "price": _PRICE,
    "available": "is_available availability in_stock stock_status stock",
    "group_id": "item_group_id parent_id parent_sku",
    "domain": "",
    "vector": "embedding",
}
_LINE_NAMES = {"item_id": f"{_ITEM} id", "price": _PRICE, "quantity": "qty"}
_USER_NAMES = {"user_id": f"{_USER} id"}


@dataclass(frozen=True)
class Layout:
    """The fields to look for in one kind of file, and what the user said about them."""

    usual: Mapping[str, str]
    chosen: Mapping[str, str]
    required: tuple[tuple[str, ...], ...]
    """A file needs one field from each group."""
    header: list[str] | None
    sheet: str | None = None
    prefix: str = ""
    """What sets this kind's options apart, as in `files.item_columns`."""
    dialect: Dialect | None = None
    """Rewrites the rows of a JSON file."""

    @classmethod
    def of_events(cls, options: FileOptions, dialect: Dialect | None = None) -> "Layout":
        required = (("item_id", "items"), ("user_id", "anonymous_id", "session_id", "order_id"))
        chosen = {str(field): name for field, name in options.columns.items()}
        return cls(_EVENT_NAMES, chosen, required, options.header, options.sheet, dialect=dialect)

    @classmethod
    def of_items(cls, options: FileOptions) -> "Layout":
        usual = _ITEM_NAMES | {"item_id": f"{fold(options.columns.get('item_id', ''))} {_ITEM_NAMES['item_id']}"}
        return cls(usual, options.item_columns, (("item_id",),), options.item_header, prefix="item_")

    @classmethod
    def of_users(cls, options: FileOptions) -> "Layout":
        usual = {"user_id": f"{fold(options.columns.get('user_id', ''))} {_USER_NAMES['user_id']}"}
        return cls(usual, options.user_columns, (("user_id",),), options.user_header, prefix="user_")

    def match(self, names: Iterable[str]) -> dict[str, str]:
        """Field to column. A dotted result is a path into a nested column."""
        columns = list(names)
        free = {fold(name): name for name in reversed(columns) if fold(name)}
        found = {}
        for field, name in self.chosen.items():
            if name and (column := name if name in columns else _find(name, free)):
                found[field] = column
        free = {folded: name for folded, name in free.items() if name not in found.values()}
        for field, others in self.usual.items():
            if field not in self.chosen:
                usual = [field, *others.split()]
                if column := next(filter(None, (_find(name, free) for name in usual)), None):
                    found[field] = column
        return found

    def require(self, names: Iterable[str]) -> None:
        columns = list(names)
        found = self.match(columns)
        seen = f"the columns are {', '.join(name[:40] for name in columns[:20])}"
        for field, name in self.chosen.items():
            if name and field not in found:
                raise Unreadable(f"files.{self.prefix}columns.{field} names {name!r}, but {seen}")
        for group in self.required:
            if not found.keys() & group:
                fix = f"name it with --set files.{self.prefix}columns.{group[0]}=COLUMN"
                if {"event", "properties"} <= {*columns}:
                    fix += ", or read Segment's calls with --set input.format=segment"
                elif not found:
                    fix += f", or name all columns of a file with no header with --set files.{self.prefix}header=A,B,C"
                raise Unreadable(f"no {group[0]} column ({seen}): {fix}")


@lru_cache(maxsize=256)
def match_line(names: tuple[str, ...]) -> dict[str, str]:
    """Field to key, for one entry of an event's list of items."""
    return Layout(_LINE_NAMES, {}, (), None).match(names)


def _find(name: str, columns: Mapping[str, str]) -> str | None:
    if fold(name) in columns:
        return columns[fold(name)]
    outer, dot, inner = name.partition(".")
    return f"{columns[fold(outer)]}.{inner}" if dot and fold(outer) in columns else None
