"""The one form in which torch modules are stored: named arrays."""

from collections.abc import Mapping

import torch
from torch import nn

from models.arrays import Array


def weights_of(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: Mapping[str, Array]) -> None:
    module.load_state_dict({name: torch.tensor(weights[name]) for name in module.state_dict()})


def halved(values: Array) -> Array:
    """As float16, to which torch converts ten times as fast as NumPy."""
    return torch.from_numpy(values).half().numpy()


def is_finite(module: nn.Module) -> bool:
    return all(bool(parameter.isfinite().all()) for parameter in module.parameters())


def tower(*widths: int) -> nn.Sequential:
    """Linear layers with a ReLU between each two."""
    layers = [layer for i in range(1, len(widths)) for layer in (nn.Linear(widths[i - 1], widths[i]), nn.ReLU(True))]
    return nn.Sequential(*layers[:-1])


def silence(network: nn.Sequential) -> nn.Sequential:
    """Makes a tower's output zero until it has learned something."""
    for parameter in network[-1].parameters():
        nn.init.zeros_(parameter)
    return network
