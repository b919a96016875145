"""Ranking for revenue by reinforcement learning."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.config.funnel import PolicyConfig
from models.weights import silence, tower

BUY, CONTINUE, LEAVE = range(3)
_WEIGHT_DECAY = 0.05
_CONTRAST = 10


class Pages(NamedTuple):
    """Logged steps of sessions: one row per page shown."""

    state: Tensor
    action: Tensor
    page: Tensor
    """A description of the page. With the state, it is the history h′."""
    next_state: Tensor
    """Where the outcome is CONTINUE."""
    outcome: Tensor
    price: Tensor
    """The deal price, where the outcome is BUY."""


class Actor(nn.Module):
    """Maps a session's state to a weight for each ranking feature. It starts neutral: every weight is 0."""

    centre: Tensor

    def __init__(self, config: PolicyConfig, states: int, actions: int) -> None:
        super().__init__()
        self.config, self.states, self.actions = config, states, actions
        self.network = silence(tower(states, *config.layers, actions))
        self.register_buffer("centre", torch.zeros(states))

    def forward(self, state: Tensor) -> Tensor:
        return self.drive(state).tanh()

    def drive(self, state: Tensor) -> Tensor:
        drive: Tensor = self.network(state - self.centre)
        return drive


def full_backup(buy: Tensor, price: Tensor, carry_on: Tensor, next_value: Tensor, discount: float) -> Tensor:
    """The expectation over what a user might do, in place of what this one did."""
    return buy * price + discount * carry_on * next_value


class DPGFBE(nn.Module):
    """Deterministic policy gradient with full backup estimation.

        y = b(h′) m(h′) + γ c(h′) Q(s′, π(s′))

    The chances to buy (b) and to continue (c) and the deal price (m) are fitted to the logged pages. So is the last
    factor, as a function of h′, since s′ also holds whichever item the user goes on to.
    With `backup="sampled"`, y is made of what each user really did, and this is DDPG.
    Hu et al. 2018, Reinforcement Learning to Rank in E-Commerce Search Engine.
    """

    price_unit: Tensor

    def __init__(self, actor: Actor, page_width: int, price_unit: float) -> None:
        """`price_unit` is a typical deal price: the networks work in multiples of it."""
        super().__init__()
        self.actor, self.config = actor, actor.config
        self.restraint = 0.01
        """What a unit of action costs, so that a lever that earns nothing stays near neutral."""
        self.register_buffer("price_unit", torch.tensor(price_unit))
        self.critic = tower(actor.states + actor.actions, *self.config.layers, 1)
        self.shopper = silence(tower(actor.states + page_width, *self.config.layers, 5))
        self.slow_actor, self.slow_critic = copy.deepcopy(actor), copy.deepcopy(self.critic)
        judges = [*self.critic.parameters(), *self.shopper.parameters()]
        self._actor_adam = torch.optim.Adam(actor.parameters(), self.config.actor_lr, fused=True)
        self._adam = torch.optim.AdamW(judges, self.config.critic_lr, weight_decay=_WEIGHT_DECAY, fused=True)

    def value(self, state: Tensor, action: Tensor, critic: nn.Module | None = None) -> Tensor:
        """Expected revenue, in multiples of the price unit."""
        value: Tensor = (critic or self.critic)(torch.cat((state - self.actor.centre, action), 1))[:, 0]
        return value

    def learn(self, pages: Pages, imagined: Sequence[tuple[Tensor, Tensor]] = (), pace: float = 1.0) -> None:
        """One step on the mean over `pages`. `imagined` holds other actions, each with the page that it leads to."""
        price = pages.price / self.price_unit * (pages.outcome == BUY)
        with torch.no_grad():
            next_value = self.value(pages.next_state, self.slow_actor(pages.next_state), self.slow_critic).clamp(min=0)
        if self.config.backup == "sampled":
            sampled = price + self.config.discount * (pages.outcome == CONTINUE) * next_value
            loss = F.mse_loss(self.value(pages.state, pages.action), sampled)
        else:
            tried = imagined or [(pages.action, pages.page)]
            actions, seen = (torch.cat(column) for column in zip(*tried, strict=True))
            states = pages.state.repeat(len(tried), 1)
            errors = (self.value(states, actions) - self._backup(states, seen)).view(len(tried), -1)
            # The actor needs the differences between a state's actions, which are small beside those between states.
            loss = errors.square().mean() + _CONTRAST * (errors - errors.mean(0)).square().mean()
            loss = loss + self._shopper_loss(pages, price, next_value)
        _descend(self._adam, loss, pace * self.config.critic_lr)
        # The cost is on what goes into the tanh, where a saturated action still has a gradient.
        drive = self.actor.drive(pages.state)
        loss = self.restraint * drive.square().sum(1).mean() - self.value(pages.state, drive.tanh()).mean()
        _descend(self._actor_adam, loss, pace * self.config.actor_lr)
        with torch.no_grad():
            for slow, fast in ((self.slow_actor, self.actor), (self.slow_critic, self.critic)):
                for trailing, leading in zip(slow.parameters(), fast.parameters(), strict=True):
                    trailing.lerp_(leading, self.config.target_rate)

    def _predict(self, state: Tensor, page: Tensor) -> tuple[Tensor, Tensor]:
        """The outcomes' logits, and the logs of the deal price and of the next state's value."""
        predicted = self.shopper(torch.cat((state - self.actor.centre, page), 1))
        return predicted[:, :3], predicted[:, 3:].clamp(max=6)

    @torch.no_grad()
    def _backup(self, state: Tensor, page: Tensor) -> Tensor:
        logits, logs = self._predict(state, page)
        chances, (price, next_value) = logits.softmax(1), logs.exp().T
        return full_backup(chances[:, BUY], price, chances[:, CONTINUE], next_value, self.config.discount)

    def _shopper_loss(self, pages: Pages, price: Tensor, next_value: Tensor) -> Tensor:
        """Poisson's loss fits a mean on a log scale, which suits amounts of money."""
        logits, logs = self._predict(pages.state, pages.page)
        amounts = F.poisson_nll_loss(logs, torch.stack((price, next_value), 1), reduction="none")
        known = torch.stack((pages.outcome == BUY, pages.outcome == CONTINUE), 1)
        return F.cross_entropy(logits, pages.outcome) + (amounts * known).sum(1).mean()


def _descend(optimizer: torch.optim.Optimizer, loss: Tensor, rate: float) -> None:
    optimizer.param_groups[0]["lr"] = rate
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
