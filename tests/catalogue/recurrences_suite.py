"""The chunked references against their recurrences, step by step. test_catalogue.py runs this."""

import sys

import pytest
import torch
from comparing import arguments, assert_near, in_double, with_gradients
from torch.nn import functional

import simmer
from simmer import _catalogue, ops


def by_steps(step, states, *sequences):
    """`step` gets the states and each sequence's row, and gives the output and the new states."""
    outputs = []
    for rows in zip(*(each.unbind(1) for each in sequences), strict=True):
        output, *states = step(*states, *rows)
        outputs.append(output)
    return torch.stack(outputs, 1), *states


def outer(k, v):
    return k[..., :, None] * v[..., None, :]


def read(q, state):
    return (q[..., :, None] * state).sum(-2)


def decayed(state, g):
    return state * g.exp().reshape(*g.shape[:2], -1, 1)


def first(state, k, v):
    return torch.zeros_like(outer(k[:, 0], v[:, 0])) if state is None else state


def times(scale, q):
    return q * (q.shape[-1] ** -0.5 if scale is None else scale)


def linear(update, q, k, v, others, state, scale):
    def step(state, q, *rest):
        state = update(state, *rest)
        return read(q, state), state

    return by_steps(step, [first(state, k, v)], times(scale, q), k, v, *others)


def correct(state, k, v, beta):
    return state + beta[..., None, None] * outer(k, v - read(k, state))


def gla(q, k, v, g, *rest):
    return linear(lambda s, k, v, g: decayed(s, g) + outer(k, v), q, k, v, [g], *rest)


def retention(q, k, v, *rest):
    kept = q.new_tensor([1 - 2 ** (-5 - head) for head in range(q.shape[2])])
    return gla(q, k, v, kept.log().expand(q.shape[:3]), *rest)


def lightning_attn(q, k, v, layer, layers, *rest):
    slopes = q.new_tensor([8 * head / q.shape[2] for head in range(q.shape[2])])
    return gla(q, k, v, (slopes * (layer / layers - 1)).expand(q.shape[:3]), *rest)


def linear_attn(q, k, v, state, key_sum, scale, normalize):
    def step(state, total, q, k, v):
        state, total = state + outer(k, v), total + k
        divisor = (q * total).sum(-1, keepdim=True) + 1e-10 if normalize else 1
        return read(q, state) / divisor, state, total

    return by_steps(
        step, [first(state, k, v), 0 if key_sum is None else key_sum], times(scale, q), k, v
    )


def delta_rule(q, k, v, beta, *rest):
    return linear(correct, q, k, v, [beta], *rest)


def kda(q, k, v, g, beta, *rest):
    return linear(lambda s, k, v, g, b: correct(decayed(s, g), k, v, b), q, k, v, [g, beta], *rest)


def comba(q, k, v, p, g, beta, *rest):
    def update(state, k, v, p, g, beta):
        return decayed(state, g) + beta[..., None, None] * outer(k, v - read(p, state))

    return linear(update, q, k, v, [p, g, beta], *rest)


def gated_oja_rule(q, k, v, gv, beta, *rest):
    def update(state, k, v, g, beta):
        return correct(decayed(state.mT, g), v, k, beta).mT

    return linear(update, q, k, v, [gv, beta], *rest)


def gated_delta_product(q, k, v, g, beta, count, state, scale):
    def update(state, keys, values, g, betas):
        state = decayed(state, g)
        for row in range(count):
            state = correct(state, keys[:, row], values[:, row], betas[:, row])
        return state

    state, g = first(state, k, v), torch.zeros_like(q[..., 0]) if g is None else g
    k, v, beta = (each.unflatten(1, (-1, count)) for each in (k, v, beta))
    return linear(update, q, k, v, [g, beta], state, scale)


def rwkv7(r, w, k, v, a, b, *rest):
    def update(state, k, v, w, a, b):
        return decayed(state, w) + outer(b, read(a, state)) + outer(k, v)

    return linear(update, r, k, v, [w, a, b], *rest)


