"""`models` and `versions`."""

from datetime import UTC, datetime

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from connectors.errors import StreamrecError
from connectors.kafka.admin import describe_topics
from connectors.kafka.shelf import KafkaShelf
from models.registry import MODELS
from streamrec.settings import Settings
from streams.releases import Releases, embedded_folder, local_releases


def list_models(settings: Settings, as_json: bool) -> None:
    on = settings.stages
    rows = [{"name": name, "kind": m.kind, "on": name in on, "summary": m.summary} for name, m in MODELS.items()]
    _print(rows, as_json)


def releases_of(settings: Settings) -> Releases:
    if settings.broker is None:
        if not embedded_folder(settings.state).is_dir():
            raise StreamrecError(f"{settings.state} is no embedded worker's folder: pass --state or --broker")
        return local_releases(settings.state)
    if (cluster := settings.cluster).models not in describe_topics(cluster):
        raise StreamrecError(f"the topic {cluster.models} does not exist: has a worker run on this broker?")
    return Releases(KafkaShelf(cluster))


def list_versions(releases: Releases, as_json: bool) -> None:
    current, pinned = releases.current(), releases.pinned()
    rows: list[dict[str, object]] = [
        {
            "version": release.number,
            "published": datetime.fromtimestamp(release.published // 1000, UTC).isoformat(),
            "served": release.number == current,
            "pinned": release.number == pinned,
            "held_out_ndcg" if as_json else "held out": release.verdicts if as_json else _verdicts(release.verdicts),
        }
        for release in releases.index().versions
    ]
    _print(rows, as_json)


def _verdicts(verdicts: dict[str, dict[str, float | None]]) -> str:
    def figure(value: float | None) -> str:
        return "–" if value is None else f"{value:.3f}"

    return "\n".join(f"{name} {figure(v['incumbent'])} → {figure(v['candidate'])}" for name, v in verdicts.items())


def _print(rows: list[dict[str, object]], as_json: bool) -> None:
    if as_json or not rows:
        return print(msgspec.json.encode(rows).decode() if as_json else "None yet.")
    table = Table(*rows[0], box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*("yes" * value if isinstance(value, bool) else str(value) for value in row.values()))
    Console().print(table)
