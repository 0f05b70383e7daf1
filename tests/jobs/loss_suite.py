"""What a job may do around the fused loss, against stock's. test_loss.py runs this."""

import contextlib
import ctypes
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.autograd.graph import saved_tensors_hooks
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import simmer

DEVICE = os.environ["SIMMER_DEVICES"]
ROWS, CLASSES = 72, 1001
torch.manual_seed(0)
DATA = torch.randn(ROWS, CLASSES).to(DEVICE)
LABELS = torch.randint(900, (ROWS,)).to(DEVICE)
LABELS[::7] = -100
WEIGHT = torch.rand(CLASSES).to(DEVICE) + 0.5
REDUCTIONS = ("none", "mean", "sum")


def stock(logits, labels=LABELS, weight=None, reduction="mean", label_smoothing=0.0):
    """The composite's own kernel, which no hook stands in front of."""
    return torch.ops.aten.cross_entropy_loss.default.decompose(
        logits, labels, weight, REDUCTIONS.index(reduction), -100, label_smoothing
    )


def wide_stock(logits, **options):
    return stock(logits.float(), **options)


@contextlib.contextmanager
def served():
    before = simmer.stats()["replaced_calls"]
    yield
    assert simmer.stats()["replaced_calls"] > before


def fused(logits, labels=LABELS, **options):
    with served():
        return F.cross_entropy(logits, labels, **options)


def fused_op(logits, labels=LABELS, **options):
    with served():
        return simmer.ops.cross_entropy(logits, labels, **options)


each_loss = pytest.mark.parametrize("loss", [fused, fused_op])


def gradient_of(function, data=DATA):
    x = data.clone().requires_grad_()
    function(x).sum().backward()
    return x.grad


def assert_close(ours, expected):
    largest = expected.nan_to_num(0, 0, 0).abs().max().item()
    torch.testing.assert_close(ours, expected, rtol=1e-4, atol=1e-6 * largest, equal_nan=True)


def unseen_alias(tensor):
    """The same memory under another storage and version, as a Triton kernel or NumPy has it."""
    return torch.from_dlpack(tensor.detach())


def all_reduce(logits):
    store = dist.HashStore()

    def rank(index, tensor):
        dist.ProcessGroupGloo(store, index, 2).allreduce([tensor]).wait()

    with ThreadPoolExecutor(2) as ranks:
        list(ranks.map(rank, (0, 1), (logits.detach(), 10 * DATA)))


WRITES = {
    "op": lambda logits: logits.div_(3),
    "data": lambda logits: logits.data.fill_(torch.nan),
    "unseen": lambda logits: unseen_alias(logits).mul_(3),
    "version": torch.autograd.graph.increment_version,
    "all_reduce": all_reduce,
    "free": lambda logits: logits.untyped_storage().resize_(0),
    "share": lambda logits: logits.detach().share_memory_(),
}


def overwriting(loss, write, columns=None):
    def function(x):
        logits = x * 2
        value = loss(logits[:, columns] if columns else logits)
        write(logits)
        return value

    return function


@each_loss
@pytest.mark.parametrize("write", WRITES)
def test_the_job_may_overwrite_or_free_its_logits(loss, write):
    assert_close(gradient_of(overwriting(loss, WRITES[write])), gradient_of(lambda x: stock(x * 2)))


@each_loss
@pytest.mark.parametrize("columns", [slice(1, None), slice(0, 1000)], ids=["ragged", "whole"])
def test_the_logits_may_be_a_view(loss, columns):
    data = F.pad(DATA, (0, 7))
    ours, expected = (
        gradient_of(overwriting(each, WRITES["unseen"], columns), data) for each in (loss, stock)
    )
    assert_close(ours, expected)


class ZLoss(torch.autograd.Function):
    """Writes its gradient over its input, as fused kernels do to save memory."""

    @staticmethod
    def forward(context, logits):
        context.save_for_backward(logits)
        return logits.logsumexp(1).square().mean()

    @staticmethod
    def backward(context, cotangent):
        (logits,) = context.saved_tensors
        gradient = logits.softmax(1) * logits.logsumexp(1, True) * (2 * cotangent / len(logits))
        return unseen_alias(logits).copy_(gradient)


@each_loss
def test_another_backward_pass_may_overwrite_the_logits(loss):
    def with_z_loss(each):
        return gradient_of(lambda x: each(logits := x * 2) + 1e-3 * ZLoss.apply(logits))

    assert_close(with_z_loss(loss), with_z_loss(stock))


