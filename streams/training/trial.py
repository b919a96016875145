"""The standing comparison between the policy's sessions and the control group's."""

import numpy as np

from models.arrays import Array

SHARES = (0.0, 0.3, 0.9)
"""The steps by which the policy gains sessions. With the explored ones, they leave a control group."""
_WINS, _FAILS = 2.33, 1.0
_HALF_LIFE = 5000
"""In sessions of the smaller group."""
_LEAST_WEIGHT = 100


class Trial:
    """Each round is compared within itself, so that a good day cannot pass for a good policy while shares change."""

    def __init__(self, share: float = 0.0, evidence: Array | None = None) -> None:
        self.share = share
        self.evidence = np.zeros(4) if evidence is None else evidence
        """Sums over rounds, each weighted by w = n₀n₁ / (n₀ + n₁): of 1, of both means, and of the variance."""

    @property
    def revenues(self) -> tuple[float, float]:
        """Per session, with the policy and without."""
        weight, control, policy, _ = self.evidence.tolist()
        return policy / max(weight, 1e-9), control / max(weight, 1e-9)

    @property
    def lead(self) -> float:
        """The policy's, in standard errors."""
        weight, control, policy, variance = self.evidence.tolist()
        return float((policy - control) / np.sqrt(variance)) if weight >= _LEAST_WEIGHT and variance > 0 else 0.0

    def weigh(self, control: list[float], policy: list[float]) -> None:
        """Takes each session's revenue in a round, and moves the share a step up, or back to nothing."""
        if control and policy:
            weight = len(control) * len(policy) / (len(control) + len(policy))
            fade = 0.5 ** (weight / _HALF_LIFE)
            news = weight * np.array([1, np.mean(control), np.mean(policy), np.var(control + policy)])
            self.evidence = self.evidence * [fade, fade, fade, fade**2] + news
            if self.lead > _WINS:
                self.share = min((share for share in SHARES if share > self.share), default=self.share)
            elif self.lead < _FAILS:
                self.share = 0.0
