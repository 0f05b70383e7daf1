"""Gives the GPU work in every way that a job does, and prints what the gate saw of each."""

import collections
import ctypes
import importlib.util
import json
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F

WITNESS, *EXTENSIONS = sys.argv[1:]

# These are bound, and this pointer is taken, before the gate opens.
extensions = [ctypes.CDLL(path) for path in EXTENSIONS]
early_memset = ctypes.CDLL("libcuda.so.1").cuMemsetD8_v2
witness = ctypes.CDLL(WITNESS)
witness.witness_report.restype = ctypes.c_char_p
assert witness.witness_start() == 0


def randn(*sizes, dtype=torch.bfloat16):
    return torch.randn(sizes, device="cuda", dtype=dtype, requires_grad=True)


def train(model, batch, **options):
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    for _ in range(3):
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch.pin_memory().cuda(non_blocking=True)).float().square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def transformer():
    layer = torch.nn.TransformerEncoderLayer(256, 4, batch_first=True)
    return torch.nn.Sequential(torch.nn.Embedding(1000, 256), layer).cuda()


def tokens():
    return torch.randint(1000, (8, 128))


def convolutional():
    nn = torch.nn
    layers = nn.Conv2d(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3, groups=64)
    for layout in torch.contiguous_format, torch.channels_last:
        model = nn.Sequential(*layers, nn.Conv2d(64, 128, 3)).to("cuda", memory_format=layout)
        train(model, torch.randn(16, 3, 64, 64), fused=True)
    rnn = nn.LSTM(64, 64).cuda()
    rnn(randn(16, 8, 64, dtype=torch.float32))[0].sum().backward()


def attention():
    backends = torch.nn.attention.SDPBackend
    for backend in backends.CUDNN_ATTENTION, backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION:
        with torch.nn.attention.sdpa_kernel(backend):
            F.scaled_dot_product_attention(*[randn(2, 4, 256, 64)] * 3).sum().backward()


def libraries():
    for dtype in torch.bfloat16, torch.float32, torch.float64:
        F.linear(*(randn(*sizes, dtype=dtype) for sizes in [(64, 8192), (72, 8192), (72,)]))
        torch.bmm(randn(4, 512, 512, dtype=dtype), randn(4, 512, 512, dtype=dtype))
    x = torch.randn(256, 256, device="cuda")
    torch.fft.fft2(x), torch.linalg.inv(x), torch.linalg.qr(x), x.to_sparse_csr() @ x, x.sort()


def data_parallel():
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    train(torch.nn.parallel.DistributedDataParallel(transformer()), tokens())
    x = torch.ones(1 << 16, device="cuda")
    dist.all_reduce(x, dist.ReduceOp.AVG)
    dist.all_gather_into_tensor(torch.empty_like(x), x)
    dist.destroy_process_group()


def compiled():
    torch.compile(lambda x: (x.sin() + 1).sum())(randn(4096)).backward()


def graph():
    x, captured = torch.ones(1024, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        x.mul_(2).add_(1)
    captured.replay()


def cupy_kernels():
    import cupy

    (cupy.arange(1024.0) * 2).sum().get()


def extension_kernels():
    x, stream = torch.zeros(32, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    for extension in extensions:
        assert extension.launch(*map(ctypes.c_void_p, [x.data_ptr(), stream.cuda_stream])) == 0


def early_pointer():
    x = torch.empty(32, device="cuda")
    assert early_memset(ctypes.c_void_p(x.data_ptr()), 1, ctypes.c_size_t(128)) == 0


def control():
    witness.witness_blind(1)
    torch.ones(8, device="cuda")
    witness.witness_blind(0)


sources = [lambda: train(transformer(), tokens()), convolutional, attention, libraries]
sources[0].__name__ = "training"
sources += [data_parallel, compiled, graph, early_pointer, control]
sources += [cupy_kernels] if importlib.util.find_spec("cupy") else []
sources += [extension_kernels] if extensions else []
outcomes = {}
for source in sources:
    source()
    torch.cuda.synchronize()
    lines = [line.split(" ", 1) for line in witness.witness_report().decode().splitlines()]
    outcomes[source.__name__] = {
        "seen": sum(verdict == "seen" for verdict, _ in lines),
        "unseen": collections.Counter(name for verdict, name in lines if verdict != "seen"),
    }
print(json.dumps(outcomes))
