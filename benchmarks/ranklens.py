"""Every ranker, PRM and LightGBM's LambdaMART on the real lists and clicks of RankLens."""

import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import torch
import typer

from benchmarks.harness import report
from benchmarks.ranklens_data import RankLens, load
from models.arrays import Array
from models.config.funnel import LTRConfig
from models.config.rankers import RankersConfig
from models.ltr import LOSSES, PRIOR, Ranker
from models.ltr_training import KEPT, ExampleBuffer, Examples, RankerTraining
from models.rankers.base import entries_at
from models.rankers.buffer import SlateBuffer
from models.rankers.building import slate_model
from models.rankers.metrics import arp, mrr, ndcg, ranked, standard_error
from models.rankers.training import SlateTraining
from models.slates import Responses, Slates

_DEPTH = 10
Fit = Callable[..., Array]
"""From a seed and settings to a score for every entry of the data set. It trains on the training part."""


def grid(**choices: Iterable[Any]) -> list[dict[str, Any]]:
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def lambdamart(data: RankLens, seed: int, **settings: Any) -> Array:
    """The number of trees is chosen on the validation part."""
    features, clicked = data.slates.features, data.responses.clicked
    flat, width = (-1, len(data.features)), clicked.shape[1]
    train, validation = (
        lightgbm.Dataset(features[rows].reshape(flat), clicked[rows].ravel(), group=[width] * len(rows))
        for rows in (with_click(data, data.train), with_click(data, data.validation))
    )
    fixed = {"objective": "lambdarank", "eval_at": [_DEPTH], "learning_rate": 0.05, "max_bin": 63, "seed": seed}
    sampling = {"feature_fraction": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1}
    running = {"num_threads": 1, "verbose": -1, "deterministic": True, "force_row_wise": True}
    stop = lightgbm.early_stopping(100, verbose=False)
    model = lightgbm.train(fixed | sampling | running | settings, train, 2000, [validation], callbacks=[stop])
    scores, rows = np.zeros(clicked.shape), np.concatenate((data.validation, data.test))
    scores[rows] = np.reshape(model.predict(features[rows].reshape(flat), num_threads=1), (-1, width))
    return scores


def ltr(data: RankLens, seed: int, passes: int, **settings: Any) -> Array:
    torch.manual_seed(seed)
    rows, room = with_click(data, data.train), ((0, 0), (0, KEPT - data.slates.items.shape[1]))
    labels, weights = (np.pad(array[rows], room) for array in (data.responses.clicked, data.responses.shown))
    buffer = ExampleBuffer(len(rows), len(data.features))
    buffer.add(Examples(np.pad(data.slates.features[rows], (*room, (0, 0))), labels, weights, data.slates.user[rows]))
    training = RankerTraining(Ranker(LTRConfig(**settings), data.features), seed, torch.device("cpu"))
    training.fit(buffer, np.tile(np.arange(len(rows)), passes))
    with torch.no_grad():
        return np.asarray(training.model(torch.from_numpy(data.slates.features)))


def slate_ranker(name: str, data: RankLens, seed: int, passes: int, **settings: Any) -> Array:
    torch.manual_seed(seed)
    config = RankersConfig.model_validate({(field := name.replace("-", "_")): settings})
    training = SlateTraining(slate_model(name, getattr(config, field), data.features), seed)
    buffer = SlateBuffer(len(data.train))
    buffer.add(Slates(*(a[data.train] for a in data.slates)), Responses(*(a[data.train] for a in data.responses)))
    training.fit(buffer, np.tile(buffer.ages(with_click=name == "prm"), passes))
    return training.model.score(data.slates)


def prm(data: RankLens, upstream: list[Array], seed: int, **settings: Any) -> Array:
    """It is given each list in the order of the ranker that was trained with the same seed."""
    order = np.argsort(-upstream[seed], axis=1)
    at = np.arange(len(order))[:, None], order
    slates = entries_at(data.slates._replace(scores=upstream[seed]), at)
    reordered = data._replace(slates=slates, responses=data.responses._replace(clicked=data.responses.clicked[at]))
    return np.take_along_axis(slate_ranker("prm", reordered, seed, **settings), order.argsort(1), axis=1)


def with_click(data: RankLens, rows: Array) -> Array:
    return rows[data.responses.clicked[rows].any(1)]


def measure(data: RankLens, rows: Array, runs: list[Array]) -> Array:
    """[NDCG, MRR or ARP, list], averaged over the runs."""
    orders = [ranked(data.responses.clicked[rows], scores[rows]) for scores in runs]
    return np.asarray(np.mean([(ndcg(labels, _DEPTH), mrr(labels), arp(labels)) for labels in orders], axis=0))


def main(events: Path, seeds: int = 3, test: bool = True) -> None:
    """Settings are chosen by NDCG on the validation part. --no-test reports on that part too, for development."""
    torch.set_num_threads(1)
    data = load(events)
    validation, scored = with_click(data, data.validation), with_click(data, data.test if test else data.validation)
    parts = {part: len(getattr(data, part)) for part in ("train", "validation", "test")}
    report(**parts, scored_lists_with_a_click=len(scored), features=len(data.features))
    runs: dict[str, list[Array]] = {}
    validated: dict[str, float] = {}

    def run(name: str, fit: Fit, choices: list[dict[str, Any]]) -> None:
        started, tried = time.process_time(), [fit(0, **settings) for settings in choices]
        best = int(np.argmax([measure(data, validation, [scores])[0].mean() for scores in tried]))
        runs[name] = [tried[best], *(fit(seed, **choices[best]) for seed in range(1, seeds))]
        validated[name], figures = measure(data, validation, runs[name])[0].mean(), measure(data, scored, runs[name])
        gains = figures[0] - measure(data, scored, runs["lambdamart"])[0]
        margin = 1.96 * standard_error(gains, data.slates.user[scored])
        report(
            model=name,
            **{key: f"{mean:.4f}" for key, mean in zip(("ndcg@10", "mrr", "arp"), figures.mean(1), strict=True)},
            ndcg_over_lambdamart=f"{gains.mean():+.4f} ± {margin:.4f}",
            validation_ndcg=f"{validated[name]:.4f}",
            settings=choices[best],
            cpu_seconds=time.process_time() - started,
        )

    trees = grid(num_leaves=(4, 12, 31), min_data_in_leaf=(50, 500), lambdarank_norm=(True, False))
    run("lambdamart", partial(lambdamart, data), trees)
    run("shown order", lambda seed: data.slates.scores, grid())
    run("click lift alone", lambda seed: data.slates.features[..., data.features.index(PRIOR)], grid())
    for loss in LOSSES:
        run(f"ltr, {loss}", partial(ltr, data, loss=loss), grid(passes=(2, 4, 8), lr=(0.003, 0.01)))
    run("wide-deep", partial(slate_ranker, "wide-deep", data), grid(passes=(1, 2, 4), l1=(1, 10)))
    run("youtube-ranker", partial(slate_ranker, "youtube-ranker", data), grid(passes=(1, 2, 4), lr=(0.001, 0.003)))
    run("fm", partial(slate_ranker, "fm", data), grid(passes=(1, 2, 4), latent_lr=(0.003, 0.01)))
    best = max((name for name in validated if name.startswith(("ltr", "wide", "youtube", "fm"))), key=validated.get)
    run(f"prm on {best}", partial(prm, data, runs[best]), grid(passes=(1, 2, 4), personal=(0, 16)))


if __name__ == "__main__":
    typer.run(main)
