"""`replay` and `evaluate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from connectors.errors import StreamrecError
from connectors.files.events import read_events
from connectors.list_files import list_writer
from connectors.wire import Invalid, parse_time
from streamrec.console import errors, progress
from streamrec.inputs import Inputs, refuse_overwriting, reported, rows_in
from streamrec.settings import Settings
from streams.engine import Engine
from streams.evaluation import Evaluation, Results
from streams.pipelines import SERVABLE, Variant
from streams.replay import Replay
from streams.users.intake import Trigger

_BASELINES = ["popular", "transitions", "rules", "item-knn"]


def run_replay(
    settings: Settings, inputs: Inputs, output: Path, emit_from: str | None, freeze_at: str | None, state: Path | None
) -> None:
    refuse_overwriting(output, *inputs)
    written, times = 0, (time_option("--emit-from", emit_from), time_option("--freeze-at", freeze_at))
    with list_writer(output) as write, _replaying(settings, inputs, *times, state) as (engine, batches):
        for triggers in batches:
            write(lists := engine.recommend(triggers))
            written += len(lists)
    duplicates = engine.replica.outcomes["duplicate"]
    errors.print(f"{output}: {written:,} lists" + (f"; {duplicates:,} events were duplicates" if duplicates else ""))


def run_evaluation(settings: Settings, inputs: Inputs, since: str, freeze_at: str | None, models: list[str]) -> Results:
    models = list(dict.fromkeys([*models, "popular"] if models else ["default", *_BASELINES]))
    if unknown := set(models) - {*SERVABLE, *settings.variants}:
        raise StreamrecError(f"there is no --model {min(unknown)}: choose from {', '.join(SERVABLE)}")
    if switched_off := settings.without & set(models):
        raise StreamrecError(f"--model {min(switched_off)} is switched off by the setting without")
    settings = _comparing(settings, models)
    times = time_option("--since", since), time_option("--freeze-at", freeze_at)
    with _replaying(settings, inputs, *times, None) as (engine, batches):
        evaluation = Evaluation(engine, models)
        for triggers in batches:
            evaluation.add(triggers)
    return evaluation.results()


def _comparing(settings: Settings, models: list[str]) -> Settings:
    """Makes a variant of each model. Rankers learn from the default variant's lists, so that one needs a funnel."""
    variants = {name: settings.variants.get(name) or Variant(share=0, model=name) for name in models}
    variants = {name: variant.model_copy(update={"share": 0}) for name, variant in variants.items()}
    model = min(variants.values(), key=lambda variant: (bool(variant.plan.alone), variant.model != "default")).model
    variants.pop("default", None)
    return settings.model_copy(update={"model": model, "variants": variants, "surfaces": frozenset({"next_item"})})


@contextmanager
def _replaying(
    settings: Settings, inputs: Inputs, emit_from: int | None, freeze_at: int | None, state: Path | None
) -> Iterator[tuple[Engine, Iterator[list[Trigger]]]]:
    updates, log = inputs.updates(settings.files), read_events(inputs.events, settings.files, settings.input)
    with Replay(settings, state) as replay, progress("Replaying", log.rows) as advance:

        def batches() -> Iterator[list[Trigger]]:
            for triggers in replay.run(reported(log), emit_from, freeze_at):
                yield triggers
                advance(rows_in([trigger.event for trigger in triggers]))

        replay.update(updates)
        yield replay.engine, batches()


def time_option(option: str, text: str | None) -> int | None:
    try:
        return None if text is None else parse_time(text)
    except Invalid as error:
        raise StreamrecError(f"{option}: {error}") from None
