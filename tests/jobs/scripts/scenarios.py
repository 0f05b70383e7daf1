"""One model, used in each of the ways that real jobs do, against its results in fp64.

usage: scenarios.py DEVICE forced|tuning GROUP
"""

import contextlib
import copy
import functools
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import torch
from common import DEVICE, repeat, report
from language_model import SEQUENCES, assert_near, gradients, make_batch, make_model
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import simmer

MODE, GROUP = sys.argv[2:]
IN_FP32, IN_16_BITS = 1e-4, 5e-2
# On the CPU its streams do nothing, which leaves the threads.
streams = torch.get_device_module(DEVICE)
scenarios = []


def scenario(group="anywhere", tolerance=IN_FP32, is_own_truth=False):
    """A scenario returns the plain gradients, unless its own results in fp64 are the truth."""

    def add(function):
        if group == GROUP:
            scenarios.append((function, function if is_own_truth else plain, tolerance))
        return function

    return add


def plain(model, batch):
    return gradients(model, model(*batch))


def accumulated(model):
    found = [parameter.grad for parameter in model.parameters()]
    model.zero_grad()
    return found


@contextlib.contextmanager
def on_side_stream():
    main, side = streams.current_stream(), streams.Stream()
    side.wait_stream(main)
    with streams.stream(side):
        yield
    main.wait_stream(side)


@scenario(tolerance=IN_16_BITS)
def autocast(model, batch):
    with torch.autocast(DEVICE, torch.bfloat16):
        loss = model(*batch)
    return gradients(model, loss)


@scenario(tolerance=IN_16_BITS)
def loss_scaling(model, batch):
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    for scale, overflows in (2.0**40, True), (2.0**12, False):
        scaler = torch.amp.GradScaler(DEVICE, init_scale=scale)
        with torch.autocast(DEVICE, torch.float16):
            loss = model(*batch)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (scaler.get_scale() < scale) == overflows, f"at a scale of {scale}"
        found = accumulated(model)
    return found


@scenario()
def accumulation(model, batch):
    for share in 0.25, 0.75:
        (model(*batch) * share).backward()
    return accumulated(model)


def checkpoints_in_flight(model, batch, **options):
    x, labels = batch
    losses = [checkpoint(model, x.clone().requires_grad_(), labels, **options) for _ in range(3)]
    for loss in losses:
        (loss / len(losses)).backward()
    return accumulated(model)


@scenario()
def reentrant_checkpoints(model, batch):
    return checkpoints_in_flight(model, batch, use_reentrant=True)


@scenario()
def non_reentrant_checkpoints(model, batch):
    return checkpoints_in_flight(model, batch, use_reentrant=False)


@scenario()
def selective_checkpoints(model, batch):
    kept = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    return checkpoints_in_flight(model, batch, use_reentrant=False, context_fn=kept)


@scenario()
def offloaded_activations(model, batch):
    with torch.autograd.graph.save_on_cpu():
        loss = model(*batch)
    return gradients(model, loss)


# Stock's fused attention has no second or forward derivative.
@scenario(is_own_truth=True)
def double_backward(model, batch):
    with sdpa_kernel(SDPBackend.MATH):
        loss = model(*batch)
    first = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
    return gradients(model, sum(gradient.square().sum() for gradient in first))


@scenario(is_own_truth=True)
def function_transforms(model, batch):
    def loss(parameters, *arguments):
        return torch.func.functional_call(model, parameters, arguments)

    parameters = {name: parameter.detach() for name, parameter in model.named_parameters()}
    samples = [tensor[:4].unsqueeze(1) for tensor in batch]
    with sdpa_kernel(SDPBackend.MATH):
        whole = torch.func.grad(loss)(parameters, *batch)
        each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(parameters, *samples)
        _, slope = torch.func.jvp(lambda values: loss(values, *batch), (parameters,), (whole,))
    return [*whole.values(), *each.values(), slope]


@scenario(is_own_truth=True)
def evaluation(model, batch):
    return [mode()(model)(*batch) for mode in (torch.no_grad, torch.inference_mode)]


@scenario()
def anomaly_detection(model, batch):
    with torch.autograd.set_detect_anomaly(True):
        return plain(model, batch)


@scenario(is_own_truth=True)
def dispatch_mode(model, batch):
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        found = plain(model, batch)
    return [*found, torch.tensor(float(counter.get_total_flops()))]


@scenario()
def profiler(model, batch):
    activities = torch.profiler.supported_activities()
    with torch.profiler.profile(activities=activities, record_shapes=True, acc_events=True) as ops:
        found = plain(model, batch)
    assert sum(event.name == "aten::addmm" for event in ops.events()) == 2
    return found


