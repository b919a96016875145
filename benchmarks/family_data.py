"""What the family's benchmarks share: tables as data sets, settings from the command line, and CPU time."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from threadpoolctl import threadpool_limits

from connectors.files.catalogue import read_items
from connectors.files.options import FileOptions
from models.arrays import Array
from models.config.family import FamilyConfig
from models.family.base import FamilyModel
from models.family.dataset import Dataset
from models.family.serving import family_model
from models.family.tastes import Lines, Tastes, latest
from models.history import PROFILE_FIELDS
from models.vocabulary import key_of


def parser(description: str | None, *models: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--models", nargs="+", default=models, metavar="NAME[,SETTING=VALUE...]")
    made.add_argument("--validation", action="store_true", help="score a part of the training rows, for tuning")
    made.add_argument("--seed", type=int, default=0)
    return made


def keys(ids: pl.Series) -> Array:
    return np.fromiter(map(key_of, ids.cast(pl.String).to_list()), np.uint64, len(ids))


def catalogue(path: Path) -> dict[str, Any]:
    return {update.item_id: update.fields for update in read_items(path, FileOptions())[0]}


def dataset(events: pl.DataFrame, items: dict[str, Any] | None = None) -> Dataset:
    """A user's rows of one time are one event, and one session."""
    events = events.with_columns(pl.col("timestamp").cast(pl.Int64)).sort("timestamp", maintain_order=True)
    users, times = keys(events["user_id"]), events["timestamp"].to_numpy()
    ratings = events["rating"].to_numpy() if "rating" in events else np.full(len(events), np.nan)
    lines = {
        "user": users,
        "session": users ^ times.astype(np.uint64),
        "time": times,
        "item": keys(events["item_id"]),
        "profile": np.zeros((len(events), PROFILE_FIELDS), np.uint16),
        "opens_event": events.select(pl.struct("user_id", "timestamp").is_first_distinct()).to_series().to_numpy(),
        "rating": ratings.astype(np.float32),
    }
    return Dataset(lines, items or {})


def fitted(spec: str, data: Dataset, seed: int, **given: Any) -> tuple[FamilyModel[Any], float]:
    """The model that `NAME,SETTING=VALUE` names, and the CPU seconds that it took. A list is written as 64+32."""
    name, *pairs = spec.split(",")
    given |= {key: value.replace("+", " ") for key, value in (pair.split("=") for pair in pairs)}
    settings = getattr(FamilyConfig(), name.replace("-", "_")).model_validate(given)
    model = family_model(name, settings, seed=seed)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    threadpool_limits(1)
    started = time.process_time()
    return model.fit(data), time.process_time() - started


def tastes_of(model: FamilyModel[Any], data: Dataset, users: Array) -> Tastes:
    """Of these users' keys, after all that they did in `data`."""
    rows, items = data.users.find(users), model.vocabulary.find(data.consumed.keys)[data.items]
    lines, known = Lines(items, data.ratings, data.times), len(model.vocabulary)
    matrix, times = latest(lines, data.bounds[rows], data.bounds[rows + 1], known, model.config)
    return Tastes(users, matrix, times, np.zeros((len(users), PROFILE_FIELDS), np.uint16), [()] * len(users))