def iplr_delta_rule(q, *rest):
    return rwkv7(q, torch.zeros_like(q), *rest)


def rwkv6(r, k, v, w, u, state, scale):
    def step(state, r, k, v, w):
        return read(r, state + outer(u * k, v)), decayed(state, w) + outer(k, v)

    return by_steps(step, [first(state, k, v)], times(scale, r), k, v, w)


def rwkv4(w, u, k, v, state):
    def step(above, below, largest, k, v):
        output = (above + (u + k).exp() * v) / (below + (u + k).exp())
        kept, largest = (-w.exp()).exp(), torch.maximum(largest - w.exp(), k)
        return output, kept * above + k.exp() * v, kept * below + k.exp(), largest

    states = [0, 0, -torch.inf]
    if state is not None:
        states = [*(state[:, :2] * state[:, 2:].exp()).unbind(1), state[:, 2]]
    outputs, above, below, largest = by_steps(step, states, k, v)
    return outputs, torch.stack([above / largest.exp(), below / largest.exp(), largest], 1)


def hgrn(x, g, state):
    return by_steps(lambda h, x, g: [g.exp() * h + x] * 2, [0 if state is None else state], x, g)


def gsa(q, k, v, s, g, key_state, value_state, scale):
    def step(keys, values, q, k, v, s, g):
        keys, values = decayed(keys.mT, g).mT + outer(k, s), decayed(values, g) + outer(s, v)
        return read(read(q, keys).softmax(-1), values), keys, values

    states = [first(key_state, k, s), first(value_state, s, v)]
    return by_steps(step, states, times(scale, q), k, v, s, g)


def abc(q, k, v, s, scale):
    weights = s.exp()
    keys, values = (outer(weights, x).cumsum(1) / weights.cumsum(1)[..., None] for x in (k, v))
    return read(read(times(scale, q), keys.mT).softmax(-1), values)


def attention(weight, q, k, v, scale, normalize, eps):
    weights = weight(torch.einsum("nthk,nshk->nhts", times(scale, q), k)).tril()
    if normalize:
        weights = weights / (weights.sum(-1, keepdim=True) + eps)
    return torch.einsum("nhts,nshv->nthv", weights, v)


def log_linear_attn(q, k, v, g, level_scales, scale):
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2) for x in (q, k))
    outputs, kept = [], g[:, :0]
    for t in range(q.shape[1]):
        kept = functional.pad(kept * g[:, t, None].exp(), (0, 0, 0, 1), value=1)
        scales = level_scales[:, t, :, [(t ^ s).bit_length() for s in range(t + 1)]].mT
        weights = scale * scales * kept * (q[:, t, None] * k[:, : t + 1]).sum(-1)
        outputs.append((weights[..., None] * v[:, : t + 1]).sum(1))
    return torch.stack(outputs, 1)


def mesa_net(q, k, v, g, beta, lamb, h_kk, h_kv, _iterations):
    def step(keys, values, q, k, v, g, beta):
        keys = decayed(keys, g) + outer(beta[..., None] * k, k)
        values = decayed(values, g) + outer(beta[..., None] * k, v)
        system = (keys + keys.mT) / 2 + lamb.diag_embed()
        return read(read(q, system.inverse()), values), keys, values

    return by_steps(step, [first(h_kk, k, k), first(h_kv, k, v)], q, k, v, g, beta)


def mesa_net_decode(q, k, v, g, lamb, beta, *rest):
    outputs, *states = mesa_net(*(x[:, None] for x in (q, k, v, g, beta)), lamb, *rest)
    return outputs[:, 0], *states


def norm(z, w, b, eps):
    centred = z - z.mean(-1, keepdim=True)
    return w * centred / (centred.square().mean(-1, keepdim=True) + eps).sqrt() + b


def inner_gradient(z, target, *options):
    return torch.func.grad(lambda z: (norm(z, *options) - target).square().sum() / 2)(z)