@scenario()
def dirty_memory(model, batch):
    dirt = [torch.full((1 << bits,), torch.nan, device=DEVICE) for bits in [*range(6, 20)] * 4]
    if DEVICE == "cuda":
        dirt.append(torch.full((1 << 28,), torch.nan, device=DEVICE))
    del dirt
    return plain(model, batch)


@scenario(is_own_truth=True)
def accumulating_ops_on_views(model, batch):
    """A trial that ran on the job's own tensors would add its share twice."""
    x = batch[0]
    queries = x.unflatten(-1, (-1, 16))[..., :8].flatten(0, 1).transpose(0, 1)
    products = queries.new_zeros(len(queries), 8, 8)
    total = x.new_zeros(x.shape[-1], x.shape[-1])
    mean, variance = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
    for _ in range(20):
        products.baddbmm_(queries.mT, queries)
        total.addmm_(x.flatten(0, 1).T, x.flatten(0, 1))
        torch.nn.functional.batch_norm(x + 1, mean, variance, training=True, momentum=0.01)
    return [products, total, mean, variance]


@scenario()
def threads_and_streams(model, batch):
    def work(_):
        with on_side_stream():
            return plain(model, batch)

    with ThreadPoolExecutor(3) as threads:
        return [sum(parts) / 3 for parts in zip(*threads.map(work, range(3)), strict=True)]


@scenario()
def busy_second_stream(model, batch):
    """As overlapping collectives keep it."""
    done = threading.Event()

    def keep_busy():
        with on_side_stream():
            bucket = torch.zeros(1 << (27 if DEVICE == "cuda" else 16), device=DEVICE)
            while not done.is_set():
                for _ in range(20):
                    bucket.cos_()
                bucket[0].item()

    with ThreadPoolExecutor(1) as thread:
        busy = thread.submit(keep_busy)
        try:
            return [plain(model, batch) for _ in range(4)][-1]
        finally:
            done.set()
            busy.result()


def product_in_worker(sizes):
    return torch.ones(8, sizes[0]).mm(torch.ones(sizes[0], 4)).sum()


@scenario()
def forked_data_loader(model, batch):
    sizes = 16, 32
    loader = DataLoader(
        sizes, collate_fn=product_in_worker, num_workers=2, multiprocessing_context="fork"
    )
    for size, total in zip(sizes, loader, strict=True):
        assert total == 32 * size
        found = plain(model, batch)
    return found


@functools.cache
def compiled(model, mode):
    return torch.compile(model, mode=mode, fullgraph=True, dynamic=False)


@scenario("compiled")
def inductor(model, batch):
    return gradients(model, compiled(model, "default")(*batch))


@scenario("graphs")
def reduce_overhead(model, batch):
    torch.compiler.cudagraph_mark_step_begin()
    return [found.clone() for found in gradients(model, compiled(model, "reduce-overhead")(*batch))]


@scenario("graphs")
def captured_step(model, batch):
    x, labels = batch[0].flip(0), batch[1]
    with on_side_stream():
        for _ in range(3):
            plain(model, (x, labels))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="global"):
        found = plain(model, (x, labels))
    graph.replay()
    x.copy_(batch[0])
    graph.replay()
    results = [gradient.clone() for gradient in found]
    torch.cuda.current_stream().synchronize()  # before the graph's memory goes
    return results


def on_second_gpu(model, batch, current):
    with torch.cuda.device(current):
        found = plain(copy.deepcopy(model).cuda(1), [tensor.cuda(1) for tensor in batch])
        assert torch.cuda.current_device() == current
    return found


@scenario("two_gpus")
def second_gpu_as_the_current_one(model, batch):
    return on_second_gpu(model, batch, current=1)


@scenario("two_gpus")
def second_gpu_beside_the_current_one(model, batch):
    return on_second_gpu(model, batch, current=0)


def check(function, truth, tolerance, batch):
    model = make_model()
    truths = truth(make_model().double(), (batch[0].double(), batch[1]))
    before = simmer.stats()
    if MODE == "forced":
        for _ in range(3):
            assert_near(function(model, batch), truths, tolerance)
        assert simmer.stats()["replaced_calls"] > before["replaced_calls"], "nothing left stock"
        return

    def step():
        assert_near(function(model, batch), truths, tolerance)
        for _ in range(4):  # or the ops of a slow scenario would not repay a trial
            plain(model, batch)

    # The second trial begins only once the first has run from start to end.
    repeat(step, until=lambda stats: stats["trials"] >= before["trials"] + 2)


outcomes = {}
for index, (function, truth, tolerance) in enumerate(scenarios):
    try:
        # New shapes, so that there is something to tune.
        check(function, truth, tolerance, make_batch(sequences=SEQUENCES + index))
        outcomes[function.__name__] = "passed"
    except Exception:
        outcomes[function.__name__] = traceback.format_exc()
report(outcomes=outcomes)
