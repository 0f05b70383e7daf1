"""The kinds of softmax attention, one query at a time. test_catalogue.py runs this."""

import itertools

import pytest
import torch
from comparing import (
    DEVICE,
    arguments,
    assert_near,
    assert_same,
    in_double,
    torchs_backend,
    with_gradients,
)

import simmer
from simmer import ops
from simmer.ops._recomputing import recomputed
from simmer.ops.attention import _queries


def for_heads_of(q, *tensors):
    """Takes each head of q's from its group."""
    heads = torch.arange(q.shape[2])
    return [each[:, :, heads * each.shape[2] // q.shape[2]] for each in tensors]


def attended(query, keys, values, scale, bias=0):
    """The query is [batch, heads, width], and the bias [batch, keys, heads]."""
    scores = (query[:, None] * keys).sum(-1) * (scale or query.shape[-1] ** -0.5) + bias
    return (scores.softmax(1).unsqueeze(-1) * values).sum(1)


def over(q, k, v, scale, keys_of):
    k, v = for_heads_of(q, k, v)
    rows = [attended(q[:, i], k[:, keys_of(i)], v[:, keys_of(i)], scale) for i in range(q.shape[1])]
    return torch.stack(rows, 1)


def plain(q, k, v, causal, scale):
    return over(q, k, v, scale, lambda i: slice(i + 1 if causal else None))


def decays(g, i):
    """For each key up to i, the sum of the later gates up to i."""
    return g[:, : i + 1].flip(1).cumsum(1).flip(1) - g[:, : i + 1]


@pytest.mark.parametrize("case", [0, 1])
def test_attn(case):
    assert_same(ops.attn, plain, case)


@pytest.mark.parametrize("case", [0, 1, "causal=false"])
def test_attn_varlen(case):
    def formula(q, k, v, cu_seqlens, *options):
        parts = [slice(a, b) for a, b in itertools.pairwise(cu_seqlens.tolist()) if a < b]
        assert len(parts) > 1
        return torch.cat([plain(q[None, s], k[None, s], v[None, s], *options)[0] for s in parts])

    assert_same(ops.attn_varlen, formula, case)


@pytest.mark.skipif(DEVICE != "cpu", reason="on a GPU, the assertion ends the process")
@pytest.mark.parametrize("boundaries", [[1, 30], [0, 29], [0, 31], [0, 20, 10, 30]])
def test_bad_boundaries_are_named(boundaries):
    with pytest.raises(RuntimeError, match="simmer::attn_varlen: expected cu_seqlens"):
        ops.attn_varlen(*arguments(ops.attn_varlen)[:3], torch.tensor(boundaries))


@pytest.mark.parametrize("case", [0, 1, 2])
def test_neighborhood_attn(case):
    def formula(q, k, v, size, dilation, scale):
        def window(i):
            places = [i + dilation * (n - size // 2) for n in range(size)]
            return [j for j in places if 0 <= j < q.shape[2]]

        return over(*[x.transpose(1, 2) for x in (q, k, v)], scale, window).transpose(1, 2)

    assert_same(ops.neighborhood_attn, formula, case)


def wall(q, k, v, g, g_scalar, sink_bias, scale, window):
    k, v = for_heads_of(q, k, v)
    rows = []
    for i in range(q.shape[1]):
        bias = torch.zeros_like(q[:, : i + 1, :, 0]) if g_scalar is None else decays(g_scalar, i)
        seen = [k[:, : i + 1] * decays(g, i).exp(), v[:, : i + 1], bias]
        seen = [each[:, -window:] if window else each for each in seen]
        if sink_bias is not None:
            sink = 0 * k[:, :1], 0 * v[:, :1], sink_bias.expand(len(q), 1, -1)
            seen = [torch.cat(pair, 1) for pair in zip(seen, sink, strict=True)]
        rows.append(attended(q[:, i], *seen[:2], scale, seen[2]))
    return torch.stack(rows, 1)


@pytest.mark.parametrize("case", [0, 1, "t=64 window_size=40"])
def test_wall_attn(case):
    assert_same(ops.wall_attn, wall, case)


def test_steep_gates_do_not_overflow():
    values = arguments(ops.wall_attn, dtype="f32")
    values[3].detach().mul_(100)
    expected = with_gradients(wall, in_double(values))
    assert_near(with_gradients(ops.wall_attn, values), expected, 1e-3)


@pytest.mark.parametrize("case", [0, 1])
def test_forgetting_attn(case):
    def formula(q, k, v, g, scale):
        return wall(q, k, v, torch.zeros_like(q), g, None, scale, None)

    assert_same(ops.forgetting_attn, formula, case)


@pytest.mark.parametrize("case", [1, "t=260 d=4 dv=3"])
def test_path_attn(case):
    def formula(q, k, v, w, beta, g, scale):
        k, v, w, beta = for_heads_of(q, k, v, w, beta)
        keys, rows = k[:, :0], []
        for i in range(q.shape[1]):
            normal, rate = w[:, i, None], beta[:, i, None, :, None]
            keys = keys - rate * normal * (keys * normal).sum(-1, keepdim=True)
            keys = torch.cat([keys, k[:, i, None]], 1)
            bias = 0 if g is None else decays(g, i) * (scale or q.shape[-1] ** -0.5)
            rows.append(attended(q[:, i], keys, v[:, : i + 1], scale, bias))
        return torch.stack(rows, 1)

    assert_same(ops.path_attn, formula, case)


@pytest.mark.parametrize("case", [0, 1, 2])
def test_deltaformer(case):
    def formula(q, k, v, beta):
        u = v[:, :1]
        for i in range(1, q.shape[1]):
            recalled = attended(q[:, i], k[:, :i], u, None)
            new = v[:, i] - (1 if beta is None else beta[:, i, :, None]) * recalled
            u = torch.cat([u, new[:, None]], 1)
        return plain(q, k, u, True, None)

    assert_same(ops.deltaformer, formula, case)


@pytest.mark.parametrize("case", [0, 1])
def test_nsa_compression(case):
    def formula(q, k, v, size, scale):
        scores = torch.einsum("bthd,bjhd->bthj", q, *for_heads_of(q, k)).detach()
        scores = scores * (scale or q.shape[-1] ** -0.5)
        totals = [scores[:, i, :, : (i + 1) // size].logsumexp(-1) for i in range(q.shape[1])]
        output = over(q, k, v, scale, lambda i: slice((i + 1) // size))
        return output, torch.stack(totals, 1).nan_to_num(neginf=0)

    assert_same(ops.nsa_compression, formula, case)


def sparse_group(q, k, v, gates, count, size, window, scale):
    """For one sequence and one head of the keys."""
    means = [torch.stack([block.mean(1) for block in x.split(size, 1)], 1) for x in (k, v)]

    def selected(i):
        own = i // size
        scores = q[0, i] @ means[0][0, : (i + 1) // size, 0].T * (scale or q.shape[-1] ** -0.5)
        importance = scores.softmax(-1).sum(0).tolist()
        others = sorted(range(1, own - 1), key=lambda block: -importance[block])
        blocks = {0, own - 1, own, *others[: count - 3]}
        return [j for j in range(i + 1) if j // size in blocks]

    branches = [
        over(q, *means, scale, lambda i: slice((i + 1) // size)),
        over(q, k, v, scale, selected),
        over(q, k, v, scale, lambda i: slice(max(i + 1 - window, 0), i + 1)),
    ]
    return sum(gate.unsqueeze(-1) * branch for gate, branch in zip(gates, branches, strict=False))


@pytest.mark.parametrize("case", [1, "t=23 h=3 block_size=3 block_count=5", "t=5"])
def test_nsa(case):
    def formula(q, k, v, *rest):
        gates, options = [each for each in rest[:3] if each is not None], rest[3:]
        rows = []
        for row in zip(*[x.split(1) for x in (q, k, v, *gates)], strict=True):
            groups = zip(*[x.chunk(k.shape[2], 2) for x in row], strict=True)
            rows.append(torch.cat([sparse_group(*x[:3], x[3:], *options) for x in groups], 2))
        return torch.cat(rows)

    assert_same(ops.nsa, formula, case)


@pytest.mark.parametrize("case", [0, 1, 2, "padding=3"])
def test_multi_token_attention(case):
    def formula(scores, weight, bias, padding):
        outputs, inputs, queries, keys = weight.shape
        weights = scores.exp().tril() / scores.exp().tril().sum(-1, keepdim=True)
        steps = scores.shape[-1]
        size = steps + 2 * padding - keys + 1
        groups = torch.arange(outputs) * (scores.shape[1] // inputs) // outputs
        sources = weights.unflatten(1, (-1, inputs))[:, groups]

        def shift(by):
            return (torch.arange(size)[:, None] + by == torch.arange(steps)).to(scores)

        result = 0 if bias is None else bias[:, None, None]
        for i, j in itertools.product(range(queries), range(keys)):
            moved = shift(i + 1 - queries) @ sources @ shift(j - padding).T
            result = result + (moved * weight[..., i, j, None, None]).sum(2)
        return result.tril()

    assert_same(ops.multi_token_attention, formula, case)


IN_BLOCKS = ["forgetting_attn", "deltaformer", "nsa", "path_attn", "wall_attn"]


def take_small_blocks(monkeypatch):
    monkeypatch.setattr(_queries, "_MOST_SCORES", 0)
    monkeypatch.setattr(_queries, "_FEWEST_QUERIES", 32)


@pytest.mark.parametrize("name", IN_BLOCKS)
@pytest.mark.parametrize("case", [0, -1])
def test_blocks_of_queries_change_nothing(name, case, monkeypatch):
    op = getattr(ops, name)
    values = arguments(op, f"{op.cases[case]} t=75")
    expected = with_gradients(op, values)
    take_small_blocks(monkeypatch)
    assert_near(with_gradients(op, values), expected, 1e-9)


@pytest.mark.parametrize("name", IN_BLOCKS)
def test_blocks_of_queries_work_wherever_the_op_does(name, monkeypatch):
    op = getattr(ops, name)
    values = arguments(op, "t=40", "bf16")
    truth = with_gradients(op, in_double(values))
    take_small_blocks(monkeypatch)
    assert_near(with_gradients(op._truth, values), truth, 0.004)  # the gradients are in bf16
    under_autocast = torch.autocast(DEVICE, torch.bfloat16)(op)
    compiled = torch.compile(lambda *values: op(*values), backend="eager", fullgraph=True)
    torch.compiler.reset()
    for function in (under_autocast, compiled):
        assert_near(with_gradients(function, values), truth, 0.04)
    of_q = torch.func.grad(lambda q: op(q, *values[1:]).sum())(values[0])
    assert_near([of_q], torch.autograd.grad(op(*values).sum(), values[0]), 0.01)


@pytest.mark.parametrize("name", IN_BLOCKS)
def test_no_scores_are_kept_for_the_backward_pass(name, monkeypatch):
    op, steps, kept = getattr(ops, name), 512, {}
    # On a GPU, torch's own attention keeps the scores of narrower heads.
    values = arguments(op, f"b=1 t={steps} h=1 hk=1 d=4 dv=4", "f32")
    take_small_blocks(monkeypatch)

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        op(*values)
    assert 0 < sum(each.nbytes() for each in kept.values()) < steps * steps


def test_blocks_of_queries_have_derivatives_of_every_kind(monkeypatch):
    take_small_blocks(monkeypatch)
    values = arguments(ops.path_attn, "t=34 h=1 d=2 dv=2")
    assert torch.autograd.gradcheck(ops.path_attn, values, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(ops.path_attn, values, fast_mode=True)


def test_a_trial_computes_a_block_again_only_once():
    passes = []

    def part(x):
        passes.append(torch.is_grad_enabled())
        return x.sin().cos().exp()

    op = simmer.op(name="in_parts")(lambda x: recomputed(part, x))
    simmer.benchmark(op, torch.randn(8, 8, device=DEVICE, requires_grad=True))
    assert passes.count(True) == passes.count(False) - 1 > 0  # the call itself has no backward pass


def test_no_later_query_leaks_into_multi_token_attention():
    scores, *rest = arguments(ops.multi_token_attention)
    (gradient,) = torch.autograd.grad(
        ops.multi_token_attention(scores, *rest)[:, :, 4].sum(), scores
    )
    assert gradient[:, :, 4].any()
    assert not gradient[:, :, 5:].any()


def test_torchs_kernel_for_packed_sequences_takes_the_call():
    backend = torchs_backend(ops.attn_varlen)
    *tensors, causal, scale = arguments(ops.attn_varlen, dtype="bf16")
    q, *others = [each.to("meta") for each in tensors]  # it has no kernel for the CPU
    assert backend.supports(q, *others, causal, scale)
    assert backend(q, *others, causal, scale).shape == q.shape


@pytest.mark.parametrize("name", ["path_attn", "delta_rule", "lightning_attn", "retention"])
@pytest.mark.parametrize("is_hopper", [False, True])
def test_on_hopper_fla_gets_no_narrow_heads(name, is_hopper, monkeypatch):
    """There the first ended the CUDA context, and the others' results were far off."""
    op = getattr(ops, name)
    (backend,) = op.backends
    monkeypatch.setattr("simmer.ops._operands._has_hopper", lambda: is_hopper)
    for width in 16, 32, 64:
        values = arguments(op, f"d={width} dk={width} dv={width}", "bf16")
        assert backend.supports(*values) == (width == 64 or not is_hopper)
