"""Item attributes as arrays."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from models.arrays import Array, ArrayState
from models.queries import Queries
from models.vocabulary import token_of

SIDE_FIELDS = ("leaf_category", "top_category", "brand", "seller", "price_band")
SIDE_BUCKETS = 1 << 14


class Catalogue(ArrayState):
    features = ("same_leaf_category", "same_top_category", "same_brand", "price_ratio")
    item_arrays = ("side", "log_price", "withdrawn")

    def __init__(self) -> None:
        self.side = np.zeros((1, len(SIDE_FIELDS)), np.uint16)
        self.log_price = np.zeros(1, np.float32)
        """ln(1 + price); 0 where unknown."""
        self.withdrawn = np.ones(1, np.bool_)

    def set(self, item: int, fields: Mapping[str, Any] | None) -> None:
        """`fields` is the whole item, or None for a deleted one."""
        self.withdrawn[item] = fields is None or str(fields.get("available")).lower() in ("false", "0", "no")
        fields = fields or {}
        self.log_price[item] = log_price = _log_price(fields.get("price"))
        path = _path(fields.get("category"))
        values = ("/".join(path), path and path[0], fields.get("brand"), fields.get("seller"), round(2 * log_price))
        self.side[item] = [
            token_of(f"{field}={value}", SIDE_BUCKETS) if value else 0
            for field, value in zip(SIDE_FIELDS, values, strict=True)
        ]

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        current = queries.session[:, :1]
        side, log_price = self.side[current], self.log_price[current]
        if side.any():
            theirs = self.side.take(candidates, axis=0)
            for field in range(3):
                out[field] = (theirs[..., field] == side[..., field]) & (side[..., field] > 0)
            prices = self.log_price.take(candidates)
            out[3] = (prices - log_price) * ((prices > 0) & (log_price > 0))


def _path(category: Any) -> list[str]:
    parts = category if isinstance(category, list) else str(category or "").replace(">", "/").split("/")
    return [name for part in parts if (name := str(part).strip())]


def _log_price(price: Any) -> float:
    try:
        return math.log1p(float(price)) if 0 < float(price) < math.inf else 0.0
    except (TypeError, ValueError):
        return 0.0
