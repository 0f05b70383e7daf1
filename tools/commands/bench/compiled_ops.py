"""Times torch.compile's kernels for `simmer bench --compiled`.

Takes a device and cases, each "OP CASE". Prints "INDEX MICROSECONDS" for every case for which
torch.compile writes kernels of its own; products, convolutions and attention go to stock's.
"""

import contextlib
import os
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

os.environ["SIMMER_MODE"] = "off"  # before torch can load Simmer

import torch

aten = torch.ops.aten
Function = Callable[..., Any]

LAPS = 15
# About a millisecond, in which the host gets ahead of the GPU.
LEAD_IN_CYCLES = 2_000_000
EPS = 1e-3
NUMBER = 0.7
DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "bf16": torch.bfloat16,
    "f16": torch.float16,
    "i64": torch.int64,
    "i32": torch.int32,
    "i16": torch.int16,
    "i8": torch.int8,
    "u8": torch.uint8,
    "bool": torch.bool,
}
TENSOR = re.compile(r"(\w+)\[([\d,]*)\](?::\[([\d,]*)\])?(?:@(\d+))?")


def make_tensor(word: str, device: str) -> torch.Tensor:
    match = TENSOR.fullmatch(word)
    if match is None:
        raise ValueError(f"'{word}' does not describe a tensor")
    dtype = DTYPES[match[1]]
    sizes = [int(size) for size in re.findall(r"\d+", match[2])]
    strides = list(torch.empty(sizes, device="meta").stride())
    if match[3]:
        strides = [int(stride) for stride in match[3].split(",")]
    offset = int(match[4] or 0) // dtype.itemsize
    span = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    memory = torch.empty(offset + span, dtype=dtype, device=device)
    memory = memory.normal_() if dtype.is_floating_point else memory.random_(2)
    return memory.as_strided(sizes, strides, offset)


class Case:
    def __init__(self, line: str, device: str) -> None:
        self.op, *words = line.split()
        self.attributes: dict[str, int] = defaultdict(int)
        self.to: torch.dtype | None = None
        self.inputs: list[Any] = []
        self.destinations: list[torch.Tensor] = []
        operands = self.inputs
        for word in words:
            if word == "->":
                operands = self.destinations
            elif word.startswith("to="):
                self.to = DTYPES[word.removeprefix("to=")]
            elif "=" in word:
                name, value = word.split("=")
                self.attributes[name] = int(value)
            elif word.startswith("#"):
                operands.append(self.inputs[int(word[1:])])
            elif word != "exact":
                operands.append(None if word == "none" else make_tensor(word, device))


def norm(case: Case) -> Function:
    x, groups = case.inputs[0], case.attributes["groups"]
    mask = [bool(case.attributes["mask"] >> bit & 1) for bit in range(3)]
    shape = list(x.shape[-case.attributes["dims"] :])
    planes = (x.size(0), x.size(1), x[0, 0].numel(), groups)
    functions: dict[str, Function] = {
        "layer_norm": lambda x, w, b: aten.native_layer_norm(x, shape, w, b, EPS),
        "layer_norm_backward": lambda x, w, b, grad, mean, rstd: aten.native_layer_norm_backward(
            grad, x, shape, mean, rstd, w, b, mask
        ),
        "rms_norm": lambda x, w, _: aten._fused_rms_norm(x, shape, w, EPS),
        "rms_norm_backward": lambda x, w, _, grad, _mean, rstd: aten._fused_rms_norm_backward(
            grad, x, shape, rstd, w, mask[:2]
        ),
        "group_norm": lambda x, w, b: aten.native_group_norm(x, w, b, *planes, EPS),
        "group_norm_backward": lambda x, w, grad, mean, rstd: aten.native_group_norm_backward(
            grad, x, mean, rstd, w, *planes, mask
        ),
        "batch_norm": lambda *operands: aten.native_batch_norm(*operands, True, 0.1, EPS),
        "batch_norm_backward": lambda x, w, grad, mean, rstd: aten.native_batch_norm_backward(
            grad, x, w, None, None, mean, rstd, True, EPS, mask
        ),
    }
    return functions[case.op]