def ttt(q, k, v, w, b, eta, state, bias, scale, eps, size):
    state, bias, outputs = first(state, k, v), 0 if bias is None else bias, []
    for t in range(q.shape[1]):
        if t % size == 0:
            start, offset, by_state, by_bias = state, bias, 0, 0
        by_z = inner_gradient(read(k[:, t], start) + offset, v[:, t] - k[:, t], w, b, eps)
        by_state, by_bias, rate = (
            by_state + outer(k[:, t], by_z),
            by_bias + by_z,
            eta[:, t, :, None],
        )
        state, bias = start - rate[..., None] * by_state, offset - rate * by_bias
        z = read(times(scale, q[:, t]), state) + bias
        outputs.append(z + norm(z, w, b, eps))
    return torch.stack(outputs, 1), state, bias


def titans_linear(q, k, v, w, b, theta, alpha, eta, state, momentum, eps, size):
    state, momentum, outputs = first(state, k, v), first(momentum, k, v), []
    for t in range(q.shape[1]):
        if t % size == 0:
            start = state
        z, target = read(k[:, t], start), v[:, t] - k[:, t]
        deviation = (z.var(-1, correction=0, keepdim=True) + eps).sqrt()
        direct = w * (norm(z, w, b, eps) - target)
        u = inner_gradient(z, target, w, b, eps) + direct * (z.shape[-1] - 1 / deviation)
        rate, lost, kept = (x[:, t, :, None, None] for x in (theta, alpha, eta))
        momentum = kept * momentum - 2 * rate * outer(k[:, t], u)
        state = (1 - lost) * state + momentum
        outputs.append(read(q[:, t], state) + norm(read(q[:, t], state), w, b, eps))
    return torch.stack(outputs, 1), state, momentum


RECURRENCES = globals() | {
    "simple_gla": gla,
    "gated_delta_rule": kda,
    "based": lambda *values: attention(lambda s: 1 + s + s * s / 2, *values, 1e-6),
    "rebased": lambda *values: attention(torch.square, *values),
}
NAMES = [name for name, family in _catalogue.families().items() if family == "linear_attention"]
GATES = {name: "g" for name in NAMES if "g" in getattr(ops, name).contract.names}
GATES |= {"gated_oja_rule": "gv", "rwkv6": "w", "rwkv7": "w"}
SMALL = "n=2 dk=3 dv=4 d=5"


def assert_follows(name, values):
    found = with_gradients(getattr(ops, name), values)
    assert_near(found, with_gradients(RECURRENCES[name], values), 1e-8)


