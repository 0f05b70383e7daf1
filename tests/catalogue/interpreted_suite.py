"""Each backend against its op's reference, on the CPU under TRITON_INTERPRET=1.

This needs the packages, and minutes. docs/ops/catalogue.md has the command.
"""

import ast
import contextlib
import copy
import importlib.util
import os

import pytest
import torch
import triton
import triton.language as tl
from bounds import check_bounds
from comparing import (
    arguments,
    as_tuple,
    assert_near,
    cotangent_for,
    gradients_of,
    in_double,
    leaves_of,
    with_gradients,
)
from every_op_suite import each_backend, skip_without

from simmer import ops
from simmer._backends._passes import added

TOLERANCES = {"f32": 2e-3, "f16": 2e-2}  # the interpreter has no arithmetic in bf16


def with_a_tensor_index(transformer, loop):
    """As in compiled code. The interpreter makes a tensor of whatever is assigned."""
    if "static_range" not in ast.unparse(loop.iter) and isinstance(loop.target, ast.Name):
        loop.body[:0] = ast.parse(f"{loop.target.id} = {loop.target.id}").body
    return transformer.generic_visit(loop)


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    if os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("needs TRITON_INTERPRET=1")
    check_bounds(monkeypatch)
    monkeypatch.setattr("triton.runtime.Autotuner.prune_configs", lambda self, _: self.configs[:1])
    monkeypatch.setattr("triton.runtime.Autotuner._bench", lambda *_, **__: [1.0] * 3)
    # It takes int() of arrays with one element, which NumPy 2.4 refuses.
    interpreter = importlib.import_module("triton.runtime.interpreter")
    patch = interpreter._patch_lang_tensor

    def patch_index_too(tensor, scope):
        patch(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def with_boolean_comparisons(*operands):
        handle = combine(*operands)
        return type(handle)(handle.data, language.int1) if handle.data.dtype == bool else handle

    combine, language = interpreter.InterpreterBuilder.binary_op, interpreter.tl
    monkeypatch.setattr(interpreter.InterpreterBuilder, "binary_op", with_boolean_comparisons)
    monkeypatch.setattr("triton.language.extra.libdevice.expm1", lambda x: language.exp(x) - 1)
    monkeypatch.setattr("triton.language.extra.libdevice.rsqrt", lambda x: language.rsqrt(x))
    monkeypatch.setattr(
        "triton.language.extra.libdevice.tanh", lambda x: 2 / (1 + language.exp(-2 * x)) - 1
    )

    def with_tensor_floats(value):
        is_float = isinstance(value, float)
        return interpreter.interpreter_semantic.to_tensor(value) if is_float else convert(value)

    convert = interpreter._implicit_cvt
    monkeypatch.setattr(interpreter, "_implicit_cvt", with_tensor_floats)
    if importlib.util.find_spec("liger_kernel"):  # it knows no number of processors for a CPU
        monkeypatch.setattr("liger_kernel.ops.dyt.infer_device", lambda: "npu")
        monkeypatch.setattr("liger_kernel.ops.dyt.get_npu_core_count", lambda: 2)
    if importlib.util.find_spec("fla"):  # it binds gather before the interpreter has replaced that
        for name in ("chunk_A_fwd", "chunk_A_bwd"):
            module = importlib.import_module(f"fla.ops.generalized_delta_rule.dplr.{name}")
            monkeypatch.setattr(module, "gather", lambda *x, **y: language.gather(*x, **y))
    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_index_too)
    monkeypatch.setattr(interpreter.ASTTransformer, "visit_For", with_a_tensor_index, raising=False)
    monkeypatch.setattr(torch.cpu, "device", lambda _: contextlib.nullcontext(), raising=False)


def assert_harmless_and_right(op, backend, values, tolerance):
    if not backend.backward:
        values = [each.detach() if torch.is_tensor(each) else each for each in values]
    expected = with_gradients(op._truth, in_double(values))
    before = copy.deepcopy(values)
    results = as_tuple(backend(*values))
    assert [each.dtype for each in results] == [each.dtype for each in as_tuple(op(*values))]
    cotangents = [cotangent_for(each) for each in leaves_of(results)]
    for _ in range(2):  # as with retain_graph
        assert_near([*results, *gradients_of(results, values, cotangents)], expected, tolerance)
    before += [cotangent_for(each) for each in cotangents]
    for one, other in zip([*values, *cotangents], before, strict=True):
        assert not torch.is_tensor(one) or torch.equal(one, other), "it wrote to a tensor of ours"


def test_an_access_out_of_bounds_is_noticed():
    @triton.jit
    def fill_four(address):
        tl.store(address + tl.arange(0, 4), 1.0)

    fill_four[(1,)](four := torch.zeros(4))
    assert four.tolist() == [1] * 4
    with pytest.raises(triton.TritonError, match="out of bounds"):
        fill_four[(1,)](torch.zeros(3))


