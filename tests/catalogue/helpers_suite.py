"""The parts of recurrent layers against their formulas. test_catalogue.py runs this."""

import pytest
import torch
from comparing import arguments, assert_same

from simmer import _catalogue, ops


def chunk_local_cumsum(x, size, reverse, scale):
    rows = [
        chunk[:, t:] if reverse else chunk[:, : t + 1]
        for chunk in x.split(size, 1)
        for t in range(chunk.shape[1])
    ]
    return torch.stack([each.sum(1) for each in rows], 1) * (scale or 1)


def kda_gate(g, log_rate, bias, lower_bound):
    x, rate = g if bias is None else g + bias.view(g.shape[-2:]), log_rate.exp()[:, None]
    return -rate * x.exp().log1p() if lower_bound is None else lower_bound / (1 + (-rate * x).exp())


def kda_gate_cumsum(g, log_rate, size, scale, *rest):
    return chunk_local_cumsum(kda_gate(g, log_rate, *rest), size, False, scale)


def solve_tril(a):
    rows = []
    for t in range(a.shape[1]):
        place = t % a.shape[3]
        row = torch.eye(a.shape[3])[place].to(a).expand_as(a[:, t])
        rows.append(row - sum(a[:, t, :, s, None] * rows[t - place + s] for s in range(place)))
    return torch.stack(rows, 1)


def token_shift(x, x_prev):
    first = torch.zeros_like(x[:, 0]) if x_prev is None else x_prev
    return -x.diff(dim=1, prepend=first[:, None])


def rwkv7_channel_mixing(x, x_prev, x_k, key_weight, value_weight):
    return ((x + token_shift(x, x_prev) * x_k) @ key_weight).relu() ** 2 @ value_weight, x[:, -1]


def rwkv7_gate_output(o, r, k, r_k, v, g):
    return g * (o + torch.einsum("nthk,nthk,hk,nthv->nthv", r, k, r_k, v).reshape(o.shape))


FORMULAS = globals() | {
    "chunk_global_cumsum": lambda x, *rest: chunk_local_cumsum(x, x.shape[1], *rest),
    "logsumexp": lambda x, scale: (x * (scale or 1)).exp().sum(-1).log(),
    "mean_pooling": lambda x, size: torch.stack([each.mean(1) for each in x.split(size, 1)], 1),
    "rwkv7_addcmul": lambda x, delta, *mixes: [x.addcmul(delta, each) for each in mixes],
    "rwkv7_k_update": lambda k, a, ka: k * torch.ones_like(a).lerp(a, ka),
}


@pytest.mark.parametrize(
    "name", [n for n, family in _catalogue.families().items() if family == "helpers"]
)
def test_the_formula(name):
    op = getattr(ops, name)
    for case in range(len(op.cases)):
        assert_same(op, FORMULAS[name], case)


@pytest.mark.parametrize("name", ["chunk_local_cumsum", "kda_gate_cumsum", "mean_pooling"])
def test_chunks_are_not_empty_and_may_exceed_the_sequence(name):
    op = getattr(ops, name)
    assert_same(op, FORMULAS[name], f"t=5 chunk_size={1 << 40}")
    with pytest.raises(ValueError, match=f"simmer::{name}: expected chunk_size to be positive"):
        op(*arguments(op, "chunk_size=0"))
