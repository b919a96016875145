"""RankLens, in Metarank's format, as lists with features.

Users are split into training, validation and test parts. A feature comes from the film's own fields, from the user's
earlier lists, or from other training users' clicks: a training user's own fold is left out.
"""

import gzip
import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

from models.arrays import Array
from models.history import PROFILE_FIELDS
from models.ltr import PRIOR
from models.slates import HISTORY_ITEMS, Responses, Slates
from models.vocabulary import key_of, token_of

_FOLDS = 10
"""Seven train, one validates and two test."""
_NUMBERS = ("popularity", "vote_avg", "vote_cnt", "budget", "runtime", "release_date")
_SKEWED = ("popularity", "vote_cnt", "budget")
_WORDS = ("genres", "tags", "actors", "director", "writer")
_PRIOR_CLICKS = 4


class RankLens(NamedTuple):
    """Entries are in the order shown."""

    features: list[str]
    slates: Slates
    responses: Responses
    train: Array
    validation: Array
    test: Array


class _Log(NamedTuple):
    films: list[dict[str, Any]]
    shown: Array
    """[lists, width], indices into `films`"""
    clicked: Array
    users: Array
    times: Array
    earlier: sparse.csr_array
    """[lists, lists]: the same user's lists whose last click came before this one was shown"""

    def by_film(self, values: Array) -> sparse.csr_array:
        """From [lists, width] to [lists, films]."""
        starts = np.arange(0, self.shown.size + 1, self.shown.shape[1])
        entries = values.ravel().astype(np.float32), self.shown.flatten(), starts
        return sparse.csr_array(entries, shape=(len(values), len(self.films)))

    def by_entry(self, values: Array) -> Array:
        return np.take_along_axis(values, self.shown, axis=1)


def load(path: Path) -> RankLens:
    log = _read(path)
    folds = log.users % np.uint64(_FOLDS)
    train = folds < _FOLDS - 3
    liked, ignored = log.earlier @ log.by_film(log.clicked), log.earlier @ log.by_film(~log.clicked)
    columns = _film_features(log, liked, ignored)
    for fold in np.unique(folds):
        rows = folds == fold
        for name, values in _crowd_features(log, train & ~rows, liked, ignored, rows).items():
            columns.setdefault(name, np.zeros(log.shown.shape))[rows] = values

    features = np.stack(np.broadcast_arrays(*columns.values()), axis=-1).astype(np.float32)
    scaled = np.array([name != PRIOR for name in columns])
    features -= features[train].mean((0, 1), np.float64) * scaled
    features /= np.where(scaled, features[train].std((0, 1), np.float64) + 1e-9, 1)

    keys = np.array([key_of(film["id"]) for film in log.films], np.uint64)
    genres = np.array([token_of((film.get("genres") or [""])[0], 1 << 14) for film in log.films], np.uint16)
    zeros, profile = np.zeros(log.shown.shape, np.float32), np.zeros((len(folds), PROFILE_FIELDS), np.uint16)
    slates = Slates(features, keys[log.shown], genres[log.shown], zeros, log.users, profile, *_history(log, keys))
    ids, everything = np.arange(len(folds), dtype=np.uint64), np.ones(log.shown.shape, np.bool_)
    responses = Responses(ids, everything[:, 0], everything, log.clicked, zeros, zeros)
    parts = train, folds == _FOLDS - 3, folds > _FOLDS - 3
    return RankLens(list(columns), slates, responses, *map(np.flatnonzero, parts))


def _read(path: Path) -> _Log:
    fields: dict[str, dict[str, Any]] = {}
    lists, clicks = [], defaultdict(dict)
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for event in map(json.loads, lines):
            if event["event"] == "item":
                fields[event["item"]] = {field["name"]: field["value"] for field in event["fields"]}
            elif event["event"] == "ranking":
                lists.append(event)
            elif event.get("type") == "click":
                clicks[event["ranking"]][event["item"]] = int(event["timestamp"])

    ids = np.array([[entry["id"] for entry in one["items"]] for one in lists])
    names, shown = np.unique(ids, return_inverse=True)
    clicked = np.array([[name in clicks[one["id"]] for name in row] for one, row in zip(lists, ids, strict=True)])
    users = np.array([key_of(one["user"]) for one in lists], np.uint64)
    times = np.array([int(one["timestamp"]) for one in lists])
    settled = np.array([max([time, *clicks[one["id"]].values()]) for one, time in zip(lists, times, strict=True)])
    earlier = sparse.csr_array((users[:, None] == users) & (times[:, None] > settled), dtype=np.float32)
    films = [fields.get(name, {}) | {"id": name} for name in names.tolist()]
    return _Log(films, shown.reshape(ids.shape), clicked, users, times, earlier)


