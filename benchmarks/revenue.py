"""Simulated revenue per session, over seeds and populations. Prints one JSON line for each."""

import multiprocessing
from itertools import groupby, product
from typing import Annotated, NamedTuple

import numpy as np
import typer
from scipy import stats

from benchmarks.harness import report
from streamrec.settings import load_settings
from streams.simulation.loop import Earnings, simulate
from streams.simulation.policies import POLICIES
from streams.simulation.populations import POPULATIONS


class Run(NamedTuple):
    population: str
    policy: str
    exponent: float | None
    seed: int
    sessions: int
    assignments: list[str]


def earnings_of(run: Run) -> Earnings:
    population = POPULATIONS[run.population]
    if run.exponent is not None:
        population = population._replace(price_exponent=run.exponent)
    settings = load_settings(None, run.assignments, seed=run.seed)
    return simulate(settings, population, run.policy, run.sessions, lambda _: None)


def main(
    population: list[str] | None = None,
    policy: list[str] | None = None,
    exponent: Annotated[list[float] | None, typer.Option(help="Tunes price-weighted.")] = None,
    first_seed: int = 0,
    seeds: int = 5,
    sessions: int = 36_000,
    assignments: Annotated[list[str] | None, typer.Option("--set")] = None,
    processes: int = 2,
) -> None:
    choices = (population or POPULATIONS, policy or POLICIES, exponent or [None], range(first_seed, first_seed + seeds))
    runs = [Run(*choice, sessions, assignments or []) for choice in product(*choices)]
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        for labels, group in groupby(zip(runs, pool.imap(earnings_of, runs), strict=True), lambda pair: pair[0][:3]):
            earned = [earnings for _, earnings in group]
            revenue = [earnings.revenue_per_session for earnings in earned]
            report(
                run=labels,
                revenue_per_session=float(np.mean(revenue)),
                ci95=float(stats.t.ppf(0.975, seeds - 1) * stats.sem(revenue)) if seeds > 1 else earned[0].ci95,
                by_seed=revenue,
                shares_won=[earnings.policy_share for earnings in earned],
                curve=np.mean([earnings.curve for earnings in earned], axis=0).round(1).tolist(),
            )


if __name__ == "__main__":
    typer.run(main)
