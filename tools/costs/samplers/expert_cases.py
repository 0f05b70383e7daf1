"""Prints grouped and FP8 products, as a case list for `simmer bench`."""

import random
from collections.abc import Iterator

from sampling import line, print_sample, ragged, tensor

# About a millisecond on Hopper.
MOST_FLOPS = {"bf16": 5e11, "f16": 2e11, "tf32": 2e11, "f32": 5e10, "e4m3": 1e12}
MOST_WEIGHTS = 1.5e8


def experts(rng: random.Random, count: int, width: int, inner: int) -> Iterator[str]:
    """The forward pass, the input's gradient and the weights' gradient of one layer."""
    precision = rng.choice(["bf16"] * 4 + ["f16", "tf32", "f32", "f32"])
    dtype, tf32 = ("f32", True) if precision == "tf32" else (precision, False)
    k, n = rng.choice([(width, inner), (width, 2 * inner), (inner, width)])
    rows, ends = ragged(rng, 128, 8192) * 8, tensor("i32", count)
    if 2 * rows * k * n > MOST_FLOPS[precision] or count * k * n > MOST_WEIGHTS:
        return
    x, transposed = tensor(dtype, rows, k), tensor(dtype, n, rows, order=(1, 0))
    yield line("grouped_mm", x, tensor(dtype, count, k, n, order=(0, 2, 1)), ends, tf32=tf32)
    yield line("grouped_mm", tensor(dtype, rows, n), tensor(dtype, count, n, k), ends, tf32=tf32)
    yield line("grouped_mm", transposed, x, ends, tf32=tf32)


def few_experts(rng: random.Random) -> Iterator[str]:
    width = rng.choice([512, 768, 1024, 2048])
    yield from experts(rng, rng.choice([4, 8, 16]), width, width * rng.choice([2, 3, 4]))


def many_experts(rng: random.Random) -> Iterator[str]:
    width, inner = rng.choice([768, 1024, 1536, 2048]), rng.choice([256, 512, 768, 1408])
    yield from experts(rng, rng.choice([32, 60, 64, 128]), width, inner)


def fp8(rng: random.Random, tokens: int, width: int, inner: int) -> Iterator[str]:
    layer = rng.choice([(width, width), (width, inner), (inner, width)])
    m, k, n = rng.choice([(tokens, *layer), (layer[1], tokens, layer[0])])
    if 2 * m * k * n <= MOST_FLOPS["e4m3"]:
        factors = (tensor("e4m3", m, k), tensor("e4m3", k, n, order=(1, 0)), "none")
        for scales in (("f32[]", "f32[]"), (tensor("f32", m, 1), tensor("f32", 1, n))):
            yield line("scaled_mm", *factors, *scales, out=2, fast=rng.random() < 0.5)


def fp8_llm(rng: random.Random) -> Iterator[str]:
    width, inner = rng.choice([(1536, 8960), (2048, 5632), (3072, 8192), (4096, 14336)])
    yield from fp8(rng, ragged(rng, 32, 1024) * 16, width, inner)


def fp8_encoder(rng: random.Random) -> Iterator[str]:
    width = rng.choice([512, 768, 1024, 1280])
    yield from fp8(rng, ragged(rng, 64, 4096) * 16, width, 4 * width)


if __name__ == "__main__":
    print_sample(__doc__, [few_experts, many_experts, fp8_llm, fp8_encoder], each=45)
