"""The chunked kernels of flash-linear-attention, for 16-bit data."""

import functools
import importlib
from typing import Any

from torch import Tensor

from simmer._custom import implementation
from simmer._linear_attention import gated_delta_rule, gla, objection

# Not deterministic, since it chooses its tiles by timing them.
_fla = functools.partial(
    implementation,
    name="fla",
    device="cuda",
    deterministic=False,
    requires="fla-core>=0.6.2,<0.7",
)


def _ops(name: str) -> Any:
    return importlib.import_module(f"fla.ops.{name}")


def _supports(q: Tensor, k: Tensor, v: Tensor, state: Tensor | None, **gates: Tensor) -> bool:
    return (
        not objection(q, k, v, state, **gates)
        and q.dtype == k.dtype == v.dtype
        and q.element_size() == 2
        and all(x.shape[-1] % 16 == 0 and x.shape[-1] <= 256 for x in (q, v))
    )


def _options(state: Tensor | None, scale: float | None) -> dict[str, Any]:
    first = None if state is None else state.float()
    return {"scale": scale, "initial_state": first, "output_final_state": True}


@_fla(gla, supports=lambda q, k, v, g, state, _: _supports(q, k, v, state, g=g))
def _gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor, state: Any, scale: float | None) -> Any:
    return _ops("gla").chunk_gla(q, k, v, g, **_options(state, scale))


@_fla(
    gated_delta_rule,
    supports=lambda q, k, v, g, beta, state, _: _supports(q, k, v, state, g=g, beta=beta),
)
def _gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Any, scale: float | None
) -> Any:
    return _ops("gated_delta_rule").chunk_gated_delta_rule(
        q, k, v, g, beta, **_options(state, scale)
    )
