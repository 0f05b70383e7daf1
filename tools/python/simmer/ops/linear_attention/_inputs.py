"""The shapes that the family's ops have in common, and values on which they are stable."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from simmer.ops._define import widened

NOT_EMPTY = {"q to have steps and a width": lambda q: q.shape[1] > 0 and q.shape[3] > 0}

#: Options of `op` for queries, keys and values.
QKV: dict[str, Any] = {"q": "[n,t,h,dk]", "k": "[n,t,h,dk]", "v": "[n,t,h,dv]"}

#: All the common options of an op with a state and a scale.
RECURRENT: dict[str, Any] = QKV | {
    "state": "[n,h,dk,dv]",
    "rules": NOT_EMPTY,
    "cases": ["n=1 t=70 h=2 dk=16 dv=32", "n=2 t=3 dk=5 dv=4 state=none scale=0.7"],
    "typical": "n=4 t=2048 h=8 dk=128 dv=128 state=none",
}


def make_log_decay(g: Tensor) -> None:
    g.copy_(logsigmoid(g) / 16)  # slow enough for the state to outlast a chunk


def make_unit(x: Tensor) -> None:
    x.copy_(normalize(widened(x), dim=-1))


def make_delta(k: Tensor, beta: Tensor) -> None:
    make_unit(k)
    beta.sigmoid_()


def make_gated_delta(k: Tensor, g: Tensor, beta: Tensor) -> None:
    make_delta(k, beta)
    make_log_decay(g)


def make_contraction(a: Tensor, b: Tensor) -> None:
    """As RWKV-7 does, so that bᵀ a takes away part of the state along one direction."""
    make_unit(a)
    b.sigmoid_().mul_(-a)


def make_regression(k: Tensor, g: Tensor, beta: Tensor, lamb: Tensor, h_kk: Tensor | None) -> None:
    make_gated_delta(k, g, beta)
    lamb.sigmoid_().add_(0.25)
    if h_kk is not None:
        row = normalize(widened(h_kk[..., :1, :]), dim=-1)
        h_kk.copy_(row.mT * row + torch.eye(row.shape[-1], device=row.device))


def make_inner_model(q: Tensor, k: Tensor, v: Tensor, w: Tensor, b: Tensor) -> None:
    for x in (q, k, v):
        make_unit(x)
    w.tanh_().mul_(0.1).add_(1)
    b.tanh_().mul_(0.1)