@each_loss
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_may_overwrite_the_logits(loss, reentrant):
    def checkpointed(each):
        # What follows the loss keeps a recomputation from ending before the write.
        function = overwriting(each, WRITES["unseen"])
        return gradient_of(
            lambda x: checkpoint(lambda y: function(y).square(), x, use_reentrant=reentrant)
        )

    assert_close(checkpointed(loss), checkpointed(stock))


def test_a_loss_keeps_nothing_of_a_larger_tensor_alive():
    x = DATA.clone().requires_grad_()
    logits = x.unsqueeze(1).repeat(1, 16, 1)
    storage = StorageWeakRef(logits.untyped_storage())
    values = [each(logits[:, -1]) for each in (fused, fused_op)]
    del logits
    assert storage.expired()
    assert_close(torch.autograd.grad(sum(values), x)[0], 2 * gradient_of(stock))


@pytest.mark.skipif(DEVICE == "cpu", reason="only a GPU's allocator records its peak")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("around", [contextlib.nullcontext, FlopCounterMode])
def test_the_peak_is_at_most_stocks(dtype, around):
    def peak(loss):
        x = torch.randn(256, 16384, device=DEVICE, dtype=dtype, requires_grad=True)
        labels = LABELS.repeat(4)[:256]
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with torch.autocast(DEVICE, torch.bfloat16):
            total = sum(loss(x.unsqueeze(1).repeat(1, 16, 1)[:, -1], labels) for _ in range(12))
        with around():
            total.backward()
        return torch.cuda.max_memory_allocated() - before

    records = 12 * 2**13
    assert peak(fused) <= peak(stock) + records


def test_pending_losses_cost_other_ops_nothing():
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))

    def ops_are_observed():
        """Asks what the dispatcher asks. An empty answer leaves the buffer zero."""
        answer, scope_of_ops = ctypes.create_string_buffer(1024), 0
        library["_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE"](answer, scope_of_ops)
        return any(answer.raw)

    with torch.profiler.profile(acc_events=True):
        assert ops_are_observed()
    pending = fused(DATA.clone().requires_grad_())
    assert not ops_are_observed()
    pending.backward()


@each_loss
def test_the_backward_pass_alone_may_run_under_a_mode(loss):
    x = DATA.clone().requires_grad_()
    value = loss(x)
    with FlopCounterMode(display=False):
        value.backward()
    assert_close(x.grad, gradient_of(stock))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_may_fork_while_losses_are_pending():
    x = DATA.clone().requires_grad_()
    total = sum(fused(x) for _ in range(64))
    done = threading.Event()

    def call_ops():
        # One long call of many ops, since a fork holds the GIL.
        tensors = list(torch.ones(20000, 1))
        while not done.is_set():
            torch._foreach_neg_(tensors)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(call_ops)
        try:
            for _ in range(4):
                loader = DataLoader(range(2), 2, num_workers=1, timeout=60)
                assert [batch.tolist() for batch in loader] == [[0, 1]]
        finally:
            done.set()
    total.backward()
    assert_close(x.grad, 64 * gradient_of(stock))


def in_bf16():
    return saved_tensors_hooks(
        lambda saved: (saved.dtype, saved.bfloat16() if saved.is_floating_point() else saved),
        lambda packed: packed[1].to(packed[0]),
    )