def softmax(case: Case) -> Function:
    widens = bool(case.attributes["half_to_float"])
    if case.op.endswith("_backward"):
        backward = getattr(aten, f"_{case.op}_data")
        return lambda grad, y: backward(grad, y, -1, torch.float16 if widens else grad.dtype)
    forward = getattr(aten, f"_{case.op}")
    return lambda x: forward(x, -1, widens)


def reduction(case: Case) -> Function:
    dims = [dim for dim in range(case.inputs[0].dim()) if case.attributes["dims"] >> dim & 1]
    keepdim, reduce = bool(case.attributes["keepdim"]), getattr(torch, case.op)
    dtype = torch.float32 if case.attributes["to_float"] else None
    return lambda x: reduce(x, dims, keepdim, dtype=dtype)


def cross_entropy(case: Case) -> Function:
    logits, labels, _ = case.inputs
    labels.random_(logits.size(1))
    logits.requires_grad_(bool(case.attributes["grad"]))
    dtype = torch.float32 if case.attributes["autocast"] else logits.dtype
    how, ignored = case.attributes["reduction"], case.attributes["ignore"]
    smoothing = 0.1 * case.attributes["smoothed"]
    return lambda x, y, w: aten.cross_entropy_loss(
        x.to(dtype), y, None if w is None else w.to(dtype), how, ignored, smoothing
    )


def embedding(case: Case) -> Function:
    rows, padding = case.attributes["rows"], case.attributes["padding"]
    case.inputs[1].random_(rows)
    return lambda grad, indices: aten.embedding_dense_backward(grad, indices, rows, padding, False)


def pooling(case: Case) -> Function:
    names = [("height", "width"), ("stride_down", "stride_across"), ("pad_down", "pad_across")]
    window = [[case.attributes[name] for name in pair] for pair in names]
    ceil, counts_pad = bool(case.attributes["ceil"]), bool(case.attributes["counts_pad"])
    if case.op == "avg_pool2d_backward":
        return lambda grad, x: aten.avg_pool2d_backward(grad, x, *window, ceil, counts_pad, None)
    case.inputs[2].copy_(aten.max_pool2d_with_indices(case.inputs[1], *window, 1, ceil)[1])
    return lambda grad, x, indices: aten.max_pool2d_with_indices_backward(
        grad, x, *window, [1, 1], ceil, indices
    )


def rearrangement(case: Case) -> Function:
    named = case.attributes
    dims = [named["dim"], named["second_dim"]]
    if case.op == "cat":
        return lambda *parts: torch.cat(parts, dims[0])
    shifts = [named["shift"], named["second_shift"]]
    turns = 2 if shifts[1] else 1
    return lambda x: x.roll(shifts[:turns], dims[:turns])


def formula(op: str) -> Function:
    if op == "copy":
        return lambda x: x
    if op == "masked_fill":
        return lambda x, mask: x.masked_fill(mask, NUMBER)
    if op == "threshold_backward":
        return lambda x, grad: aten.threshold_backward(grad, x, 0)
    found: Function = getattr(aten, op)
    return found


def pointwise(case: Case) -> Function:
    named = case.attributes
    options: dict[str, Any] = {"approximate": "tanh"} if named["tanh"] else {}
    options |= {"alpha": NUMBER} if named["scaled"] else {}
    number = [NUMBER] if case.op in ("add", "sub", "mul", "div") and len(case.inputs) == 1 else []
    op = formula(case.op)
    if not case.destinations:
        return lambda *operands: op(*operands, *number, **options)
    destination = case.destinations[0]
    return lambda *operands: destination.copy_(op(*operands, *number, **options))


def activation(case: Case) -> Function:
    name = case.op.removesuffix("_backward")
    options = {"approximate": "tanh"} if case.attributes["tanh"] else {}
    value, slope = aten.gelu, aten.gelu_backward
    if name == "swiglu":
        value, slope = aten.silu, aten.silu_backward

    def gated(x: Any, other: Any, grad: Any = None) -> Any:
        if grad is None:
            return value(x, **options) * other
        return slope(grad * other, x, **options), grad * value(x, **options)

    def biased(x: Any, bias: Any, grad: Any = None) -> Any:
        x = x if bias is None else x + bias.to(x.dtype)
        return value(x, **options) if grad is None else slope(grad, x, **options)

    return biased if name == "bias_gelu" else gated