def _film_features(log: _Log, liked: sparse.csr_array, ignored: sparse.csr_array) -> dict[str, Array]:
    """The film's fields, and how they compare with those of the films that the user has clicked and passed over."""
    clicks, passes = liked.sum(1)[:, None], ignored.sum(1)[:, None]
    columns = {
        "user.clicks": np.log1p(clicks),
        "user.click_rate": np.log((clicks + 1) / (passes + 4)),
        "user.clicked_it": log.by_entry(liked.toarray()),
        "feedback.ignored": log.by_entry(ignored.toarray()),
    }
    for name in _NUMBERS:
        values = np.array([film.get(name, np.nan) for film in log.films], float)
        values = np.nan_to_num(values, nan=np.nanmedian(values))
        values = np.log1p(values) if name in _SKEWED else values
        values = (values - values.mean()) / values.std()
        usual = ((liked + ignored) @ values)[:, None] / (clicks + passes + 1)
        leaning = ((liked @ values)[:, None] - clicks * usual) / (clicks + _PRIOR_CLICKS)
        columns[f"film.{name}"], columns[f"leaning.{name}"] = values[log.shown], leaning * (values[log.shown] - usual)
    for name in _WORDS:
        words = TfidfVectorizer(analyzer=_words_of(name), dtype=np.float32).fit_transform(log.films)
        columns |= _likeness(name, (words @ words.T).toarray(), log.shown, liked, ignored)
    return columns


def _crowd_features(
    log: _Log, others: Array, liked: sparse.csr_array, ignored: sparse.csr_array, rows: Array
) -> dict[str, Array]:
    """For the lists in `rows`, from the clicks in the lists in `others`."""
    clicked, shown = log.clicked, log.shown[rows]
    expected = np.broadcast_to(clicked.mean(1, keepdims=True), clicked.shape)
    clicks, due, views = (log.by_film(one)[others].sum(0) for one in (clicked, expected, np.ones(clicked.shape)))
    rate, lift = clicked[others].mean(), (clicks + _PRIOR_CLICKS) / (due + _PRIOR_CLICKS)
    # Films are alike if the same users click them more often than their popularity explains.
    people = np.unique(log.users[others], return_inverse=True)[1]
    owners = sparse.csr_array((np.ones(len(people), np.float32), (people, np.arange(len(people)))))
    surprises = owners @ log.by_film(clicked - (expected * lift[log.shown]).clip(max=1))[others]
    factors = normalize(TruncatedSVD(32, random_state=0).fit_transform(surprises.T))
    return {
        PRIOR: np.log(lift)[shown],
        "crowd.click_rate": ((clicks + _PRIOR_CLICKS) / (views + _PRIOR_CLICKS / rate))[shown],
        "crowd.share_of_views": np.log((views + 1) / views.sum())[shown],
        **_likeness("crowd", factors @ factors.T, shown, liked[rows], ignored[rows]),
    }


def _likeness(
    name: str, similarity: Array, shown: Array, liked: sparse.csr_array, ignored: sparse.csr_array
) -> dict[str, Array]:
    return {
        f"like_{kind}.{name}": np.take_along_axis(films @ similarity, shown, axis=1) / (films.sum(1)[:, None] + 2)
        for kind, films in (("clicked", liked), ("ignored", ignored))
    }


def _words_of(name: str) -> Callable[[dict[str, Any]], list[str]]:
    return lambda film: [words] if isinstance(words := film.get(name, []), str) else words


def _history(log: _Log, keys: Array) -> tuple[Array, Array]:
    shape = len(log.users), HISTORY_ITEMS
    history, ages = np.zeros(shape, np.uint64), np.zeros(shape, np.float32)
    for row, lists in enumerate(np.split(log.earlier.indices, log.earlier.indptr[1:-1])):
        lists = lists[np.argsort(-log.times[lists])]
        which, columns = (found[:HISTORY_ITEMS] for found in np.nonzero(log.clicked[lists]))
        history[row, : len(which)] = keys[log.shown[lists[which], columns]]
        ages[row, : len(which)] = (log.times[row] - log.times[lists[which]]) / 1000
    return history, ages