@pytest.mark.parametrize(("loss", "definition"), [(fused, stock), (fused_op, wide_stock)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("hooks", [in_bf16, torch.autograd.graph.save_on_cpu])
def test_what_hooks_store_is_as_precise_as_stocks(loss, definition, dtype, hooks):
    data = (3 * DATA - 100).to(dtype)
    truth = gradient_of(lambda x: stock(x, reduction="sum"), data.double())

    def error(each):
        with hooks():
            return (gradient_of(lambda x: each(x, reduction="sum"), data) - truth).norm()

    assert error(loss) <= 2 * error(definition)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_hooks_get_and_return_the_tensors_of_stock(reduction, weighted, smoothing, dtype):
    weight = WEIGHT.to(dtype) if weighted else None
    options = {"weight": weight, "reduction": reduction, "label_smoothing": smoothing}

    def traffic(loss):
        packed, unpacked = [], []

        def pack(saved):
            packed.append(saved.detach())
            return len(packed) - 1

        with saved_tensors_hooks(pack, lambda index: unpacked.append(index) or packed[index]):
            # The CPU's autocast widens the operands before either loss sees them.
            autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")
            gradient = gradient_of(autocast(lambda x: loss(x, **options)), DATA.to(dtype))
        return packed, sorted(unpacked), gradient

    (*ours, gradient), (*expected, expected_gradient) = traffic(fused), traffic(stock)
    share = 2 * torch.finfo(dtype).eps
    torch.testing.assert_close(ours, expected, rtol=share, atol=0)
    assert (gradient - expected_gradient).norm() <= 4 * share * expected_gradient.norm()


@pytest.mark.parametrize("loss", [F.cross_entropy, simmer.ops.cross_entropy])
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("mode_is_first", [False, True])
def test_a_mode_around_one_pass_of_a_checkpoint(loss, smoothing, mode_is_first):
    def function(x, loss=loss):
        return loss(x * 2, LABELS, label_smoothing=smoothing).square()

    x = DATA.clone().requires_grad_()
    passes = [contextlib.nullcontext(), FlopCounterMode(display=False)]
    with served():
        with passes.pop(mode_is_first):
            value = checkpoint(function, x, use_reentrant=False)
        with passes.pop():
            value.backward()
    assert_close(x.grad, gradient_of(lambda x: function(x, stock)))


@each_loss
@pytest.mark.parametrize("hooks", [contextlib.nullcontext, torch.autograd.graph.save_on_cpu])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_retained_graphs_and_second_derivatives(loss, hooks, smoothing):
    def derivatives(each):
        x = DATA.clone().requires_grad_()
        with hooks():
            value = overwriting(lambda y: each(y, label_smoothing=smoothing), WRITES["unseen"])(x)
        (retained,) = torch.autograd.grad(value, x, retain_graph=True)
        (differentiable,) = torch.autograd.grad(value, x, create_graph=True)
        (second,) = torch.autograd.grad(differentiable, x, DATA, retain_graph=True)
        (last,) = torch.autograd.grad(value, x)
        return retained, differentiable, last, second

    for pair in zip(derivatives(loss), derivatives(stock), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_ignored_row_gets_nan_only_where_stock_gives_it(create_graph):
    x = DATA.clone()
    x[0, 3], x[7] = torch.nan, -torch.inf
    x.requires_grad_()
    torch.full_like(x, torch.nan)  # the next allocation is likely to get this memory
    assert_close(
        *(torch.autograd.grad(each(x), x, create_graph=create_graph)[0] for each in (fused, stock))
    )


@pytest.mark.parametrize("options", [{}, {"weight": WEIGHT, "label_smoothing": 0.1}])
def test_compiled_autograd_runs_the_backward_pass(options):
    compiler = torch.compile(backend="aot_eager", fullgraph=True)
    for data in DATA, DATA.flip(0):
        x = data.clone().requires_grad_()
        value = fused(x, **options)
        with torch._dynamo.compiled_autograd._enable(compiler):
            value.backward()
        assert_close(x.grad, gradient_of(lambda x: stock(x, **options), data))


@each_loss
@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("masked", [slice(1000, None), slice(900, None), slice(0, 450)])
def test_masked_logits_overflow_where_stocks_do(loss, reduction, smoothing, masked):
    data = DATA.clone()
    data[:, masked] = torch.finfo(data.dtype).min
    options = {"reduction": reduction, "label_smoothing": smoothing}
    torch.testing.assert_close(loss(data, **options), stock(data, **options))
    assert_close(*(gradient_of(lambda x, f=f: f(x, **options), data) for f in (loss, stock)))


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_fp16_log_probabilities_overflow_where_stocks_do(smoothing):
    if smoothing and DEVICE == "cpu":
        pytest.skip("stock serves fp16 smoothing, except under a GPU's autocast")
    data = DATA.half()
    data[::2] += 20
    data[:, :450] = torch.finfo(data.dtype).min
    options = {"reduction": "none", "label_smoothing": smoothing}
    with torch.autocast(DEVICE, torch.float16, enabled=smoothing > 0):
        expected = stock(data, **options)
        assert expected.isinf().any()
        assert torch.equal(fused(data, **options).isinf(), expected.isinf())
    torch.testing.assert_close(fused_op(data, **options), wide_stock(data, **options))
