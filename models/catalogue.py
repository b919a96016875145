"""Item attributes as arrays."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from models.arrays import Array, ArrayState, Index, kernel
from models.queries import Queries
from models.vocabulary import key_of, token_of

SIDE_FIELDS = ("leaf_category", "top_category", "brand", "seller", "price_band")
SIDE_BUCKETS = 1 << 14
_TITLE_BITS = 256
_WORDS = re.compile(r"([0-9a-zà-ɏ]+)|(?=(\w\w))")
"""Latin words, and pairs of letters in other scripts, of which many set no spaces."""


class Catalogue(ArrayState):
    features = ("same_leaf_category", "same_top_category", "same_brand", "price_ratio", "title_overlap")
    item_arrays = ("side", "log_price", "withdrawn", "title")

    def __init__(self) -> None:
        self.side = np.zeros((1, len(SIDE_FIELDS)), np.uint16)
        self.log_price = np.zeros(1, np.float32)
        """ln(1 + price); 0 where unknown."""
        self.withdrawn = np.ones(1, np.bool_)
        self.title = np.zeros((1, _TITLE_BITS // 64), np.uint64)
        """One hashed bit for each word."""

    def set(self, item: int, fields: Mapping[str, Any] | None) -> None:
        """`fields` is the whole item, or None for a deleted one."""
        self.withdrawn[item] = fields is None or str(fields.get("available")).lower() in ("false", "0", "no")
        fields = fields or {}
        log_price = _log_price(fields.get("price"))
        self.log_price[item] = log_price or self.log_price[item]
        self.title[item] = _title_bits(str(fields.get("title") or ""))
        path = category_path(fields.get("category"))
        values = ("/".join(path), path and path[0], fields.get("brand"), fields.get("seller"), round(2 * log_price))
        self.side[item] = [
            token_of(f"{field}={value}", SIDE_BUCKETS) if value else 0
            for field, value in zip(SIDE_FIELDS, values, strict=True)
        ]

    def note_price(self, item: int, price: float) -> None:
        """From an event, for an item whose price the catalogue does not give."""
        if not self.side[item, -1]:
            self.log_price[item] = _log_price(price) or self.log_price[item]

    def describe(self, queries: Queries, candidates: Array, out: Array) -> None:
        current = queries.session[:, :1]
        side, log_price = self.side[current], self.log_price[current]
        _title_overlaps(self.title, current[:, 0].copy(), candidates, out[4])
        if side.any() or log_price.any():
            theirs = self.side.take(candidates, axis=0)
            for field in range(3):
                out[field] = (theirs[..., field] == side[..., field]) & (side[..., field] > 0)
            prices = self.log_price.take(candidates)
            out[3] = (prices - log_price) * ((prices > 0) & (log_price > 0))


def category_path(category: Any) -> list[str]:
    parts = category if isinstance(category, list) else str(category or "").replace(">", "/").split("/")
    return [name for part in parts if (name := str(part).strip())]


def _title_bits(title: str) -> Array:
    words = {word or pair for word, pair in _WORDS.findall(title[:200].casefold())}
    bits = sum({1 << key_of(word) % _TITLE_BITS for word in words})
    return np.frombuffer(bits.to_bytes(_TITLE_BITS // 8, "little"), "<u8")


@kernel
def title_overlap(titles: Array, one: Index, other: Index) -> float:
    """The share of their words that both titles have."""
    both, either = 0, 0
    for part in range(titles.shape[1]):
        both += _ones(titles[one, part] & titles[other, part])
        either += _ones(titles[one, part] | titles[other, part])
    return both / max(either, 1)


@kernel
def _ones(bits: np.uint64) -> int:
    count = 0
    while bits:  # The compiler turns this loop into one instruction.
        bits &= bits - np.uint64(1)
        count += 1
    return count


@kernel
def _title_overlaps(titles: Array, current: Array, candidates: Array, out: Array) -> None:
    for query in range(len(current)):
        if titles[current[query]].any():
            for c in range(candidates.shape[1]):
                out[query, c] = 2 * title_overlap(titles, current[query], candidates[query, c])


def _log_price(price: Any) -> float:
    try:
        return math.log1p(float(price)) if 0 < float(price) < math.inf else 0.0
    except (TypeError, ValueError):
        return 0.0
