"""Ranking for revenue by reinforcement learning."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.config import PolicyConfig
from models.weights import silence, tower

BUY, CONTINUE, LEAVE = range(3)


class Pages(NamedTuple):
    """Logged steps of sessions: one row per page shown."""

    state: Tensor
    action: Tensor
    following: Tensor
    """The history with this page in it: the next state, should the user continue."""
    outcome: Tensor
    price: Tensor
    """The deal price, where the outcome is BUY."""


class Actor(nn.Module):
    """Maps a session's state to a weight for each ranking feature. It starts neutral: every weight is 0."""

    def __init__(self, config: PolicyConfig, states: int, actions: int) -> None:
        super().__init__()
        self.config, self.states, self.actions = config, states, actions
        self.network = silence(tower(states, *config.layers, actions))

    def forward(self, state: Tensor) -> Tensor:
        return torch.tanh(self.network(state))

    def adjustments(self, state: Tensor, features: Tensor) -> Tensor:
        """What to add to each candidate's score; `features` is [actions, sessions, candidates]."""
        weights = self(state.to(next(self.parameters()))).to(features)
        adjustments: Tensor = (weights.T[:, :, None] * features).sum(0)
        return adjustments


def full_backup(buy: Tensor, price: Tensor, carry_on: Tensor, next_value: Tensor, discount: float) -> Tensor:
    """The expectation over what a user might do, in place of what this one did."""
    return buy * price + discount * carry_on * next_value


class DPGFBE:
    """Deterministic policy gradient with full backup estimation.

        y = b(h′) m(h′) + γ c(h′) Q(s′, π(s′))

    The chances to buy (b) and to continue (c) and the deal price (m) are fitted to the same logged pages.
    Hu et al. 2018, Reinforcement Learning to Rank in E-Commerce Search Engine.
    """

    def __init__(self, actor: Actor, price_unit: float = 1.0) -> None:
        """`price_unit` is a typical deal price: the networks work in multiples of it."""
        self.actor, self.config, self.price_unit = actor, actor.config, price_unit
        self.critic = tower(actor.states + actor.actions, *self.config.layers, 1)
        self.shopper = tower(actor.states, *self.config.layers, 4)
        self._slow_actor, self._slow_critic = copy.deepcopy(actor), copy.deepcopy(self.critic)
        self._actor_adam = torch.optim.Adam(actor.parameters(), self.config.actor_lr)
        self._adam = torch.optim.Adam([*self.critic.parameters(), *self.shopper.parameters()], self.config.critic_lr)

    @torch.no_grad()
    def targets(self, following: Tensor) -> Tensor:
        predicted = self.shopper(following)
        chances, price = predicted[:, :3].softmax(1), predicted[:, 3]
        next_value = self._slow_critic(torch.cat((following, self._slow_actor(following)), 1))[:, 0]
        return full_backup(chances[:, BUY], price, chances[:, CONTINUE], next_value, self.config.discount)

    def value(self, state: Tensor, action: Tensor) -> Tensor:
        """Expected revenue, in multiples of the price unit."""
        value: Tensor = self.critic(torch.cat((state, action), 1))[:, 0]
        return value

    def learn(self, pages: Pages) -> None:
        """One step on the mean over `pages`: a finished session, or many."""
        predicted, bought = self.shopper(pages.following), pages.outcome == BUY
        price_errors = (predicted[:, 3] - pages.price / self.price_unit)[bought]
        shopper_loss = F.cross_entropy(predicted[:, :3], pages.outcome) + price_errors.square().sum() / len(bought)
        critic_loss = F.mse_loss(self.value(pages.state, pages.action), self.targets(pages.following))
        _descend(self._adam, shopper_loss + critic_loss)
        _descend(self._actor_adam, -self.value(pages.state, self.actor(pages.state)).mean())
        with torch.no_grad():
            for slow, fast in ((self._slow_actor, self.actor), (self._slow_critic, self.critic)):
                for trailing, leading in zip(slow.parameters(), fast.parameters(), strict=True):
                    trailing.lerp_(leading, self.config.target_rate)


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
