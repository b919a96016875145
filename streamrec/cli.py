"""The commands and their options. Each imports its work when it runs, so that --help is quick."""

import os
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def _settings(config: Path | None, assignments: list[str] | None, **flags: Any) -> "Settings":
    from streamrec.console import start_logging
    from streamrec.settings import load_settings

    start_logging()
    return load_settings(config, assignments, **flags)


@app.command(epilog="Example: streamrec demo --seconds 30")
def demo(
    seconds: Annotated[float, Option(min=0, help="How long the shoppers browse.")] = 60,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Watch simulated shoppers browse an embedded worker."""
    settings = _settings(config, assignments)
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
    child: Annotated[bool, Option(hidden=True)] = False,
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Train apart from the workers, which then need trainer.in_worker=false."""
    settings = _settings(config, assignments, broker=broker)
    from streamrec.running import run_child_trainer, run_trainer

    if child:
        run_child_trainer()
    else:
        run_trainer(settings, embedded=False)


@app.command(epilog="Example: streamrec replay events.csv --output lists.parquet")
def replay(
    events: Events,
    output: Annotated[Path, Option(metavar="FILE", help="Where the lists go: .jsonl or .parquet.")],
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
    config: ConfigFile = None,
    assignments: Set = None,
) -> None:
    """Compare the pipeline with single models on a log: test first, then train."""
    settings = _settings(config, assignments)
    from streamrec.inputs import Inputs
    from streamrec.offline import run_evaluation
    from streamrec.report import show

    show(run_evaluation(settings, Inputs(events, items, users), since, freeze_at, model or []), report, as_json)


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
