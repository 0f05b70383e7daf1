"""The references of the linear attention ops, which also serve where no backend is installed.

Each runs its recurrence a chunk of steps at a time. As in attention, the products are taken in the
dtype of the values, and the gates and the state are kept in at least fp32.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, normalize

from simmer._custom import op


def objection(q: Tensor, k: Tensor, v: Tensor, state: Tensor | None, **gates: Tensor) -> str:
    """What is wrong with the arguments, or nothing. With `beta`, a head has one gate a step."""
    if q.dim() != 4 or v.dim() != 4 or q.shape[1] == 0:
        found = f"{list(q.shape)} and {list(v.shape)}"
        return f"expected q and v to be [batch, steps > 0, heads, width], but got {found}"
    batch, steps, heads, keys = q.shape
    gate = (batch, steps, heads) if "beta" in gates else q.shape
    sizes = {"k": q.shape, "v": (batch, steps, heads, v.shape[3])}
    sizes |= {"state": (batch, heads, keys, v.shape[3]), "q": q.shape} | dict.fromkeys(gates, gate)
    for name, tensor in ({"q": q, "k": k, "v": v, "state": state} | gates).items():
        if tensor is None:
            continue
        if tensor.shape != sizes[name]:
            return f"expected {name} to have the sizes {[*sizes[name]]}, but got {[*tensor.shape]}"
        if not tensor.is_floating_point() or tensor.device != q.device:
            found = f"{tensor.dtype} on {tensor.device}"
            return f"expected {name} to be floating and on {q.device}, but got {found}"
    return ""


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _first_state(q: Tensor, v: Tensor, state: Tensor | None) -> Tensor:
    batch, _, heads, keys = q.shape
    return _widened(v.new_zeros(batch, heads, keys, v.shape[3]) if state is None else state)


def _chunks(steps: int, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Widened, and with the heads before the steps."""
    return zip(*(_widened(x).transpose(1, 2).split(steps, 2) for x in tensors), strict=True)


def _decay_between_steps(total: Tensor) -> Tensor:
    """From [..., steps, gates] to [..., later step, earlier step, gates]; zero for the future."""
    steps = torch.arange(total.shape[-2], device=total.device)
    is_future = (steps[:, None] < steps).unsqueeze(-1)
    return (total.unsqueeze(-2) - total.unsqueeze(-3)).masked_fill(is_future, -torch.inf).exp()


def _product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    return _widened(a.to(dtype) @ b.to(dtype))


def _advanced(state: Tensor, total: Tensor, k: Tensor, v: Tensor, dtype: torch.dtype) -> Tensor:
    last = total[..., -1:, :]
    return state * last.mT.exp() + _product((k * (last - total).exp()).mT, v, dtype)


def _joined(outputs: list[Tensor], q: Tensor, v: Tensor, scale: float | None) -> Tensor:
    factor = q.shape[-1] ** -0.5 if scale is None else scale
    return (torch.cat([out.transpose(1, 2) for out in outputs], 1) * factor).to(v.dtype)


def _constrain_gla(_q: Tensor, _k: Tensor, _v: Tensor, g: Tensor, *_rest: object) -> None:
    g.copy_(logsigmoid(g) / 16)  # slow enough for the state to outlast a chunk


@op(example="[2,m,2,n] [2,m,2,n] [2,m,2,n] [2,m,2,n]", constrain=_constrain_gla)
def gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Gated linear attention: S = diag(exp(g)) S + kᵀ v, and then o = scale · q S, at each step.

    Tensors are [batch, steps, heads, width], and g is at most zero. Returns o and the last S.
    """
    if why := objection(q, k, v, state, g=g):
        raise ValueError(f"simmer::gla: {why}")
    state, outputs = _first_state(q, v, state), []
    for queries, keys, values, gates in _chunks(16, q, k, v, g):
        total = gates.cumsum(-2)
        pairs = queries.unsqueeze(-2) * keys.unsqueeze(-3) * _decay_between_steps(total)
        from_state = _product(queries * total.exp(), state, v.dtype)
        outputs.append(from_state + _product(pairs.sum(-1), values, v.dtype))
        state = _advanced(state, total, keys, values, v.dtype)
    return _joined(outputs, q, v, scale), state


def _constrain_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, *_rest: object
) -> None:
    _constrain_gla(q, k, v, g)
    k.copy_(normalize(k, dim=-1))
    beta.sigmoid_()


@op(example="[2,m,2,n] [2,m,2,n] [2,m,2,n] [2,m,2] [2,m,2]", constrain=_constrain_delta_rule)
def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """S = exp(g) S, then S += beta · kᵀ (v - k S), and then o = scale · q S, at each step.

    As `gla`, but g and beta are [batch, steps, heads], and each k should have length one.
    """
    if why := objection(q, k, v, state, g=g, beta=beta):
        raise ValueError(f"simmer::gated_delta_rule: {why}")
    state, outputs = _first_state(q, v, state), []
    for queries, keys, values, gates, rates in _chunks(64, q, k, v, g[..., None], beta[..., None]):
        total = gates.cumsum(-2)
        decay = _decay_between_steps(total).squeeze(-1)
        # What a step writes depends on what the earlier ones have written: a triangular system.
        overlap = rates * decay * _product(keys, keys.mT, v.dtype)
        missing = rates * (values - _product(keys * total.exp(), state, v.dtype))
        written = torch.linalg.solve_triangular(overlap, missing, upper=False, unitriangular=True)
        scores = decay * _product(queries, keys.mT, v.dtype)
        from_state = _product(queries * total.exp(), state, v.dtype)
        outputs.append(from_state + _product(scores, written, v.dtype))
        state = _advanced(state, total, keys, written, v.dtype)
    return _joined(outputs, q, v, scale), state
