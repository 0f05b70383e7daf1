"""The recurrence of which most linear attentions are a case:

    S = diag(exp(g)) S + kᵀ (v - p S)

Within a chunk it is computed as attention, and only the chunks' first states are formed. As in
attention, the products are taken in the dtype of the values. Gates and states have at least fp32.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from simmer.ops._define import widened
from simmer.ops.linear_attention._chunks import (
    delayed,
    in_chunks,
    joined,
    product,
    scan,
    sum_after,
    unit_lower_inverse,
)

_CHUNK = 64


def scaled(q: Tensor, scale: float | None) -> Tensor:
    return widened(q) * (q.shape[-1] ** -0.5 if scale is None else scale)


def _decays(g: Tensor) -> list[tuple[Tensor, Tensor | float]]:
    """The decay from step s to step t of a chunk, as a sum of terms w[t, s] · f[t] · f[s].

    No factor exceeds one, however strong the decay is.
    """
    size = g.shape[-2]
    step = torch.arange(size, device=g.device)
    t, s = step[:, None], step
    if g.shape[-1] == 1:
        return [(torch.where(t > s, g, 0).cumsum(-2).exp().tril(), 1.0)]
    # With a gate for each channel, the decay is split in the middle of the smallest aligned block
    # that has both steps. A term holds the pairs whose block has one size.
    terms: list[tuple[Tensor, Tensor | float]] = [(t == s, 1.0)]
    half = 1
    while half < size:
        early, late = g.unflatten(-2, (-1, 2, half)).unbind(-3)
        to_middle = torch.stack([sum_after(early), late.cumsum(-2)], -3).flatten(-4, -2)
        terms.append(((t > s) & ((t ^ s) // half == 1), to_middle.exp()))
        half *= 2
    return terms


class States:
    """S after every step. The tensors are [batch, steps, heads, width], and g's width may be one.

    Without g nothing decays, without `first` S starts at zero, and without p nothing is erased.
    """

    def __init__(
        self,
        k: Tensor,
        v: Tensor,
        g: Tensor | None,
        first: Tensor | None,
        p: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        batch, self._steps, heads, width = k.shape
        self._dtype = dtype or v.dtype
        self._size = 1
        while self._size < min(self._steps, _CHUNK):
            self._size *= 2
        g = in_chunks(k.new_zeros(1, self._steps, 1, 1) if g is None else g, self._size)
        self._keys, self._values = in_chunks(k, self._size), in_chunks(v, self._size)
        self._decays = _decays(g)
        self._since_start = g.cumsum(-2).exp()
        keys_at_end = (self._keys * sum_after(g).exp()).mT.to(self._dtype)
        total = g.sum(-2)[..., None]
        if first is None:
            first = self._values.new_zeros(batch, heads, width, v.shape[3])
        first = widened(first)
        if p is None:
            ends = scan(total, self._product(keys_at_end, self._values), first)
            self._starts, self.last = delayed(ends, first).to(self._dtype), ends[:, -1].clone()
        else:
            self._erase(in_chunks(p, self._size), keys_at_end, total.exp(), first)

    def _erase(self, p: Tensor, keys_at_end: Tensor, kept: Tensor, state: Tensor) -> None:
        """Replaces v by v - p S, which depends on the chunk's earlier steps through S.

        That is a triangular system, which is solved for all chunks before their states are known.
        """
        inverse = unit_lower_inverse(self._scores_before(p)).to(self._dtype)
        own = self._product(inverse, self._values)
        recall = self._product(inverse, p * self._before()).to(self._dtype)
        starts, values = [], []
        for chunk_own, chunk_recall, keys, decay in zip(
            own.unbind(1), recall.unbind(1), keys_at_end.unbind(1), kept.unbind(1), strict=True
        ):
            starts.append(state.to(self._dtype))
            values.append((chunk_own - chunk_recall @ starts[-1]).to(self._dtype))
            state = torch.addcmul(self._product(keys, values[-1]), decay, state)
        self._starts, self._values, self.last = (
            torch.stack(starts, 1),
            torch.stack(values, 1),
            state,
        )

    def read(self, q: Tensor) -> Tensor:
        """q S, after each step."""
        q = in_chunks(q, self._size)
        return self._attend(q * self._since_start, self._scores(q))

    def read_before(self, q: Tensor) -> Tensor:
        """q S, before each step."""
        q = in_chunks(q, self._size)
        return self._attend(q * self._before(), self._scores_before(q))

    def read_transposed(self, q: Tensor) -> Tensor:
        """q Sᵀ, after each step."""
        q = in_chunks(q, self._size)
        scores = self._product(q, self._values.mT)
        result = self._since_start * self._product(q, self._starts.mT)
        for w, f in self._decays:
            result = result + f * self._product(w * scores, f * self._keys)
        return joined(result, self._steps)

    def _attend(self, q: Tensor, scores: Tensor) -> Tensor:
        result = self._product(q, self._starts) + self._product(scores, self._values)
        return joined(result, self._steps)

    def _scores(self, q: Tensor) -> Tensor:
        first, *rest = [w * self._product(f * q, (f * self._keys).mT) for w, f in self._decays]
        return sum(rest, first)

    def _scores_before(self, q: Tensor) -> Tensor:
        scores = self._scores(pad(q[..., 1:, :], (0, 0, 0, 1)))
        return pad(scores[..., :-1, :], (0, 0, 1, 0))

    def _before(self) -> Tensor:
        return pad(self._since_start[..., :-1, :], (0, 0, 1, 0), value=1.0)

    def _product(self, a: Tensor, b: Tensor) -> Tensor:
        return product(a, b, self._dtype)
