"""Follow the regularised leader, which torch lacks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor


class FTRL(torch.optim.Optimizer):
    """FTRL-Proximal with β = 1, for vectors. The L1 term holds a weight at exactly 0 until the evidence is enough.

    McMahan et al. 2013, Ad Click Prediction: a View from the Trenches.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, l1: float, l2: float) -> None:
        super().__init__(parameters, {"lr": lr})
        self._alpha, self._l1, self._l2 = lr, l1, l2
        for weights in self.param_groups[0]["params"]:
            # The sums from which these weights follow, so that training can go on from stored ones.
            z = -(weights * (1 / lr + l2) + weights.sign() * l1).detach()
            self.state[weights] = {"z": z, "n": torch.zeros_like(z)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """The sums hold only under one rate, so a schedule has no effect."""
        for weights, state in self.state.items():
            assert weights.grad is not None
            at = weights.grad.nonzero()[:, 0]
            gradient, before = weights.grad[at], state["n"][at]
            n = before + gradient.square()
            z = state["z"][at] + gradient - (n.sqrt() - before.sqrt()) / self._alpha * weights[at]
            state["z"][at], state["n"][at] = z, n
            weights[at] = (z.clamp(-self._l1, self._l1) - z) / ((1 + n.sqrt()) / self._alpha + self._l2)