def rope(case: Case) -> Function:
    def turned(x: Any) -> Any:
        first, second = x.chunk(2, -1)
        return torch.cat([-second, first], -1)

    if case.op == "rope":
        return lambda x, cos, sin: (x * cos + turned(x) * sin).to(x.dtype).contiguous()
    return lambda grad, cos, sin: (grad * cos - turned(grad * sin)).to(grad.dtype).contiguous()


def add_rms_norm(case: Case) -> Function:
    to = case.to
    wants_weight = bool(case.attributes["weight_grad"])

    def forward(x: Any, weight: Any, addend: Any) -> Any:
        total = x if addend is None else (x + addend).to(x.dtype)
        rstd = (total.float().square().mean(1, True) + EPS).rsqrt()
        return (total * rstd * (1 if weight is None else weight)).to(to), total, rstd

    def backward(x: Any, weight: Any, addend: Any, grad: Any, rstd: Any) -> Any:
        normal, weighted = x * rstd, grad.float() * (1 if weight is None else weight)
        of_x = (weighted - normal * (weighted * normal).mean(1, True)) * rstd
        of_x = of_x if addend is None else of_x + addend
        of_weight = (grad * normal).sum(0).to(weight.dtype) if wants_weight else None
        return of_x.to(x.dtype), of_weight, None if to is None else of_x.to(to)

    return forward if case.op == "add_rms_norm" else backward


BUILDERS: dict[str, Callable[[Case], Function]] = {
    r"(layer|rms|group|batch)_norm(_backward)?": norm,
    r"(log_)?softmax(_backward)?": softmax,
    r"(swiglu|geglu|bias_gelu)(_backward)?": activation,
    r"rope(_backward)?": rope,
    r"add_rms_norm(_backward)?": add_rms_norm,
    r"sum|mean": reduction,
    r"cross_entropy_loss": cross_entropy,
    r"embedding_backward": embedding,
    r"(max|avg)_pool2d_backward": pooling,
    r"cat|roll": rearrangement,
    r"copy|add|sub|mul|div|where|masked_fill|neg|relu|threshold_backward": pointwise,
    r"(gelu|silu|tanh|sigmoid)(_backward)?": pointwise,
}


def launcher(
    line: str, device: str, compiler: Callable[[Function], Function]
) -> Callable[[], Any] | None:
    """Runs the case once, with its backward pass if it has one. None for an op left to stock."""
    op = line.split()[0]
    builder = next((found for names, found in BUILDERS.items() if re.fullmatch(names, op)), None)
    if builder is None:
        return None
    case = Case(line, device)
    function = compiler(builder(case))
    if not case.inputs[0].requires_grad:
        return lambda: function(*case.inputs)
    cotangent = torch.ones_like(function(*case.inputs))
    return lambda: torch.autograd.grad(function(*case.inputs), case.inputs[0], cotangent)


def reading_us(launch: Callable[[], Any], device: str) -> float:
    if device == "cpu":
        started = time.perf_counter()
        launch()
        return (time.perf_counter() - started) * 1e6
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(LEAD_IN_CYCLES)
    start.record()
    launch()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def compile_whole(function: Function) -> Function:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def time_us(line: str, device: str) -> float | None:
    with contextlib.redirect_stdout(sys.stderr):
        launch = launcher(line, device, compile_whole)
        if launch is None:
            return None
        launch()
        return statistics.median(reading_us(launch, device) for _ in range(LAPS))


def main() -> None:
    device, *lines = sys.argv[1:]
    for index, line in enumerate(lines):
        try:
            if microseconds := time_us(line, device):
                print(index, microseconds, flush=True)
        except Exception as error:  # one case that does not compile must not cost the others
            reason = str(error).strip().partition("\n")[0]
            print(f"simmer: torch.compile failed on {line}: {reason}", file=sys.stderr)


if __name__ == "__main__":
    main()