@each_backend
def test_the_kernel_computes_the_reference(op, backend):
    skip_without(backend)
    if backend.kernel.package.name not in ("fla", "liger"):
        pytest.skip("its kernels are not Triton's")
    if op is ops.mesa_net:
        pytest.skip("its kernel keeps a state in bf16, for which the interpreter has no arithmetic")
    compared = 0
    for case in range(len(op.cases)):
        for dtype, tolerance in TOLERANCES.items():
            if backend.supports(*(values := arguments(op, case, dtype))):
                # A compilation beside the job would rewind the job's random numbers.
                with torch.compiler.set_stance("fail_on_recompile"):
                    assert_harmless_and_right(op, backend, values, tolerance)
                compared += 1
                break
    assert compared


@pytest.mark.parametrize(
    ("name", "case"),
    [
        *((name, "b=1 classes=9000") for name in ("grpo", "grpo_offpolicy")),
        ("selective_log_softmax", "b=1 classes=9000"),
        ("logsumexp", "...=2 d=65600"),
        ("sparsemax", "...=2x300"),
    ],
)
def test_all_but_the_last_logits_may_be_masked(name, case):
    op = getattr(ops, name)
    values = arguments(op, case, "f32")
    values[0].detach()[..., :-8] = -torch.inf
    for each in values:
        if torch.is_tensor(each) and each.dtype == torch.int64:
            each.fill_(values[0].shape[-1] - 1)
    for backend in op.backends:
        skip_without(backend)
        assert_harmless_and_right(op, backend, values, TOLERANCES["f32"])


def passes_of_aten():
    """Each op's arguments, and what ATen makes of them."""
    aten = torch.ops.aten
    torch.manual_seed(0)
    (x, grad), (weight, bias) = torch.randn(2, 2, 3, 24), torch.randn(2, 24)
    calls = {
        "sigmoid": ([x], torch.sigmoid(x)),
        "silu": ([x], aten.silu(x)),
        "silu_backward": ([grad, x], aten.silu_backward(grad, x)),
        "softmax": ([x, 2, False], y := x.softmax(-1)),
        "softmax_backward": ([grad, y], aten._softmax_backward_data(grad, y, 2, x.dtype)),
    }
    forward = [x, [24], weight, bias, 0.1]
    calls["layer_norm"] = forward, (normed := aten.native_layer_norm(*forward))
    backward = [grad, x, [24], *normed[1:], weight, bias, [True] * 3]
    calls["layer_norm_backward"] = backward, aten.native_layer_norm_backward(*backward)
    rstd = (x.square().mean(-1, keepdim=True) + 0.1).rsqrt()
    normed, pull_back = torch.func.vjp(lambda x, w: aten.rms_norm(x, [24], w, 0.1), x, weight)
    calls["rms_norm"] = [x, [24], weight, 0.1], (normed, rstd)
    calls["rms_norm_backward"] = [grad, x, [24], rstd, weight, [True] * 2], pull_back(grad)
    x, grad, up = x[0], grad[0], x[1]
    forward = [x, weight, bias, 3, 24, 1, 2, 0.1]
    calls["group_norm"] = forward, (normed := aten.native_group_norm(*forward))
    backward = [grad, x, *normed[1:], weight, 3, 24, 1, 2, [True] * 3]
    calls["group_norm_backward"] = backward, aten.native_group_norm_backward(*backward)
    a, b, row = (torch.randint(-4, 5, sizes).half() for sizes in ((5, 40), (40, 24), (24,)))
    calls["mm"], calls["addmm"] = ([a, b], a @ b), ([row, a, b, 1, 1], torch.addmm(row, a, b))
    for name, options, activation in [
        ("swiglu", [], aten.silu),
        ("geglu", [True], lambda gate: aten.gelu(gate, approximate="tanh")),
    ]:
        product, pull_back = torch.func.vjp(lambda gate, up, f=activation: f(gate) * up, x, up)
        calls[name] = [x, up, *options], product
        calls[f"{name}_backward"] = [x, up, grad, *options], pull_back(grad)
    rstd = ((x + up).square().mean(-1, keepdim=True) + 0.1).rsqrt()
    normed, pull_back = torch.func.vjp(lambda x, w: aten.rms_norm(x, [24], w, 0.1), x + up, weight)
    calls["add_rms_norm"] = [x, weight, up, "float32", 0.1], (normed, x + up, rstd)
    of_x, of_weight = pull_back(grad)
    calls["add_rms_norm_backward"] = (
        [x + up, weight, up, grad, rstd, None, True],
        (of_x + up, of_weight),
    )
    return calls


@pytest.mark.parametrize("each", added, ids=lambda each: f"{each.op}-{each.kernel.package.name}")
def test_a_single_pass_is_atens(each):
    skip_without(each)
    if each.kernel.package.name not in ("fla", "liger"):
        pytest.skip("its kernels are not Triton's")
    values, expected = passes_of_aten()[each.op]
    before = copy.deepcopy(values)
    assert each.supports(*values)
    found = [result for result in as_tuple(each(*values)) if result is not None]
    torch.testing.assert_close(found, list(as_tuple(expected)), rtol=1e-4, atol=1e-4)
    for one, other in zip(values, before, strict=True):
        assert not torch.is_tensor(one) or torch.equal(one, other), "it wrote to a tensor of ours"
