"""What the shop's rules say of each item. It follows from the catalogue and the settings, so it is never stored."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from models.arrays import Array, ArrayState
from models.catalogue import category_path
from models.vocabulary import key_of
from streams.config import RulesConfig


class ShopRules(ArrayState):
    item_arrays = ("barred", "log_boost", "facets", "path")

    def __init__(self, config: RulesConfig) -> None:
        self.config = config
        self.barred, self.log_boost = np.ones(1, np.bool_), np.zeros(1, np.float32)
        self.caps = np.array([config.one_per_group, config.max_per_category or 0, config.max_per_brand or 0], np.int64)
        self.facets = np.zeros((1, len(self.caps)), np.uint64)
        """The keys of the item's group, category and brand, where these are capped; else 0."""
        self.path = np.zeros(1, np.int32)
        self._paths = {"": 0}
        self._blocked = {field: _folded(field, values) for field, values in config.block.items()}
        self._categories = _folded("category", config.categories)
        self._boosts = {
            field: {_fold(field, value): math.log(factor) for value, factor in factors.items()}
            for field, factors in config.boost.items()
        }

    def admit(self, first: int, names: list[str]) -> None:
        """Takes on items that the catalogue has not described, from the index `first`."""
        self.reserve(first + len(names))
        self.barred[first : first + len(names)] = self.config.catalogue_only or bool(self._categories)
        if "item_id" in self._blocked or "item_id" in self._boosts:
            for item, name in enumerate(names, first):
                self.set(item, name, None, withdrawn=False)

    def set(self, item: int, name: str, fields: Mapping[str, Any] | None, withdrawn: bool) -> None:
        self.barred[item] = withdrawn or not self.allows(name, fields)
        fields = {**(fields or {}), "item_id": name}
        category = _fold("category", fields.get("category"))
        self.path[item] = self._paths.setdefault(category, len(self._paths))
        if self._boosts:
            self.log_boost[item] = sum(
                boosts.get(value, 0) for field, boosts in self._boosts.items() for value in _values(field, fields)
            )
        if self.caps.any():
            facets = (_fold("group_id", fields.get("group_id")), category, _fold("brand", fields.get("brand")))
            self.facets[item] = [
                key_of(text) if cap and text else 0 for text, cap in zip(facets, self.caps, strict=True)
            ]

    def allows(self, name: str, fields: Mapping[str, Any] | None) -> bool:
        """`fields` is None for an item outside the catalogue."""
        if fields is None and self.config.catalogue_only:
            return False
        fields = {**(fields or {}), "item_id": name}
        if any(blocked & _values(field, fields) for field, blocked in self._blocked.items()):
            return False
        return not self._categories or bool(self._categories & _values("category", fields))

    def barred_outside(self, category: str) -> Array:
        wanted = f"/{_fold('category', category)}/"
        inside = np.array([wanted in f"/{path}/" for path in self._paths])
        barred: Array = self.barred | ~inside[self.path]
        return barred


def _fold(field: str, value: Any) -> str:
    """Ids are compared exactly, and other text in any letter case."""
    if field == "category":
        return "/".join(category_path(value)).casefold()
    text = "" if value is None else str(value)
    return text if field.endswith("_id") else text.strip().casefold()


def _folded(field: str, values: Iterable[Any]) -> set[str]:
    return {_fold(field, value) for value in values}


def _values(field: str, fields: Mapping[str, Any]) -> set[str]:
    """What a rule can name: any entry of a list, and any run of a category's levels."""
    value = fields.get(field)
    if field != "category":
        return _folded(field, value if isinstance(value, list) else [value])
    levels = _fold(field, value).split("/")[:8]
    return {"/".join(levels[first:last]) for last in range(1, len(levels) + 1) for first in range(last)}
