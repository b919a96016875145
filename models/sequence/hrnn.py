"""Hierarchical recurrent network."""

import torch
from torch import Tensor, nn

from models.config.funnel import HRNNConfig
from models.sequence.base import Advance, SequenceModel, State, at_last, recur
from models.sequence.inputs import Context


class HRNN(SequenceModel):
    """A session GRU, started by a user GRU that steps once per finished session.

        each event:    s ← GRU_session(item, s)      the All variant also feeds c to every step
        session end:   c ← GRU_user(s, c)
        next session:  s ← tanh(W c + b)

    Quadrana et al. 2017, Personalizing Session-based Recommendations with Hierarchical Recurrent Neural Networks.
    """

    def __init__(self, config: HRNNConfig) -> None:
        super().__init__(config)
        width, self.feeds_user = config.width, config.variant == "all"
        self.session_gru = nn.GRU(width * (1 + self.feeds_user), width, batch_first=True)
        self.user_gru = nn.GRUCell(width, width)
        self.opening = nn.Linear(width, width)

    def _begin(self, context: Context) -> Tensor:
        session = user = self.opening.weight.new_zeros(len(context.past), self.config.width)
        for slot in range(context.past.shape[1]):
            rows = torch.nonzero(context.past_lengths[:, slot])[:, 0]
            if len(rows):
                lengths = context.past_lengths[rows, slot]
                inputs = self.inputs(context.past[rows, slot, : int(lengths.max())])
                closed = at_last(self._run(session[rows], user[rows], inputs, lengths), lengths)
                updated = self.user_gru(closed, user[rows])
                user = user.index_copy(0, rows, updated)
                session = session.index_copy(0, rows, torch.tanh(self.opening(updated)))
        return torch.cat((session, user), dim=1)

    def _advance(self, state: State, inputs: Tensor, lengths: Tensor) -> Advance:
        session, user = state.vector.chunk(2, dim=1)
        outputs = self._run(session, user, inputs, lengths)
        return Advance(outputs, torch.cat((at_last(outputs, lengths), user), dim=1), outputs[..., :0])

    def _run(self, session: Tensor, user: Tensor, inputs: Tensor, lengths: Tensor) -> Tensor:
        if self.feeds_user:
            inputs = torch.cat((inputs, user[:, None].expand_as(inputs)), dim=2)
        return recur(self.session_gru, inputs, lengths, session[None].contiguous(), exact=False)[0]
