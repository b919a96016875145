"""Making a model from its name."""

from collections.abc import Mapping, Sequence

from models.arrays import Array
from models.config.rankers import SlateConfig
from models.rankers.base import SlateModel
from models.registry import MODELS


def slate_model(
    name: str,
    settings: SlateConfig,
    features: Sequence[str],
    arrays: Mapping[str, Array] | None = None,
    trained_on: Sequence[str] = (),
) -> SlateModel:
    """Ready to score `features`. `arrays` are weights that were trained on the features `trained_on`."""
    model: SlateModel = MODELS[name].load()(settings, features).eval()
    return model if arrays is None else model.load(arrays, trained_on)
