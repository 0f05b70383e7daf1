"""Prints the memory-bound calls of typical training jobs, as a case list for `simmer bench`."""

import math
import random
from collections.abc import Iterator

from sampling import image, line, print_sample, ragged, tensor

MOST_ELEMENTS = 3e8
HALVES = ["bf16"] * 3 + ["f16"]
MIXED = [*HALVES, "f32", "f32"]


def row_norm(op: str, dtype: str, rows: int, width: int) -> Iterator[str]:
    x, weight, rstd = tensor(dtype, rows, width), tensor(dtype, width), tensor("f32", rows, 1)
    bias, mean, mask = (weight, rstd, 7) if op == "layer_norm" else ("none", "none", 3)
    yield line(op, x, weight, bias, dims=1)
    yield line(f"{op}_backward", x, weight, bias, x, mean, rstd, dims=1, mask=mask)


def softmax(op: str, dtype: str, rows: int, width: int) -> Iterator[str]:
    if rows * width <= MOST_ELEMENTS:
        x = tensor(dtype, rows, width)
        yield line(op, x)
        yield line(f"{op}_backward", x, x)


def vocabulary(dtype: str, tokens: int, width: int, words: int) -> Iterator[str]:
    labels = tensor("i64", tokens)
    yield line("embedding_backward", tensor(dtype, tokens, width), labels, rows=words, padding=-1)
    yield from softmax("log_softmax", dtype, tokens, words)
    if tokens * words <= 3 * MOST_ELEMENTS:
        operands = (tensor(dtype, tokens, words), labels, "none")
        for reduction in (0, 1):
            yield line(
                "cross_entropy_loss",
                *operands,
                reduction=reduction,
                ignore=-100,
                autocast=dtype != "f32",
                grad=1,
            )


