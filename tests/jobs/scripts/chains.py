"""Jobs whose ops form chains. Each prints what must not depend on whether they are fused."""

import ctypes
import hashlib
import sys
import time

import torch
from common import DEVICE, repeat, report

import simmer

optim = torch.optim


def digest(tensors):
    flat = torch.cat([each.detach().flatten().float() for each in tensors])
    return hashlib.sha256(flat.cpu().numpy().tobytes()).hexdigest()


def kernels_of(step):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    return sorted({each.key for each in profile.key_averages() if each.key.startswith("chain_")})


def optimizers():
    """With more tensors than one launch takes, and some that are ragged or misaligned."""
    makers = {
        "sgd": lambda weights: optim.SGD(weights, 0.1, 0.9, weight_decay=0.01, nesterov=True),
        "adam": lambda weights: optim.Adam(weights, weight_decay=0.01, amsgrad=True, maximize=True),
        "adamw": optim.AdamW,
        "rmsprop": lambda weights: optim.RMSprop(weights, momentum=0.9),
        "plain_adamw": lambda weights: optim.AdamW(weights[:8], foreach=False),
    }
    outcomes, fused = {}, {}
    for name, make in makers.items():
        for dtype in torch.float32, torch.bfloat16:
            torch.manual_seed(0)
            weights = [torch.randn(5 + 37 * i, device=DEVICE, dtype=dtype) for i in range(150)]
            weights += [torch.randn(300_001, device=DEVICE, dtype=dtype)[1:].detach()]
            averages = [each.clone() for each in weights]
            optimizer, before = make(weights), simmer.stats()["fused_calls"]
            for _ in range(6):
                for each in weights:
                    each.grad = torch.randn_like(each)
                # On an idle GPU, a slow host's chains would be launched before they are whole.
                torch.cuda._sleep(200_000_000)
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                torch._foreach_lerp_(averages, weights, 0.01)
            state = [value for each in optimizer.state.values() for value in each.values()]
            tensors = [each for each in weights + averages + state if each.dim() > 0]
            outcomes[f"{name} {dtype}"] = (
                digest(tensors),
                [each._version for each in tensors[:2] + tensors[-3:]],
            )
            fused[f"{name} {dtype}"] = simmer.stats()["fused_calls"] - before
    report(outcomes=outcomes, fused=fused)


def written_out_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, 3.0))))


def make_step():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(1024, 1024, device=DEVICE) for _ in range(3)]
    weights = [each for layer in layers for each in layer.parameters()]
    optimizer, batch = optim.AdamW(weights), torch.randn(4096, 1024, device=DEVICE)

    def step():
        x = batch
        with torch.autocast(DEVICE, torch.bfloat16):
            for layer in layers:
                x = x + written_out_gelu(layer(x))
        x.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step, weights


def training():
    step, weights = make_step()
    for _ in range(5):
        step()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(5):
        step()
    peak = torch.cuda.max_memory_allocated()

    x, graph = torch.linspace(-3, 3, 4096, device=DEVICE), torch.cuda.CUDAGraph()
    for _ in range(4):
        written_out_gelu(x).sum()
    with torch.cuda.graph(graph):
        y = written_out_gelu(x)
    x.mul_(0.5).add_(1)
    graph.replay()
    report(outcomes=digest([*weights, y]), peak=peak, kernels=kernels_of(step))


def layers():
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    nn = torch.nn
    stem = nn.Sequential(
        nn.Conv2d(8, 256, 1), nn.BatchNorm2d(256), nn.ReLU(inplace=True), nn.Conv2d(256, 256, 1)
    )
    first, second, head = nn.Linear(256, 256), nn.Linear(256, 256), nn.Linear(256, 1001)
    norm = nn.LayerNorm(256)
    model = nn.ModuleList([stem, first, second, head, norm]).to(DEVICE)
    scale = torch.ones(256, device=DEVICE, requires_grad=True)
    weights = [*model.parameters(), scale]
    optimizer = optim.SGD(weights, 0.01)
    images = torch.randn(32, 8, 16, 16, device=DEVICE)
    labels = torch.randint(1001, (32 * 256,), device=DEVICE)

    def loss(penalizes):
        x = stem(images).flatten(2).mT.contiguous().float()
        x = x + nn.functional.dropout(first(x), 0.1)
        x = x + second(norm(x))
        x = scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))
        logits = head(x).float()
        shifted = nn.functional.pad(labels, (0, 1), value=-100)[1:].clone()
        entropy = nn.functional.cross_entropy(logits.view(-1, 1001), shifted)
        # The penalty's gradient comes right before the loss's, and is of the same size.
        return entropy + logits.square().mean() if penalizes else entropy

    def step(penalizes=False):
        with torch.autocast(DEVICE, torch.bfloat16):
            value = loss(penalizes)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()

    for index in range(14):
        step(penalizes=index < 5)
    outcomes = digest([*weights, *model.buffers()]), torch.rand(4, device=DEVICE).tolist()
    report(outcomes=outcomes, peak=torch.cuda.max_memory_allocated(), kernels=kernels_of(step))


def waiting():
    """A second stream waits for a held result, and the host makes no call that would launch it."""
    x, side, done = torch.zeros(4096, device=DEVICE), torch.cuda.Stream(), torch.cuda.Event()
    for _ in range(4):
        x.mul_(0).add_(1).sum().neg().item()
    wait = ctypes.CDLL("libcuda.so.1").cuStreamWaitValue32_v2
    bits_of_two, equal = 0x40000000, 1
    assert wait(*map(ctypes.c_void_p, [side.cuda_stream, x.data_ptr()]), bits_of_two, equal) == 0
    done.record(side)

    before = simmer.stats()["fused_calls"]
    x.mul_(0).add_(2)
    while not done.query():
        time.sleep(0.001)
    x.sum().neg()  # which has the held calls counted
    report(held=simmer.stats()["fused_calls"] - before)


def tuning():
    step, _ = make_step()
    repeat(step)
    report(kernels=kernels_of(step))


globals()[sys.argv[2]]()
