"""The standing comparison between the policy's sessions and the control group's."""

import numpy as np

from models.arrays import Array

STEPS = ((0.15, 1.0), (0.45, 2.0), (0.9, 2.5))
"""The shares of sessions that the policy gains in turn, and the lead that each takes, in standard errors.

A small step on a small lead risks little, and triples the evidence that each later session brings.
"""
_LOSES = -2.5
_HALF_LIVES = np.array([300, 5000, 200_000])
"""In sessions of the smaller group. A large lead shows in a short memory, and a small one only in a long one."""
_LEAST_WEIGHT = 100
_STEP_WEIGHT = 200
"""What must be learned between two steps up."""


class Trial:
    """Each round is compared within itself, so that a good day cannot pass for a good policy while shares change."""

    def __init__(self, share: float = 0.0, evidence: Array | None = None) -> None:
        self.share, self._since_step = share, 0.0
        self.evidence = np.zeros((4, len(_HALF_LIVES))) if evidence is None else evidence
        """Fading sums over rounds, weighted by n₀n₁ / (n₀ + n₁), of 1 and of both means; and their gap's variance."""

    @property
    def revenues(self) -> tuple[float, float]:
        """Per session, with the policy and without."""
        weight, control, policy, _ = self.evidence[:, 1].tolist()
        return policy / max(weight, 1e-9), control / max(weight, 1e-9)

    @property
    def leads(self) -> Array:
        """The policy's in each memory, in standard errors."""
        weight, control, policy, variance = self.evidence
        leads: Array = (policy - control) / np.sqrt(variance + 1e-30) * (weight >= _LEAST_WEIGHT)
        return leads

    def weigh(self, control: list[float], policy: list[float]) -> None:
        """Takes each session's revenue in a round, and moves the share a step up, or back to nothing."""
        if not (control and policy):
            return
        weight = len(control) * len(policy) / (len(control) + len(policy))
        # Each group's own spread, or one large order in the small group would look like a lead.
        centre = np.mean(control + policy)
        variance = sum(np.mean(np.subtract(group, centre) ** 2) / len(group) for group in (control, policy))
        news = weight * np.array([1, np.mean(control), np.mean(policy), weight * variance])
        self.evidence = self.evidence * 0.5 ** (weight / _HALF_LIVES * [[1], [1], [1], [2]]) + news[:, None]
        self._since_step += weight
        if self.leads.max() <= 0 or self.leads.min() < _LOSES:
            self.share = 0.0
        elif self._since_step >= _STEP_WEIGHT:
            share, lead = next((step for step in STEPS if step[0] > self.share), (self.share, np.inf))
            if self.leads.max() > lead:
                self.share, self._since_step = share, 0
