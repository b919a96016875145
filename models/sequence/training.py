"""The training loop of every sequence model."""

import numpy as np
import torch
from torch import Tensor, nn

from models.arrays import Array
from models.sequence.base import SequenceModel
from models.sequence.corpus import Batch, Corpus
from models.sequence.losses import LOSSES, MASKED, SAMPLERS, NegativeSampler

_FADE = 0.99
"""What is left of Adagrad's sums after each round, so that old items can go on moving."""
_MAX_GRADIENT_NORM = 5.0
_COLUMN_STEP = 128
_FAST_BFLOAT16 = any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))


class SequenceTraining:
    """Keeps one model learning, round after round: Adam for the layers, and row-wise Adagrad for the tables."""

    def __init__(self, model: SequenceModel, repeats: bool, seed: int, device: torch.device) -> None:
        self.model, self.repeats, self.device = model.to(device), repeats, device
        self.rng = np.random.default_rng(seed)
        model.noise = torch.Generator(device).manual_seed(seed)
        tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
        self._squares = {table: torch.zeros(len(table.weight), device=device) for table in tables}
        self._layers = [p for p in model.parameters() if all(p is not table.weight for table in tables)]
        self._adam = torch.optim.Adam(self._layers, lr=model.config.lr, fused=True)

    def fit(self, corpus: Corpus, side: Array, sessions: Array) -> None:
        """One pass over `sessions`, which may repeat. `side` has a row for each item of the corpus."""
        model, config = self.model.train(), self.model.config
        old = model.renumber(corpus.vocabulary, side)
        for table, squares in self._squares.items():
            self._squares[table] = _FADE * (squares[old] if table in model.item_tables() else squares)
        sampler = NegativeSampler(SAMPLERS[config.sampler](corpus.counts[1:]), config.negatives)
        groups = corpus.batches(sessions, config.batch, self.rng)
        for done, group in enumerate(groups):
            scores = self._sampled_scores(corpus.batch(group, corpus.items, self.device), sampler)
            LOSSES[config.loss](scores).backward()
            # Ending each round on small steps takes the noise out of the version that is served.
            self._step(pace=min(1.0, 2 * (1 - done / len(groups))))
        model.eval()

    def _sampled_scores(self, batch: Batch, sampler: NegativeSampler) -> Tensor:
        model, queries = self.model, _queries(self.model, batch)
        drawn = sampler.draw(self.rng)
        # Item 0 holds the target's column, and pads the matrix to one of a few shapes, whose kernels are cached.
        columns = np.concatenate((np.zeros(_COLUMN_STEP - len(drawn) % _COLUMN_STEP, np.int64), drawn))
        items = np.concatenate((columns, batch.targets))
        negatives, targets = model.targets(self._tensor(items)).tensor_split([len(columns)])
        own = (queries * targets).sum(1)
        if model.config.loss == "cross-entropy":
            correction = self._tensor(np.where(items > 0, -sampler.log_expected[items], np.float32(MASKED)))
            with torch.autocast("cpu", torch.bfloat16, enabled=_FAST_BFLOAT16):
                scores = torch.addmm(correction[: len(columns)], queries, negatives.T)
            own = own + correction[len(columns) :]
        else:
            scores = queries @ negatives.T
            if not model.tied and model.config.loss in ("top1", "bpr"):
                scores, own = scores.tanh(), own.tanh()
            scores = scores.masked_fill(self._tensor(columns == 0), MASKED)

        barred = np.stack([batch.targets] if self.repeats else [batch.targets, batch.currents])
        places = np.minimum(np.searchsorted(columns, barred), len(columns) - 1)
        found = columns[places] == barred
        rows = np.concatenate((np.arange(len(own)), np.nonzero(found)[1]))
        at = np.concatenate((np.zeros(len(own), np.int64), places[found]))
        values = torch.cat((own, own.new_full((len(rows) - len(own),), MASKED)))
        return scores.index_put_((self._tensor(rows), self._tensor(at)), values.to(scores.dtype))

    @torch.no_grad()
    def _step(self, pace: float) -> None:
        config = self.model.config
        nn.utils.clip_grad_norm_(self._layers, _MAX_GRADIENT_NORM, foreach=True)
        self._adam.param_groups[0]["lr"] = pace * config.lr
        self._adam.step()
        self._adam.zero_grad()
        for table, squares in self._squares.items():
            if table.weight.grad is not None:
                sparse, table.weight.grad = table.weight.grad.coalesce(), None
                rows, gradient = sparse.indices()[0], sparse.values()
                squares.index_add_(0, rows, gradient.square().mean(1))
                rates = -pace * config.table_lr * (squares[rows] + 1e-7).rsqrt()
                table.weight.index_add_(0, rows, gradient * rates[:, None])

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.device)


@torch.no_grad()
def held_out_ndcg(model: SequenceModel, corpus: Corpus, sessions: Array, repeats: bool) -> float:
    """The mean of 1 / log₂(1 + rank) among all the model's items; a target that it does not know scores 0."""
    device, vectors = model.side.device, model.eval().all_targets()
    items = model.vocabulary.find(corpus.vocabulary.keys)[corpus.items]
    gains = []
    for group in corpus.batches(sessions, 48, np.random.default_rng(0)):
        batch = corpus.batch(group, items, device)
        scores, rows = (_queries(model, batch) @ vectors.T).cpu().numpy(), np.arange(len(batch.targets))
        own = scores[rows, batch.targets]
        scores[:, 0] = -np.inf
        if not repeats:
            scores[rows, batch.currents] = -np.inf
        ranks = np.maximum(np.count_nonzero(~(scores < own[:, None]), axis=1), 1)
        gains.append((batch.targets > 0) / np.log2(1 + ranks))
    return float(np.concatenate(gains).mean())


def _queries(model: SequenceModel, batch: Batch) -> Tensor:
    queries = model.advance(model.begin(batch.context), batch.items, batch.lengths).queries
    return queries.flatten(0, 1).index_select(0, batch.steps)
