"""An evaluation's results as a table, as JSON and as a page."""

from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from streams.estimates import Estimate
from streams.evaluation import Results


def show(results: Results, report: Path | None, as_json: bool) -> None:
    if as_json:
        print(msgspec.json.encode(results).decode())
    else:
        _print_tables(results)
    if report:
        write_page(report, "report.html", results=results, tables=_tables(results))


def write_page(path: Path, template: str, **values: object) -> None:
    page = jinja2.Template(files("streamrec").joinpath(template).read_text("utf-8"), autoescape=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page.render(**values), "utf-8")


def _tables(results: Results) -> dict[str, list[list[str]]]:
    """By title; the first row is the header."""
    tables, k = {}, results.size
    for group in ("all", "new_users", "returning_users"):
        rows = [["Model", f"HR@{k}", f"MRR@{k}", f"NDCG@{k}", "ARP", *(["Coverage", "Diversity"] * (group == "all"))]]
        for name, model in results.models.items():
            found = getattr(model, group)
            cells = [*(_cell(estimate, 3) for estimate in (found.hr, found.mrr, found.ndcg)), _cell(found.arp, 1)]
            rows.append([name, *cells, f"{model.coverage:.2f}", f"{model.diversity:.2f}"][: len(rows[0])])
        if found.cases:
            tables[f"{group.replace('_', ' ').capitalize()}: {found.cases:,} cases"] = rows
    return tables


def _cell(estimate: Estimate, digits: int) -> str:
    if estimate.value is None:
        return "–"
    return f"{estimate.value:.{digits}f}" + ("" if estimate.ci95 is None else f" ±{estimate.ci95:.{digits}f}")


def _print_tables(results: Results) -> None:
    console = Console(width=110)
    for title, (header, *rows) in _tables(results).items():
        table = Table(*header, title=title, title_justify="left", box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*row)
        console.print(table)
