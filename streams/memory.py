"""Keeping a long-lived process's memory close to what it uses."""

import ctypes
import gc
import os

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def settle() -> None:
    """Call once the libraries are loaded, and before any training."""
    # torch would keep a thousand compiled kernels with their buffers, and batches seldom repeat a shape.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "48")
    # The libraries' millions of objects would otherwise be walked by every full collection.
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)


def give_back() -> None:
    """glibc holds on to what loading or training a version has freed."""
    gc.collect()
    if _malloc_trim:
        _malloc_trim(0)
