"""`simulate`."""

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table

from connectors.errors import StreamrecError
from streamrec.console import progress
from streamrec.settings import Settings
from streams.config import EngineConfig
from streams.simulation.loop import Earnings, simulate
from streams.simulation.policies import POLICIES, with_policy
from streams.simulation.populations import POPULATIONS

_BARS = "▁▂▃▄▅▆▇█"


def run_simulation(
    settings: Settings, population: str, policies: list[str], discounts: list[float], sessions: int, as_json: bool
) -> None:
    for option, given, known in (("--population", [population], POPULATIONS), ("--policy", policies, POLICIES)):
        if unknown := set(given) - known.keys():
            raise StreamrecError(f"there is no {option} {min(unknown)}: choose from {', '.join(known)}")
    runs: dict[str, tuple[EngineConfig, str]] = {
        name: (settings, name) for name in policies or ([] if discounts else POLICIES)
    }
    runs |= {f"discount={value:g}": (with_policy(settings, discount=value), "default") for value in discounts}
    with progress("Simulating", sessions * len(runs)) as advance:
        results = {
            label: simulate(config, POPULATIONS[population], name, sessions, advance)
            for label, (config, name) in runs.items()
        }
    if as_json:
        facts = {"simulated": True, "population": population, "seed": settings.seed, "sessions": sessions}
        print(msgspec.json.encode(facts | {"policies": results}).decode())
    else:
        _print_table(results, f"Simulated shoppers: {population}, seed {settings.seed}, {sessions:,} sessions each")


def _print_table(results: dict[str, Earnings], title: str) -> None:
    points = [point for earnings in results.values() for point in earnings.curve]
    least, step = min(points), (max(points) - min(points)) / (len(_BARS) - 1) or 1
    columns = ("Policy", "Revenue per session, last third", "Learning curve", "Share won")
    table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE_HEAD)
    for name, earned in results.items():
        curve = "".join(_BARS[round((point - least) / step)] for point in earned.curve)
        share = f"{earned.policy_share:.0%}" if earned.policy_share else ""
        table.add_row(name, f"{earned.revenue_per_session:.2f} ±{earned.ci95:.2f}", curve, share)
    Console(width=100).print(table)
