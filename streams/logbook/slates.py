"""Slates and their responses, as the learning log holds them."""

import numpy as np
from msgspec import Struct

from connectors.formats import StoredArray, read_arrays, store_arrays
from models.ltr import aligned
from models.slates import Responses, Slates


class LoggedSlates(Struct, array_like=True):
    feature_names: list[str]
    arrays: dict[str, StoredArray]
    """The fields of `Slates` and `Responses`."""


def logged(slates: list[tuple[Slates, Responses]], feature_names: list[str]) -> LoggedSlates:
    """Each pair is a single list, without the first axis."""
    columns = zip(*((*slate, *response) for slate, response in slates), strict=True)
    arrays = dict(zip(Slates._fields + Responses._fields, map(np.array, columns), strict=True))
    return LoggedSlates(feature_names, store_arrays(arrays))


def slates_in(message: LoggedSlates, feature_names: list[str]) -> tuple[Slates, Responses]:
    """Read-only arrays, with the features that `feature_names` lists."""
    arrays = read_arrays(message.arrays)
    arrays["features"] = aligned(arrays["features"], message.feature_names, feature_names)
    return Slates(*map(arrays.__getitem__, Slates._fields)), Responses(*map(arrays.__getitem__, Responses._fields))
