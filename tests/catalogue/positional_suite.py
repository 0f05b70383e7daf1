"""The rotary embeddings against products of complex numbers. test_catalogue.py runs this."""

import pytest
import torch
from comparing import assert_same

from simmer import ops


def turned(x, factors, reals, imaginaries):
    product = torch.complex(x[..., reals], x[..., imaginaries]) * factors
    result = x.clone()
    result[..., reals], result[..., imaginaries] = product.real, product.imag
    return result


@pytest.mark.parametrize("interleaved", ["true", "false"])
@pytest.mark.parametrize("sizes", ["", "d=9 pairs=3 positions=7"])
def test_rotary_embedding(interleaved, sizes):
    def formula(x, cos, sin, interleaved):
        pairs = torch.arange(cos.shape[1])
        places = (2 * pairs, 2 * pairs + 1) if interleaved else (pairs, pairs + len(pairs))
        return turned(x, torch.complex(cos, sin)[: x.shape[1], None], *places)

    assert_same(ops.rotary_embedding, formula, f"{sizes} interleaved={interleaved}")


def test_llama4_rope():
    def formula(q, k, freqs):
        factors = torch.view_as_complex(freqs)[:, None]
        return [turned(x, factors, slice(0, None, 2), slice(1, None, 2)) for x in (q, k)]

    assert_same(ops.llama4_rope, formula)


@pytest.mark.parametrize("case", [0, 1])
def test_qwen2vl_mrope(case):
    def formula(q, k, cos, sin, *sections):
        axes = [axis for axis, count in enumerate(sections) for _ in range(count)]
        tables = torch.complex(cos, sin)
        factors = torch.stack([tables[axis, ..., pair] for pair, axis in enumerate(axes)], -1)
        halves = slice(len(axes)), slice(len(axes), None)
        return [turned(x, factors[:, None], *halves) for x in (q, k)]

    assert_same(ops.qwen2vl_mrope, formula, case)
