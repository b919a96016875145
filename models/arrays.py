"""Array types, the kernel decorator, and state that consists of arrays alone."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Index = int | np.int64
F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compiles on first use and keeps the machine code on disk."""
    return cast(
        F, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})(function)
    )


unsigned = np.uint64
"""In a kernel's inner loop, an unsigned index is faster: it needs no test for counting from the end."""


def grown(array: Array, rows: int) -> Array:
    """`array` itself if it has `rows` rows, else a copy padded with zeros, with room to spare."""
    if len(array) >= rows:
        return array
    larger = np.zeros((rows + rows // 4, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


_scratch = threading.local()


def zeroed_slots(items: int) -> Array:
    """Scratch space with a zero per item, which a kernel must leave as it found it. Clearing it would cost too much."""
    slots: Array = grown(getattr(_scratch, "slots", np.zeros(1, np.int32)), items)
    _scratch.slots = slots
    return slots


def prefixed(prefix: str, state: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in state.items()}


def under(prefix: str, state: Mapping[str, Array]) -> dict[str, Array]:
    """The inverse of `prefixed`."""
    return {name[len(prefix) + 1 :]: array for name, array in state.items() if name.startswith(prefix + ".")}


class ArrayState:
    """Grows, shrinks, saves and loads the attributes that a subclass names."""

    item_arrays: ClassVar[tuple[str, ...]] = ()
    """Arrays with one row per item index."""
    other_arrays: ClassVar[tuple[str, ...]] = ()
    parts: ClassVar[tuple[str, ...]] = ()
    """Attributes that are themselves an `ArrayState`."""

    def reserve(self, items: int) -> None:
        for name in self.item_arrays:
            setattr(self, name, grown(getattr(self, name), items))
        for name in self.parts:
            getattr(self, name).reserve(items)

    def keep(self, kept: Array, new_index: Array) -> None:
        """Renumbers the items: `kept` lists the old indices that stay, and `new_index` is 0 for the others."""
        for name in self.item_arrays:
            setattr(self, name, getattr(self, name)[kept])
        for name in self.parts:
            getattr(self, name).keep(kept, new_index)

    def state(self, items: int) -> dict[str, Array]:
        state = {name: getattr(self, name)[:items] for name in self.item_arrays}
        state |= {name: getattr(self, name) for name in self.other_arrays}
        for name in self.parts:
            state |= prefixed(name, getattr(self, name).state(items))
        return state

    def load(self, state: Mapping[str, Array]) -> None:
        """An array that an older release did not store is left as it is."""
        for name in state.keys() & {*self.item_arrays, *self.other_arrays}:
            setattr(self, name, state[name].copy())
        for name in self.parts:
            getattr(self, name).load(under(name, state))