def named(name, case, dtype="f64"):
    op = getattr(ops, name)
    return dict(zip(op.contract.names, arguments(op, f"{SMALL} {case}", dtype), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_the_recurrence(name):
    op = getattr(ops, name)
    for case in ("t=1", "t=135", *range(1, len(op.cases))):
        assert_follows(name, arguments(op, f"{SMALL} {case}" if isinstance(case, str) else case))


@pytest.mark.parametrize("name", GATES)
def test_strong_decay_and_a_closed_gate(name):
    values = named(name, "t=70")
    gate = values[GATES[name]].detach()
    gate[0] *= 4000
    gate[1].view(-1)[::11] = -torch.inf
    assert_follows(name, list(values.values()))


@pytest.mark.parametrize("name", ["gla", "gated_delta_rule"])
def test_the_defaults_and_16_bit_data(name):
    values = list(named(name, "t=70", "bf16").values())[:-2]
    output, state = getattr(ops, name)(*values)
    assert (output.dtype, state.dtype) == (torch.bfloat16, torch.float32)
    assert output.is_contiguous()
    assert_near([output, state], RECURRENCES[name](*in_double(values), None, 3**-0.5), 0.01)


@pytest.mark.skipif(torch.version.cuda is None, reason="the backends need a torch with CUDA")
def test_backends_are_listed_without_being_imported():
    listed = {(each.op, each.name) for each in simmer.implementations()}
    assert {("gla", "fla"), ("gated_delta_rule", "fla"), ("swiglu", "liger")} <= listed
    assert not {"fla", "liger_kernel"} & set(sys.modules)


def test_weak_decay_after_a_strong_one_is_not_lost_in_fp32():
    q, k, v, g, state, scale = named("gla", "t=40", "f32").values()
    g.detach()[:, 3] = -1e9
    expected = gla(*(x.double() for x in (q, k, v, g, state)), scale)
    assert_near(ops.gla(q, k, v, g, state), expected, 1e-5)


def test_titans_may_forget_everything_and_have_no_momentum():
    values = named("titans_linear", "t=20")
    values["alpha"].detach()[:, ::3], values["eta"].detach()[:, ::4] = 1, 0
    assert_follows("titans_linear", list(values.values()))


@pytest.mark.parametrize(("name", "exponent"), [("rwkv4", "k"), ("abc", "s")])
def test_large_exponents_do_not_overflow(name, exponent):
    values = named(name, "t=40 state=none")
    found = getattr(ops, name)(**values | {exponent: values[exponent] + 2000})
    expected = getattr(ops, name)(**values)
    assert_near([found[0]], [expected[0]], 1e-9)


@pytest.mark.parametrize("name", ["linear_attn", "based", "rebased"])
@pytest.mark.parametrize("autocast", [False, True])
def test_normalised_sums_may_exceed_fp16(name, autocast):
    x = torch.full_like(named(name, "t=300", "f16")["q"], 20)
    with torch.autocast(x.device.type, torch.float16, enabled=autocast):
        found = getattr(ops, name)(x, x, x)
    torch.testing.assert_close(found[0], x.expand_as(found[0]) if name == "linear_attn" else x[0])


@pytest.mark.parametrize("name", NAMES)
def test_each_tensor_may_have_its_own_dtype(name):
    op, values = getattr(ops, name), named(name, "t=5 iterations=4", "bf16")
    expected = with_gradients(op, list(values.values()))
    for each in op.contract.shapes:
        for dtype in (torch.float32, torch.float64):
            mixed = values | {each: values[each].detach().to(dtype).requires_grad_()}
            assert_near(with_gradients(op, list(mixed.values())), expected, 0.1)


def test_mesa_net_has_second_derivatives():
    values = list(named("mesa_net", "t=3 iterations=4").values())
    assert torch.autograd.gradgradcheck(ops.mesa_net, values, fast_mode=True)


def test_the_gradient_of_mesa_nets_moments_is_the_derivative_in_every_direction():
    values = list(named("mesa_net_decode", "n=1 h=1 dk=3 dv=2 iterations=3").values())
    assert torch.autograd.gradcheck(ops.mesa_net_decode, values)


def test_mesa_net_trains_with_offloaded_activations():
    with torch.autograd.graph.save_on_cpu():
        assert_follows("mesa_net", list(named("mesa_net", "t=3 iterations=4").values()))


def test_mesa_net_keeps_tiny_gradients():
    values = named("mesa_net", "t=9", "f32")
    total = ops.mesa_net(**values)[0].sum()
    plain, tiny = (
        torch.autograd.grad(total * x, values["q"], retain_graph=True)[0] for x in (1, 1e-30)
    )
    assert_near([tiny * 1e30], [plain], 1e-4)


@pytest.mark.parametrize(
    ("name", "case", "blamed"),
    [
        ("gla", "t=0", "q to have steps"),
        ("lightning_attn", "layer_idx=12", "layer_idx"),
        ("gated_delta_product", "k=[n,t,h,dk]", "k to have the sizes"),
        ("log_linear_attn", "t=129 levels=8", "level_scales"),
        ("log_linear_attn", "hk=2 h=3", "the heads of v"),
        ("mesa_net", "iterations=0", "iterations"),
        ("ttt", "chunk_size=0", "chunk_size"),
    ],
)
def test_bad_sizes_are_named(name, case, blamed):
    with pytest.raises(ValueError, match=f"simmer::{name}: expected {blamed}"):
        getattr(ops, name)(**named(name, case))
