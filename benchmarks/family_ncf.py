"""HR@10 and NDCG@10 on the NCF paper's split: each user's last film, among 99 that they did not rate."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.family_data import dataset, fitted, keys, parser, tastes_of
from benchmarks.harness import report


def main() -> None:
    arguments = parser(__doc__, "gmf", "mlp", "neumf")
    arguments.add_argument("train", type=Path)
    arguments.add_argument("test", type=Path, help="user_id, item_id, and a list of negatives")
    given = arguments.parse_args()
    train, test = pl.read_parquet(given.train), pl.read_parquet(given.test)
    if given.validation:
        train = train.sort("timestamp", maintain_order=True)
        last = train["user_id"].is_last_distinct()
        train, test = train.filter(~last), train.filter(last).join(test["user_id", "negatives"], on="user_id")
    data = dataset(train)
    candidates = np.column_stack((keys(test["item_id"]), keys(test["negatives"].explode()).reshape(len(test), -1)))
    for spec in given.models:
        model, seconds = fitted(spec, data, given.seed)
        encoded = model.encode(tastes_of(model, data, keys(test["user_id"])))
        scores = model.score(encoded, model.vocabulary.find(candidates))
        ranks = (~(scores < scores[:, :1])).sum(1)  # Ties count against the model.
        hits = ranks <= 10
        report(model=spec, hr=float(hits.mean()), ndcg=float((hits / np.log2(1 + ranks)).mean()), fit_seconds=seconds)


if __name__ == "__main__":
    main()
