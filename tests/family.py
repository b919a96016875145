"""Small data sets for the family, written as {user: items} or {user: {item: rating}}."""

import numpy as np

from models.config.family import FamilyConfig
from models.family.dataset import Dataset
from models.family.serving import family_model
from models.family.tastes import Lines, Tastes, latest
from models.history import PROFILE_FIELDS
from models.vocabulary import key_of

SEEDS = (0, 1, 2)


def keys(names):
    return np.array([key_of(str(name)) for name in names], np.uint64)


def dataset(users, catalogue=None, searches=None):
    """Each user has one session, and the users come an hour apart."""
    rows = [
        (user, item, own[item] if isinstance(own, dict) else np.nan, 3_600_000 * number + 1 + at)
        for number, (user, own) in enumerate(users.items())
        for at, item in enumerate(own)
    ]
    names, items, ratings, times = zip(*rows, strict=True)
    lines = {
        "user": keys(names),
        "session": keys(names),
        "time": np.array(times),
        "item": keys(items),
        "profile": np.zeros((len(rows), PROFILE_FIELDS), np.uint16),
        "opens_event": np.ones(len(rows), bool),
        "rating": np.array(ratings, np.float32),
    }
    return Dataset(lines, catalogue or {}, [(key_of(str(user)), 0, text) for user, text in (searches or {}).items()])


def build(name, seed=0, **settings):
    return family_model(name, getattr(FamilyConfig(), name.replace("-", "_")).model_validate(settings), seed=seed)


def scores(model, users, items, searches=None):
    """[users, items], for users with these histories."""
    histories = [own if isinstance(own, dict) else dict.fromkeys(own, np.nan) for own in users.values()]
    chosen = model.vocabulary.find(keys(item for own in histories for item in own))
    ratings = np.array([rating for own in histories for rating in own.values()], np.float32)
    bounds, lines = np.cumsum([0, *map(len, histories)]), Lines(chosen, ratings, np.zeros(len(chosen), np.int64))
    matrix, times = latest(lines, bounds[:-1], bounds[1:], len(model.vocabulary), model.config)
    queries = [[searches[user]] if searches else [] for user in users]
    tastes = Tastes(keys(users), matrix, times, np.zeros((len(users), PROFILE_FIELDS), np.uint16), queries)
    return model.score(model.encode(tastes), np.tile(model.vocabulary.find(keys(items)), (len(users), 1)))
