"""Recommending in a department of The Complete Journey to households that have never bought there.

Models learn from January to March. A case is a household's first order in a department from April to June, and all
the department's items compete. `dssm-apart` is one DSSM per department, which learns from its purchases alone.
"""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.family_data import catalogue, dataset, fitted, keys, parser, tastes_of
from benchmarks.harness import report
from models.arrays import Array

_LEAST_ITEMS = 100
_LEAST_CASES = 50
_DEPTH = 10
_SETTINGS = {"history": 50, "recency": 0}
"""An order's lines have no order, and a household's taste lasts."""


def ndcg(scores: Array, bought: Array) -> Array:
    discounts = 1 / np.log2(2 + np.arange(_DEPTH))
    gains = np.take_along_axis(bought, np.argsort(-scores, axis=1, kind="stable")[:, :_DEPTH], 1) @ discounts
    return gains / discounts.cumsum()[np.minimum(bought.sum(1), _DEPTH) - 1]


def main() -> None:
    arguments = parser(__doc__, "multiview", "dssm-apart", "dssm", "popular")
    arguments.add_argument("events", type=Path)
    arguments.add_argument("items", type=Path)
    given = arguments.parse_args()
    events = pl.read_parquet(given.events).join(pl.read_parquet(given.items)["item_id", "department"], on="item_id")
    day, (cut, end) = pl.col("timestamp").dt.ordinal_day(), (45, 90) if given.validation else (90, 181)
    events = events.filter(pl.col("timestamp").dt.year() == 2017)
    train, test = events.filter(day <= cut), events.filter(day > cut, day <= end)
    test = test.join(train, on=["user_id", "department"], how="anti").join(train, on="user_id", how="semi")
    test = test.filter(pl.col("timestamp") == pl.col("timestamp").min().over("user_id", "department"))
    test = test.join(train, on="item_id", how="semi")
    sold = set(train["item_id"])
    items = {i: f | {"domain": f.get("department")} for i, f in catalogue(given.items).items() if i in sold}
    data, cases = dataset(train, items), {}
    for (department,), orders in sorted(test.partition_by("department", as_dict=True).items()):
        sales = train.filter(department=department)["item_id"].value_counts().sort("item_id")
        users, rows = np.unique(keys(orders["user_id"]), return_inverse=True)
        if len(sales) >= _LEAST_ITEMS and len(users) >= _LEAST_CASES:
            bought = np.zeros((len(users), len(sales)), bool)
            bought[rows, sales["item_id"].search_sorted(orders["item_id"])] = True
            cases[department] = users, keys(sales["item_id"]), sales["count"].to_numpy().astype(float), bought

    first = None
    for spec in given.models:
        model, seconds, gains = None, 0.0, []
        for department, (users, candidates, sales, bought) in cases.items():
            if spec == "popular":
                gains.append(ndcg(np.tile(sales, (len(users), 1)), bought))
                continue
            if (apart := "-apart" in spec) or model is None:
                settings = _SETTINGS | ({"domain": department} if apart else {})
                model, spent = fitted(spec.replace("-apart", ""), data, given.seed, **settings)
                seconds += spent
            columns = np.tile(model.vocabulary.find(candidates), (len(users), 1))
            gains.append(ndcg(model.score(model.encode(tastes_of(model, data, users)), columns), bought))
        each = np.concatenate(gains)
        first = each if first is None else first
        behind = f"{(first - each).mean():.4f} +- {1.96 * (first - each).std() / np.sqrt(len(each)):.4f}"
        figures = {"ndcg": f"{each.mean():.4f}", "hr": float((each > 0).mean()), "behind_first": behind}
        report(model=spec, **figures, cases=len(each), departments=len(cases), fit_seconds=seconds)


if __name__ == "__main__":
    main()
