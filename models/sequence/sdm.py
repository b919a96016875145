"""Sequential deep matching."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.catalogue import SIDE_FIELDS
from models.config.funnel import SDMConfig
from models.history import PROFILE_BUCKETS
from models.sequence.base import Advance, SequenceModel, State, at_last, recur, table
from models.sequence.inputs import Context


class SDM(SequenceModel):
    """Fuses the session with the long-term history, both read in the light of the user's profile e.

        H = LSTM(items)                      Ĥ = LayerNorm(H + causal multi-head self-attention(H))
        s = Σ softmax(Ĥ · e) Ĥ               p = tanh(W [z_1; …; z_F] + b),  z_f = Σ softmax(g_f · e) g_f
        G = σ(W₁ e + W₂ s + W₃ p + b)        o = G ⊙ s + (1 − G) ⊙ p

    The `tied` form adds the latest H to s, which the attention over Ĥ cannot tell from the earlier ones.
    Lv et al. 2019, SDM: Sequential Deep Matching Model for Online Large-scale Recommender System.
    """

    uses_side = True

    def __init__(self, config: SDMConfig) -> None:
        super().__init__(config, memory_width=2 * config.width)
        width, self.heads = config.width, config.heads
        self.profile_values = table(PROFILE_BUCKETS, width)
        self.anyone = nn.Parameter(torch.zeros(width))
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.attention_in, self.attention_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        self.long_term = nn.Linear((1 + len(SIDE_FIELDS)) * width, width)
        self.gate_user, self.gate_session = nn.Linear(2 * width, width), nn.Linear(width, width, bias=False)
        if self.tied:
            # Ĥ is √width times as long as an item vector, and would drown the session's mean at the start.
            nn.init.constant_(self.norm.weight, width**-0.5)

    def _begin(self, context: Context) -> Tensor:
        user = self.anyone.expand(len(context.profile), -1)
        if context.profile.any():
            user = user + self.profile_values(context.profile).sum(1)
        fields = user.new_zeros(len(user), self.long_term.in_features)
        rows = torch.nonzero(context.long_term[:, 0])[:, 0]
        if len(rows):
            pooled = self._pool_fields(context.long_term[rows], user[rows]).flatten(1)
            fields = fields.index_copy(0, rows, F.pad(pooled, (0, fields.shape[1] - pooled.shape[1])))
        long_term = torch.tanh(self.long_term(fields))
        gate = self.gate_user(torch.cat((user, long_term), dim=1))
        return F.pad(torch.cat((user, long_term, gate), dim=1), (0, 3 * self.config.width + 1))

    def _pool_fields(self, items: Tensor, user: Tensor) -> Tensor:
        items = items[:, : int((items > 0).sum(1).max())]
        values, present = self.ids(items)[:, None], items[:, None] > 0
        if self.side.shape[1]:
            tokens = self.side[items].transpose(1, 2)
            repeated = (tokens[..., :, None] == tokens[..., None, :]).tril(-1).any(-1)
            values = torch.cat((values, self.side_values(tokens)), dim=1)
            present = torch.cat((present, (tokens > 0) & ~repeated), dim=1)
        if self.tied:
            values = F.normalize(values, dim=-1)
        # An empty field holds only row 0, so it pools to zero.
        weights = (values * user[:, None, None]).sum(-1).masked_fill(~present, -1e4).softmax(-1)
        pooled: Tensor = (weights[..., None] * values).sum(2)
        return pooled

    def _advance(self, state: State, inputs: Tensor, lengths: Tensor) -> Advance:
        width = self.config.width
        user, long_term, gate, hidden, cell, sums = state.vector.split([width] * 5 + [width + 1], dim=1)
        carried = (hidden[None].contiguous(), cell[None].contiguous())
        outputs, (hidden, cell) = recur(self.lstm, inputs, lengths, carried, exact=not self.training)
        attended, memory = self._attend(state, outputs)
        attended = self.norm(outputs + attended)

        # A softmax over all the steps so far is a ratio of two running sums.
        weights = (attended * user[:, None]).sum(-1, keepdim=True).clamp(-20, 20).exp()
        sums = sums[:, None] + (weights * F.pad(attended, (0, 1), value=1)).cumsum(1)
        session = sums[..., :-1] / sums[..., -1:]
        if self.tied:
            session = session + outputs
        fused = torch.lerp(long_term[:, None], session, torch.sigmoid(gate[:, None] + self.gate_session(session)))
        vector = torch.cat((user, long_term, gate, hidden[0], cell[0], at_last(sums, lengths)), dim=1)
        return Advance(fused, vector, memory)

    def _attend(self, state: State, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each new step attends to the remembered steps, the new steps before it, and itself."""
        sessions, steps, width = outputs.shape
        queries, memory = self.attention_in(outputs).tensor_split([width], dim=2)
        keys, values = torch.cat((state.memory, memory), dim=1).chunk(2, dim=2)
        remembered = torch.arange(state.memory.shape[1], device=outputs.device) < state.steps[:, None, None]
        causal = torch.ones(steps, steps, dtype=torch.bool, device=outputs.device).tril()
        visible = torch.cat((remembered.expand(-1, steps, -1), causal.expand(sessions, -1, -1)), dim=2)
        queries, keys, values = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in (queries, keys, values)
        )
        mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=visible[:, None])
        return self.attention_out(mixed.transpose(1, 2).flatten(2)), memory
