"""`evaluate --surface next_order`."""

from itertools import chain, groupby
from pathlib import Path

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from connectors.errors import StreamrecError
from connectors.files.events import read_events
from streamrec.console import progress
from streamrec.inputs import Inputs, reported, rows_in
from streamrec.offline import time_option
from streamrec.report import write_page
from streamrec.settings import Settings
from streams.baskets.evaluation import MODELS, MODES, Evaluation, Results, orders_ahead
from streams.replay import Replay


def evaluate_next_order(
    settings: Settings,
    inputs: Inputs,
    since: str,
    freeze_at: str | None,
    models: list[str],
    periods: int,
    report: Path | None,
    as_json: bool,
) -> None:
    if unknown := set(models) - set(MODELS):
        raise StreamrecError(f"next_order has no --model {min(unknown)}: choose from {', '.join(MODELS)}")
    if switched_off := settings.without & {"basket-lstm"} & set(models):
        raise StreamrecError(f"--model {min(switched_off)} is switched off by the setting without")
    models = list(dict.fromkeys([*models, "item-knn", "popular"] if models else MODELS))
    settings = settings.model_copy(update={"surfaces": frozenset({"next_order"})})
    cut, frozen_from = time_option("--since", since) or 0, time_option("--freeze-at", freeze_at)
    updates, log = inputs.updates(settings.files), read_events(inputs.events, settings.files, settings.input)
    with Replay(settings) as replay, progress("Replaying", log.rows) as advance:
        replay.update(updates)
        evaluation = Evaluation(replay.engine, models, orders_ahead(log.batches(), cut, periods))
        for scored, events in groupby(chain.from_iterable(reported(log)), lambda event: event.time >= cut):
            if scored:
                evaluation.cut(cut)
            for triggers in replay.run(([event] for event in events), None, frozen_from):
                (evaluation.score if scored else evaluation.remember)(triggers)
                advance(rows_in([trigger.event for trigger in triggers]))
    _show(evaluation.results(), report, as_json)


def _show(results: Results, report: Path | None, as_json: bool) -> None:
    header = ["Period", "Cases", "Model", *(f"{name}@{results.size}" for name in ("Precision", "Recall", "F1"))]
    tables = {mode: [[*header, "Diversity"]] for mode in MODES}
    for period in results.periods:
        for mode, rows in tables.items():
            for model, figures in period.modes[mode].items():
                cells = ("–" if value is None else f"{value:.3f}" for value in msgspec.structs.astuple(figures))
                rows.append([str(period.period), f"{period.cases:,}", model, *cells])
    if as_json:
        print(msgspec.json.encode(results).decode())
    else:
        for mode, (head, *rows) in tables.items():
            table = Table(*head, title=mode.capitalize(), title_justify="left", box=box.SIMPLE_HEAD)
            for row in rows:
                table.add_row(*row)
            Console(width=110).print(table)
    if report:
        write_page(report, "next_order.html", results=results, tables=tables)
