"""Training the LSTM and its ranker on a window of orders."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from models.arrays import Array
from models.baskets.lstm import BasketLSTM
from models.baskets.next_order import FEATURES, GUESSED, OWN, POPULAR, Described, Shop
from models.baskets.orders import Pasts, lines_of
from models.baskets.sales import Sales
from models.baskets.window import Window
from models.ltr import Ranker, listwise

_BATCH = 128
_STEPS = 100
_MOST_AT_ONCE = 512


class Reorders(NamedTuple):
    """Every order that follows an earlier one of its user, in order of arrival. It is the order at its past's end."""

    pasts: Pasts
    users: Array
    serials: Array
    asked: Array
    """The basket of the window at which the list for it was made."""

    def take(self, which: Array) -> "Reorders":
        return Reorders(self.pasts.take(which), self.users[which], self.serials[which], self.asked[which])


def reorders_in(window: Window) -> Reorders:
    held = np.flatnonzero(window.baskets["size"] > 0)
    held = held[np.lexsort((window.baskets["time"][held], window.baskets["user"][held]))]
    users, times, places = window.baskets["user"][held], window.baskets["time"][held], np.arange(len(held))
    opens = np.append(True, users[1:] != users[:-1])[: len(held)]
    first = np.maximum.accumulate(places * opens)
    end = np.flatnonzero(~opens & (times > np.roll(times, 1)))
    end = end[np.argsort(held[end])]
    pasts = Pasts(window.orders(held), first[end], end)
    return Reorders(pasts, users[end], window.baskets["serial"][held[end]], held[end - 1])


def as_they_were(reorders: Reorders, window: Window, shop: Shop) -> Iterator[tuple[Reorders, Array, Shop]]:
    """In groups, each with its times, and with the shop as it was no later than when its lists were made."""
    sales, counted, step = Sales(), 1, 1 + len(window.baskets) // _STEPS
    sales.reserve(len(shop.vocabulary))
    clock, steps = np.maximum.accumulate(window.baskets["at"]), reorders.asked // step
    for number in np.unique(steps):
        group = np.flatnonzero(steps == number)
        upto = int(reorders.asked[group].min())
        sales.count(window, np.arange(counted, upto), clock[upto])
        counted = upto
        for some in map(reorders.take, np.array_split(group, 1 + len(group) // _MOST_AT_ONCE)):
            yield some, window.baskets["time"][some.asked], shop._replace(sales=sales)


def labels_of(pasts: Pasts, candidates: Array) -> Array:
    """1 / the order's size for each candidate that is in it, so that a list's labels add up to its recall."""
    lines, sizes = lines_of(pasts.orders, pasts.end)
    rows = np.arange(len(sizes)) << 32
    labels: Array = np.isin(rows[:, None] + candidates, rows.repeat(sizes) + pasts.orders.items[lines]) / sizes[:, None]
    return labels


def ndcg(pasts: Pasts, lists: Array) -> Array:
    sizes, gains = np.diff(pasts.orders.starts)[pasts.end], 1 / np.log2(2 + np.arange(lists.shape[1]))
    found: Array = (labels_of(pasts, lists) > 0) @ gains / np.cumsum(gains)[np.minimum(sizes, len(gains)) - 1]
    return found


class Examples:
    """A ring of described lists, each from before the LSTM trained on its order: after that it would look too good."""

    def __init__(self, capacity: int) -> None:
        shape = (capacity, OWN + POPULAR + GUESSED)
        self.added = 0
        self.features, self.labels = np.zeros((*shape, len(FEATURES)), np.float16), np.zeros(shape, np.float16)
        self.real, self.users = np.zeros(shape, np.bool_), np.zeros(capacity, np.uint64)

    def __len__(self) -> int:
        return min(self.added, len(self.users))

    def add(self, described: Described, labels: Array, users: Array) -> None:
        """A list without a hit teaches nothing."""
        useful = np.flatnonzero(labels.any(1))
        at = (self.added + np.arange(len(useful))) % len(self.users)
        self.features[at] = torch.from_numpy(described.features).half().permute(1, 2, 0).numpy()[useful]
        self.labels[at], self.real[at], self.users[at] = labels[useful], described.candidates[useful] > 0, users[useful]
        self.added += len(at)

    def forget(self, users: Array) -> None:
        at = np.flatnonzero(np.isin(self.users, users))
        for array in (self.features, self.labels, self.real, self.users):
            array[at] = 0


def fit_lstm(lstm: BasketLSTM, pasts: Pasts, keys: Array, rng: np.random.Generator) -> None:
    """One pass over these pasts."""
    _fit(lstm, np.arange(len(pasts.end)), 24, rng, lambda some: lstm.loss(pasts.take(some), keys, rng))


def fit_ranker(ranker: Ranker, examples: Examples, draws: int, rng: np.random.Generator) -> None:
    device = next(ranker.parameters()).device

    def loss(some: Array) -> Tensor:
        arrays = examples.features, examples.labels, examples.real
        features, labels, real = (torch.from_numpy(array[some]).to(device).float() for array in arrays)
        return listwise(ranker(features), labels, real).mean()

    _fit(ranker, np.resize(rng.permutation(len(examples)), draws), 120, rng, loss)


def _fit(
    model: BasketLSTM | Ranker,
    drawn: Array,
    least_steps: int,
    rng: np.random.Generator,
    loss: Callable[[Array], Tensor],
) -> None:
    """A small shop gets small batches, or it would get too few steps to learn from."""
    lr = model.config.lr
    adam = torch.optim.AdamW(model.parameters(), lr, weight_decay=0.05, fused=True)
    groups = np.array_split(rng.permutation(drawn), max(1 + len(drawn) // _BATCH, min(least_steps, len(drawn) // 16)))
    for done, group in enumerate(groups):
        loss(group).backward()
        adam.param_groups[0]["lr"] = lr * min((done + 1) / 4, 1 - done / len(groups))
        adam.step()
        adam.zero_grad()