def block(rng: random.Random, tokens: int, width: int, activation: str) -> Iterator[str]:
    """What autocast, the residual stream, the heads and the MLP add to a transformer's products."""
    half = rng.choice(HALVES)
    wide, narrow = tensor("f32", tokens, width), tensor(half, tokens, width)
    inner, heads = tensor(half, tokens, 4 * width), (1, width // 32, tokens, 32)
    split = tensor(half, *heads, order=(0, 2, 1, 3))
    yield rng.choice([line("copy", wide, "->", narrow), line("copy", narrow, "->", wide)])
    yield rng.choice([line("add", wide, narrow), line("mul", wide, tensor("f32", tokens, 1))])
    yield rng.choice([line(activation, inner), line(f"{activation}_backward", inner, inner)])
    yield rng.choice(
        [line("copy", split, "->", tensor(half, *heads)), line("cat", *[narrow] * 3, dim=1)]
    )
    yield line("sum", rng.choice([narrow, inner]), dims=1, keepdim=1)
    yield line("mean", wide, dims=2, keepdim=1)


def resize(rng: random.Random, small: str, large: str, side: int, factor: int) -> Iterator[str]:
    op = rng.choice(["upsample_nearest2d", "upsample_bilinear2d"])
    yield line(op, small, height=side * factor, width=side * factor)
    yield line(f"{op}_backward", large, height=side, width=side)


def fused(rng: random.Random, tokens: int, width: int, gate: str) -> Iterator[str]:
    """The ops that `simmer.fuse` puts into a decoder."""
    half = rng.choice(HALVES)
    stream = rng.choice([half, "f32"])
    x, weight, branch = (
        tensor(stream, tokens, width),
        tensor(stream, width),
        tensor(half, tokens, width),
    )
    yield f"{line('add_rms_norm', x, weight, branch)} to={half}"
    operands = (x, weight, x, branch, tensor("f32", tokens, 1))
    cast = "" if stream == half else f" to={half}"
    yield f"{line('add_rms_norm_backward', *operands)}{cast} weight_grad=1"
    inner = tensor(half, tokens, width * rng.choice([2, 3, 4]))
    yield line(gate, inner, inner)
    yield line(f"{gate}_backward", inner, inner, inner)
    depth = rng.choice([64, 128])
    heads, table = tensor(half, 1, tokens, width // 64, depth), tensor(half, 1, tokens, 1, depth)
    yield line("rope", heads, table, table)
    yield line("rope_backward", heads, table, table)


def llm(rng: random.Random) -> Iterator[str]:
    width = rng.choice([576, 896, 1536, 2048, 3072, 4096, 5120, 8192])
    tokens, dtype = rng.choice([2048, 8192, ragged(rng, 128, 8192)]), rng.choice(MIXED)
    words = rng.choice([32000, 32001, 49152, 128256, 151936, 256000])
    yield from row_norm("rms_norm", dtype, tokens, width)
    yield from row_norm("rms_norm", dtype, tokens * width // 64, rng.choice([64, 128]))
    yield from vocabulary(dtype, tokens, min(width, 2048), words)
    yield from block(rng, tokens, width, "silu")
    yield from fused(rng, tokens, width, "swiglu")


def small_llm(rng: random.Random) -> Iterator[str]:
    width, dtype = rng.choice([256, 512, 640, 768, 1152, 2304]), rng.choice(MIXED)
    tokens = rng.choice([1024, 4096, 16384, ragged(rng, 512, 32768)])
    yield from row_norm("rms_norm", dtype, tokens, width)
    yield from fused(rng, tokens, width, "geglu")
    inner, bias = tensor(rng.choice(HALVES), tokens, 4 * width), tensor("f32", 4 * width)
    yield rng.choice(
        [line("bias_gelu", inner, bias), line("bias_gelu_backward", inner, bias, inner)]
    )


def bert(rng: random.Random) -> Iterator[str]:
    width, dtype = rng.choice([256, 384, 512, 768, 1024]), rng.choice(MIXED)
    length = rng.choice([128, 512, ragged(rng, 32, 512)])
    tokens = length * rng.choice([8, 16, 32, 64])
    yield from row_norm("layer_norm", dtype, tokens, width)
    yield from softmax("softmax", dtype, tokens * width // 64, length)
    yield from vocabulary(dtype, tokens, width, rng.choice([21128, 30522, 50257, 50265]))
    yield from block(rng, tokens, width, "gelu")


def vit(rng: random.Random) -> Iterator[str]:
    width, dtype = rng.choice([96, 192, 384, 768, 1024, 1280]), rng.choice(MIXED)
    images, length = rng.choice([16, 32, 64, 128]), rng.choice([49, 197, 257, 577])
    side = rng.choice([14, 28, 56])
    yield from row_norm("layer_norm", dtype, images * length, width)
    yield from softmax("softmax", dtype, images * length * width // 64, length)
    yield from block(rng, images * length, width, "gelu")
    windows = tensor(dtype, images, side, side, 96 * 56 // side)
    yield line("roll", windows, dim=1, shift=3, second_dim=2, second_shift=3)


def cnn(rng: random.Random) -> Iterator[str]:
    dtype, batch, last = rng.choice(MIXED), rng.choice([16, 32, 64, 128, 256]), rng.random() < 0.4
    side = rng.choice([7, 14, 28, 56, 112])
    channels = rng.choice([16, 24, 32, 40, 64]) * 112 // side

    def planes(extent: int, of: str = dtype) -> str:
        return image(of, batch, channels, extent, extent, channels_last=last)

    x, vector, cudnn = planes(side), tensor("f32", channels), dtype != "bf16"
    yield line("batch_norm", x, *[vector] * 4, "-> #3 #4", cudnn=cudnn)
    yield line("batch_norm_backward", x, vector, x, vector, vector, cudnn=cudnn, mask=7)
    halved, steps = (side + 1) // 2, {"stride_down": 2, "stride_across": 2}
    maxima = (planes(halved), x, planes(halved, "i64"))
    yield line("max_pool2d_backward", *maxima, height=3, width=3, pad_down=1, pad_across=1, **steps)
    yield line("max_pool2d", x, height=3, width=3, pad_down=1, pad_across=1, **steps)
    yield line("avg_pool2d_backward", planes(side // 2), x, height=2, width=2, **steps)
    yield rng.choice([line("mean", x, dims=12, keepdim=1), line("sum", x, dims=13)])
    yield rng.choice([line("threshold_backward", x, x), line("mul", x, planes(1))])


def diffusion(rng: random.Random) -> Iterator[str]:
    dtype, batch = rng.choice(MIXED), rng.choice([1, 2, 4, 8, 16, 32])
    side, width = rng.choice([(128, 256), (64, 320), (32, 640), (16, 1280), (8, 1280)])
    channels = width * rng.choice([1, 1, 2])
    x, vector = image(dtype, batch, channels, side, side), tensor(dtype, channels)
    statistic = tensor(dtype, batch, 32)
    yield line("group_norm", x, vector, vector, groups=32)
    yield line("group_norm_backward", x, vector, x, statistic, statistic, groups=32, mask=7)
    yield rng.choice(
        [line("cat", x, x, dim=1), line("add", x, image(dtype, batch, channels, 1, 1))]
    )
    yield rng.choice(list(row_norm("layer_norm", dtype, batch * side * side, width)))
    yield from resize(rng, image(dtype, batch, channels, side // 2, side // 2), x, side // 2, 2)


def segmentation(rng: random.Random) -> Iterator[str]:
    dtype, batch, last = rng.choice(MIXED), rng.choice([2, 4, 8, 16]), rng.random() < 0.5
    side, factor = rng.choice([16, 25, 32, 50, 64, 128]), rng.choice([2, 2, 4])
    channels = rng.choice([19, 32, 64, 150, 256]) * (2 if side <= 32 else 1)

    def planes(extent: int, of: str = dtype) -> str:
        return image(of, batch, channels, extent, extent, channels_last=last)

    if batch * channels * (side * factor) ** 2 > MOST_ELEMENTS / 3:
        return
    yield from resize(rng, planes(side), planes(side * factor), side, factor)
    x, vector, cudnn = planes(2 * side), tensor("f32", channels), dtype != "bf16"
    yield line("batch_norm", x, *[vector] * 4, "-> #3 #4", cudnn=cudnn)
    yield line("batch_norm_backward", x, vector, x, vector, vector, cudnn=cudnn, mask=7)
    window = {"height": 2, "width": 2, "stride_down": 2, "stride_across": 2}
    yield line("max_pool2d", x, **window)
    yield line("max_pool2d_backward", planes(side), x, planes(side, "i64"), **window)
    groups = math.gcd(channels, rng.choice([8, 16, 32]))
    x, vector = image(dtype, batch, channels, 2 * side, 2 * side), tensor(dtype, channels)
    statistic = tensor(dtype, batch, groups)
    yield line("group_norm", x, vector, vector, groups=groups)
    yield line("group_norm_backward", x, vector, x, statistic, statistic, groups=groups, mask=7)


if __name__ == "__main__":
    print_sample(__doc__, [llm, small_llm, bert, vit, cnn, diffusion, segmentation], each=190)
