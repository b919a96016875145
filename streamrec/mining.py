"""`rules`."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from connectors.errors import StreamrecError
from connectors.files.events import read_events
from connectors.list_files import without_formulas
from connectors.records import ItemUpdate, Kind
from models.arrays import Array
from models.baskets.mining import Rule, Thresholds, TooManyRules, mine
from models.baskets.orders import Orders
from models.clock import Clock
from models.vocabulary import Vocabulary, key_of
from streamrec.console import errors, progress
from streamrec.inputs import Inputs, refuse_overwriting, reported, rows_in
from streamrec.listing import releases_of
from streamrec.settings import Settings
from streams.baskets.notes import note
from streams.baskets.state import Baskets
from streams.loading import load_replica
from streams.users.sessions import User

_PRINTED = 50
_EXPORT_ROWS = 50_000
_SIDES = ("antecedent", "consequent")

Row = dict[str, Any]


def run_rules(
    settings: Settings,
    events: Path | None,
    items: Path | None,
    least: Thresholds,
    top: int | None,
    output: Path | None,
    as_json: bool,
) -> None:
    if not (0 < least.support <= 1 and 0 <= least.confidence <= 1):
        raise StreamrecError("--min-support must be above 0, and like --min-confidence at most 1")
    if output and output.suffix not in (".csv", ".jsonl"):
        raise StreamrecError(f"{output}: the output's name must end in .csv or .jsonl")
    refuse_overwriting(output, events, items)
    updates = Inputs(events or Path(), items, None).updates(settings.files)
    orders, names, catalogue = _orders_in_file(settings, events) if events else _orders_in_snapshot(settings)
    catalogue |= {update.item_id: update.fields for update in updates if isinstance(update, ItemUpdate)}
    try:
        count, rules = mine(orders, names, least)
    except TooManyRules as error:
        raise StreamrecError(f"{error}: raise --min-support or lower --max-items") from None

    shown = min(count, top or (count if output or as_json else _PRINTED))
    titles = {name: str(fields["title"]) for name, fields in catalogue.items() if fields and fields.get("title")}
    rows = (_row(rule, titles) for rule in islice(rules, shown))
    if output:
        _export(rows, output, bool(titles))
    elif as_json:
        sys.stdout.buffer.write(msgspec.json.encode(list(rows)) + b"\n")
    elif count:
        _print_rules(islice(rules, shown), titles)
    hint = f"; {shown:,} are shown (--top)" if shown < count else "" if count else "; try a lower --min-support"
    errors.print(f"{count:,} rules in {len(orders.times):,} orders{hint}")


def _orders_in_file(settings: Settings, path: Path) -> tuple[Orders, Array, dict[str, Any]]:
    """All of them: the limits of a deployment's memory do not apply."""
    config = settings.baskets.model_copy(update={"window_lines": 2**31, "retention_days": 1e6, "user_lines": 10_000})
    baskets, vocabulary, names = Baskets(config), Vocabulary(), {"": None}
    users: dict[str, User] = defaultdict(User)
    log = read_events(path, settings.files, settings.input)
    with progress("Reading", log.rows) as advance:
        for batch in reported(log):
            events = [event for event in batch if event.kind in (Kind.PURCHASE, Kind.REFUND)]
            events = [event for event in events if users[event.user].remember(event.event_id)]
            new = dict.fromkeys(name for event in events for name in event.items if name not in names)
            names |= new
            vocabulary.add(np.fromiter(map(key_of, new), np.uint64))
            baskets.reserve(len(vocabulary))
            if notes := [noted for event in events if (noted := note(users[event.user], event, config))]:
                baskets.fold(notes, vocabulary, Clock())
            baskets.forget([key_of(event.user) for event in batch if event.kind is Kind.FORGET])
            advance(rows_in(batch))
    if not baskets.window.added:
        raise StreamrecError(f"{path} has no purchases: rules need a column order_id, or a type of purchase")
    return baskets.orders(), np.array([*names], object), {}


def _orders_in_snapshot(settings: Settings) -> tuple[Orders, Array, dict[str, Any]]:
    replica = load_replica(releases_of(settings), settings)
    if not replica.baskets.window.added:
        every = settings.trainer.snapshot_seconds
        raise StreamrecError(f"no snapshot holds an order yet; the trainer takes one every {every:g} seconds")
    return replica.baskets.orders(), replica.names[: len(replica.vocabulary)], replica.items


def _row(rule: Rule, titles: Mapping[str, str]) -> Row:
    row = rule._asdict()
    return row | {f"{side}_titles": [titles.get(name, name) for name in row[side]] for side in _SIDES if titles}


def _export(rows: Iterator[Row], path: Path, titled: bool) -> None:
    texts = [*_SIDES, *(f"{side}_titles" for side in _SIDES if titled)]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        if path.suffix == ".csv":
            file.write((",".join([*Rule._fields, *texts[2:]]) + "\n").encode("utf-8-sig"))
        while some := list(islice(rows, _EXPORT_ROWS)):
            if path.suffix == ".csv":
                joined = pl.DataFrame([row | {name: " + ".join(row[name]) for name in texts} for row in some])
                without_formulas(joined.lazy()).collect().write_csv(file, include_header=False)
            else:
                file.write(msgspec.json.Encoder().encode_lines(some))


def _print_rules(rules: Iterator[Rule], titles: Mapping[str, str]) -> None:
    def cell(names: tuple[str, ...]) -> str:
        lines = (f"{name} {titles.get(name, '')}" for name in names)
        return "\n+ ".join("".join(c if c.isprintable() else " " for c in line) for line in lines)

    table = Table("Bought", "Also bought", "Orders", "Support", "Confidence", "Lift", box=box.SIMPLE_HEAD)
    for left, right, orders, support, confidence, lift in rules:
        table.add_row(cell(left), cell(right), f"{orders:,}", f"{support:.4f}", f"{confidence:.3f}", f"{lift:.2f}")
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(table)
