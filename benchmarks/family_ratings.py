"""RMSE on a random tenth of MovieLens-1M, beside Surprise (pip install scikit-surprise) on the same split.

`surprise:NAME` runs Surprise's counterpart of a model. `rare` is the films with a plot and at most 100 training
ratings. `--thin N` leaves a fifth of the films that have a plot with N training ratings each, and scores those.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.family_data import catalogue, dataset, fitted, keys, parser, tastes_of
from benchmarks.harness import report
from models.arrays import Array
from models.family.dataset import Dataset

_RARE = 100
_USERS_AT_ONCE = 256


def ours(spec: str, data: Dataset, test: pl.DataFrame, seed: int) -> tuple[Array, float]:
    model, seconds = fitted(spec, data, seed, feedback="ratings")
    users, rows = np.unique(keys(test["user_id"]), return_inverse=True)
    items, predicted = model.vocabulary.find(keys(test["item_id"])), np.empty(len(test))
    for at in range(0, len(users), _USERS_AT_ONCE):
        scores = model.score_all(model.encode(tastes_of(model, data, users[at : at + _USERS_AT_ONCE])))
        own = (at <= rows) & (rows < at + _USERS_AT_ONCE)
        predicted[own] = scores[rows[own] - at, items[own]]
    return np.where(model.knows(items), predicted, data.ratings.mean()), seconds


def surprises(spec: str, train: pl.DataFrame, test: pl.DataFrame) -> tuple[Array, float]:
    import surprise

    name, _, setting = spec.partition(",")
    similarity = setting.partition("=")[2] or "cosine"
    options = {"name": similarity.replace("euclidean", "msd"), "user_based": name == "user-knn"}
    algorithm: Any = {
        "pmf": surprise.SVD(biased=False, random_state=0),
        "biased-mf": surprise.SVD(random_state=0),
        "nmf": surprise.NMF(random_state=0),
        "user-knn": surprise.KNNWithMeans(sim_options=options, verbose=False),
        "item-knn": surprise.KNNBasic(sim_options=options, verbose=False),
    }[name]
    rows = [(*row, None) for row in train["user_id", "item_id", "rating"].iter_rows()]
    trainset = surprise.Dataset(surprise.Reader(rating_scale=(1, 5))).construct_trainset(rows)
    started = time.process_time()
    algorithm.fit(trainset)
    seconds = time.process_time() - started
    if similarity == "euclidean":  # Surprise has only 1 / (1 + the mean squared difference).
        rated = np.zeros((trainset.n_users, trainset.n_items), np.float32)
        rated[*np.array(list(trainset.all_ratings()), int).T[:2]] = 1
        overlap = rated @ rated.T if options["user_based"] else rated.T @ rated
        algorithm.sim = (overlap > 0) / (1 + np.sqrt(overlap * (1 / np.maximum(algorithm.sim, 1e-9) - 1)))
    return np.array([algorithm.predict(*pair).est for pair in test["user_id", "item_id"].iter_rows()]), seconds


def main() -> None:
    arguments = parser(__doc__, "pmf", "surprise:pmf")
    arguments.add_argument("ratings", type=Path)
    arguments.add_argument("items", type=Path)
    arguments.add_argument("--thin", type=int)
    arguments.add_argument("--shuffle-texts", action="store_true", help="the control: give each film another's text")
    arguments.add_argument("--scored", type=int, help="score only this many of the held-out ratings")
    given = arguments.parse_args()
    items, train = catalogue(given.items), pl.read_parquet(given.ratings)
    for _ in range(1 + given.validation):
        train = train[np.random.default_rng(0).permutation(len(train))]
        test, train = train[: len(train) // 10][: given.scored], train[len(train) // 10 :]
    plotted = [item for item, fields in items.items() if "description" in fields]
    if given.thin is not None:
        plotted = plotted[given.validation :: 5]
        train = train.filter(~pl.col("item_id").is_in(plotted) | (pl.int_range(pl.len()).over("item_id") < given.thin))
    if given.shuffle_texts:
        items = dict(zip(np.random.default_rng(0).permutation(list(items)).tolist(), items.values(), strict=True))
    counts = dict(train["item_id"].value_counts().iter_rows())
    rare = test["item_id"].is_in([item for item in plotted if counts.get(item, 0) <= _RARE]).to_numpy()
    data = dataset(train, items)
    for spec in given.models:
        theirs = spec.removeprefix("surprise:")
        predicted, seconds = surprises(theirs, train, test) if theirs != spec else ours(spec, data, test, given.seed)
        squares = np.square(predicted.clip(1, 5) - test["rating"].to_numpy())
        rmse = {"rmse": f"{np.sqrt(squares.mean()):.4f}", "rare_rmse": f"{np.sqrt(squares[rare].mean()):.4f}"}
        report(model=spec, **rmse, cases=len(test), rare_cases=int(rare.sum()), fit_seconds=seconds)


if __name__ == "__main__":
    main()
