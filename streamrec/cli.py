"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

import os
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from connectors.errors import StreamrecError

if TYPE_CHECKING:
    from streamrec.settings import Settings

app = typer.Typer(
    help="A streaming recommender: clicks and purchases in, recommendations out.",
    epilog="Example: streamrec demo",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path | None, Option("--config", metavar="FILE", help="Settings in TOML.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="One setting; may be repeated.")]
Broker = Annotated[str | None, Option(metavar="HOST:PORT", help="Kafka's address. Without it: the embedded worker.")]
Http = Annotated[str | None, Option(metavar="HOST:PORT", help="The worker's HTTP address.  [default: 127.0.0.1:8080]")]
State = Annotated[Path | None, Option(metavar="DIR", help="The worker's folder.  [default: streamrec-state]")]
Events = Annotated[Path, Argument(metavar="EVENTS", help="A log: CSV, TSV, JSON, JSON Lines, Parquet or xlsx.")]
Items = Annotated[Path | None, Option(metavar="FILE", help="The catalogue.")]
Users = Annotated[Path | None, Option(metavar="FILE", help="User profiles.")]
FreezeAt = Annotated[str | None, Option(metavar="TIME", help="From this time on, shared models stop learning.")]
Output = Annotated[Path, Option(metavar="FILE", help="Where the lists go: .jsonl, .parquet or .csv.")]
Surface = Annotated[Literal["next_item", "bought_together", "next_order"], Option(help="The kind of list.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _settings(config: Path | None, assignments: list[str] | None, **flags: Any) -> "Settings":
    from streamrec.console import start_logging
    from streamrec.settings import load_settings

    start_logging()
    return load_settings(config, assignments, **flags)


@app.command(epilog="Example: streamrec demo --seconds 30")
def demo(
    seconds: Annotated[
        float | None, Option(min=0, help="Stop after this long.  [default: 60, or until the dashboard is closed]")
    ] = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The dashboard's address.  [default: a free port]")
    ] = None,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Watch simulated shoppers browse an embedded worker, and shop among them."""
    settings = _settings(config, assignments, http=http)
    from streamrec.demo import run_demo

    run_demo(settings, seconds)


@app.command(epilog="Example: streamrec worker --broker 127.0.0.1:9092")
def worker(
    broker: Broker = None, state: State = None, http: Http = None, config: ConfigFile = None, assignments: Set = None
) -> None:
    """Run the long-lived worker. Start more with the same broker to scale out."""
    settings = _settings(config, assignments, broker=broker, state=state, http=http)
    from streamrec.running import run_worker

    run_worker(settings)


@app.command(epilog="Example: streamrec trainer --broker 127.0.0.1:9092")
def trainer(
    broker: Annotated[str | None, Option(metavar="HOST:PORT", help="Kafka's address.")] = None,
    child_log_level: Annotated[int | None, Option(hidden=True)] = None,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Train apart from the workers, which then need trainer.in_worker=false."""
    settings = _settings(config, assignments, broker=broker)
    from streamrec.running import run_child_trainer, run_trainer

    if child_log_level is not None:
        run_child_trainer(child_log_level)
    else:
        run_trainer(settings, embedded=False)


@app.command(epilog="Example: streamrec replay events.csv --output lists.parquet")
def replay(
    events: Events,
    output: Output,
    items: Items = None,
    users: Users = None,
    emit_from: Annotated[str | None, Option(metavar="TIME", help="Before this time, learn and write nothing.")] = None,
    freeze_at: FreezeAt = None,
    state: Annotated[
        Path | None, Option(metavar="DIR", help="Start from this folder, and leave the state in it.")
    ] = None,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Run a log through the engine in event-time order, training as it goes."""
    settings = _settings(config, assignments)
    from streamrec.inputs import Inputs
    from streamrec.offline import run_replay

    run_replay(settings, Inputs(events, items, users), output, emit_from, freeze_at, state)


@app.command(epilog="Example: streamrec evaluate events.csv --since 2026-03-01 --report report.html")
def evaluate(
    events: Events,
    since: Annotated[str, Option(metavar="TIME", help="Score the events from this time on.")],
    model: Annotated[list[str] | None, Option(metavar="NAME", help="A model to score; may be repeated.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a report with plots.")] = None,
    as_json: AsJson = False,
    items: Items = None,
    users: Users = None,
    freeze_at: FreezeAt = None,
    surface: Annotated[Literal["next_item", "next_order"], Option(help="The kind of list to score.")] = "next_item",
    periods: Annotated[int, Option(min=1, max=50, metavar="N", help="Future orders to score, for next_order.")] = 5,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Compare the pipeline with single models on a log: test first, then train."""
    settings = _settings(config, assignments)
    from streamrec.inputs import Inputs, refuse_overwriting

    inputs, models = Inputs(events, items, users), model or []
    refuse_overwriting(report, *inputs, option="--report")
    if surface == "next_order" or "basket-lstm" in models:
        from streamrec.next_order import evaluate_next_order

        evaluate_next_order(settings, inputs, since, freeze_at, models, periods, report, as_json)
    else:
        from streamrec.offline import run_evaluation
        from streamrec.report import show

        show(run_evaluation(settings, inputs, since, freeze_at, models), report, as_json)


@app.command(epilog="Example: streamrec simulate --policy default --policy relevance")
def simulate(
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="default, relevance, price-weighted, ddpg, cascading-bandit or random.  [default: all]"
        ),
    ] = None,
    population: Annotated[str, Option(metavar="NAME", help="mixed, divided, hurried, browsing, one-price.")] = "mixed",
    discount: Annotated[
        list[float] | None, Option(min=0, max=1, metavar="X", help="Run default with this discount; may be repeated.")
    ] = None,
    sessions: Annotated[int, Option(min=100, metavar="N", help="For each policy.")] = 36_000,
    seed: Annotated[int | None, Option(min=0, metavar="N")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Compare what ranking policies earn from simulated shoppers, in a closed loop with the engine."""
    settings = _settings(config, assignments, seed=seed)
    from streamrec.simulating import run_simulation

    run_simulation(settings, population, policy or [], discount or [], sessions, as_json)


@app.command(epilog="Example: streamrec rules orders.csv --min-support 0.005 --output rules.csv")
def rules(
    events: Annotated[
        Path | None, Argument(metavar="[EVENTS]", help="A log. Without it: a deployment's orders.")
    ] = None,
    broker: Broker = None,
    state: State = None,
    items: Items = None,
    min_support: Annotated[float, Option(min=0, max=1, help="The least share of baskets.")] = 0.01,
    min_confidence: Annotated[float, Option(min=0, max=1)] = 0.2,
    max_items: Annotated[int, Option(min=2, max=8, metavar="N", help="On both sides together.")] = 3,
    top: Annotated[int | None, Option(min=1, metavar="N", help="Only those of the highest lift.")] = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="Export to .csv or .jsonl.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Print or export association rules, with support, confidence and lift."""
    settings = _settings(config, assignments, broker=broker, state=state)
    from models.baskets.mining import Thresholds
    from streamrec.mining import run_rules

    run_rules(settings, events, items, Thresholds(min_support, min_confidence, max_items), top, output, as_json)


@app.command(epilog="Example: streamrec send events.csv --broker 127.0.0.1:9092 --history")
def send(
    events: Events,
    broker: Broker = None,
    http: Http = None,
    items: Items = None,
    users: Users = None,
    history: Annotated[bool, Option("--history", help="Learn from the events, and emit no lists.")] = False,
    rate: Annotated[float | None, Option(min=0.001, help="Send at most this many events a second.")] = None,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Send a file to the input topics, or to an embedded worker."""
    settings = _settings(config, assignments, broker=broker, http=http)
    from streamrec.inputs import Inputs
    from streamrec.sending import send_files

    send_files(settings, Inputs(events, items, users), history, rate)


@app.command(epilog="Example: streamrec tail --broker 127.0.0.1:9092 --user u1")
def tail(
    broker: Broker = None,
    http: Http = None,
    user: Annotated[str | None, Option(metavar="ID", help="Only this user's or visitor's lists.")] = None,
    from_start: Annotated[bool, Option("--from-start", help="Begin with the oldest list in Kafka.")] = False,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Print lists as they are emitted, one JSON object a line."""
    settings = _settings(config, assignments, broker=broker, http=http)
    from streamrec.tailing import print_lists

    print_lists(settings, user, from_start)


@app.command(epilog="Example: streamrec recommend --users subscribers.csv --output lists.csv --size 6")
def recommend(
    users: Annotated[Path, Option(metavar="FILE", help="A file with a column of user ids.")],
    output: Output,
    surface: Surface = "next_item",
    size: Annotated[int | None, Option(min=1, max=500, metavar="N", help="Items in a list.")] = None,
    category: Annotated[str | None, Option(metavar="NAME", help="Only items of this category.")] = None,
    anonymous: Annotated[bool, Option("--anonymous", help="The ids are visitors' anonymous ids.")] = False,
    http: Http = None,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Write lists for many users at once, from a running worker."""
    settings = _settings(config, assignments, http=http)
    from streamrec.recommending import write_lists

    write_lists(settings, users, output, surface=surface, size=size, category=category, anonymous=anonymous)


@app.command(epilog="Example: streamrec models --json")
def models(as_json: AsJson = False, config: ConfigFile = None, assignments: Set = None) -> None:
    """List the models."""
    settings = _settings(config, assignments)
    from streamrec.listing import list_models

    list_models(settings, as_json)


@app.command(epilog="Example: streamrec versions --broker 127.0.0.1:9092 --roll-back")
def versions(
    broker: Broker = None,
    state: State = None,
    pin: Annotated[int | None, Option(metavar="N", help="Serve this version until --unpin.")] = None,
    unpin: Annotated[bool, Option("--unpin", help="Serve the newest version again.")] = False,
    roll_back: Annotated[bool, Option("--roll-back", help="Pin the version before the one being served.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """List, pin or roll back the trained versions."""
    if (pin is not None) + unpin + roll_back > 1:
        raise StreamrecError("pass only one of --pin, --unpin and --roll-back")
    settings = _settings(config, assignments, broker=broker, state=state)
    from streamrec.listing import list_versions, releases_of

    releases = releases_of(settings)
    if roll_back:
        releases.roll_back()
    elif unpin or pin is not None:
        releases.pin(pin)
    list_versions(releases, as_json)


@app.command(epilog="Example: streamrec broker --port 9092 --data kafka-data")
def broker(
    port: Annotated[int, Option(min=1, max=65535, metavar="N")] = 9092,
    data: Annotated[Path | None, Option(metavar="DIR", help="Keep the topics here, instead of deleting them.")] = None,
    properties: Annotated[list[str] | None, Option("--property", metavar="KEY=VALUE", help="A Kafka setting.")] = None,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Run a single-node Apache Kafka on 127.0.0.1, for trials and tests."""
    _settings(config, assignments)
    from connectors.kafka.local_broker import run_broker

    run_broker(port, data, properties or [], typer.echo)


def main() -> None:
    try:
        status = app(args=sys.argv[1:] or ["--help"], prog_name="streamrec", standalone_mode=False) or 0
    except typer.Abort:
        status = 130
    except SystemExit:  # How rich reports a closed pipe.
        status = 1
    except StreamrecError as error:
        status = _fail(str(error))
    except OSError as error:
        status = _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except BaseException as error:
        if hasattr(error, "format_message"):  # Typer's usage errors have this, and no public base class.
            status = _fail(f"{error.format_message()} See --help.", 2)
        else:
            traceback.print_exc()
            status = 1
    sys.stdout.flush()
    # Everything is saved by now, and the Kafka clients' threads could keep the process alive for a long time.
    os._exit(status)


def _fail(message: str, status: int = 1) -> int:
    print(f"streamrec: {' '.join(message.split())}", file=sys.stderr, flush=True)
    return status
