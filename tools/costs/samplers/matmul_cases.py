"""Prints the products of typical training jobs, as a case list for `simmer bench`."""

import argparse
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sampling import ragged

# About a millisecond and a half on Hopper. Longer products cost much to time and teach nothing new.
MOST_FLOPS = {"bf16": 1e12, "f16": 1e12, "tf32": 4e11, "f32": 6e10}
MOST_MISALIGNED_FLOPS = 2e11
MOST_ELEMENTS = 3e8


@dataclass(frozen=True)
class Product:
    """[m, k] × [k, n], where a transposed operand is stored column by column."""

    m: int
    n: int
    k: int
    a_transposed: bool = False
    b_transposed: bool = False
    bias: bool = False
    batch: int = 0

    def is_affordable(self, precision: str) -> bool:
        lines = (self.m if self.a_transposed else self.k, self.k if self.b_transposed else self.n)
        chunk = 8 if precision.endswith("16") else 4
        limit = MOST_FLOPS[precision]
        if any(line % chunk for line in (*lines, self.n)):
            limit = min(limit, MOST_MISALIGNED_FLOPS)
        batch = max(self.batch, 1)
        elements = batch * (self.m * self.k + self.k * self.n + self.m * self.n)
        return 2 * batch * self.m * self.n * self.k <= limit and elements <= MOST_ELEMENTS

    def line(self, precision: str) -> str:
        dtype = "f32" if precision == "tf32" else precision

        def operand(rows: int, columns: int, transposed: bool) -> str:
            sizes, strides = f"{rows},{columns}", f"1,{rows}"
            if self.batch:
                sizes, strides = f"{self.batch},{sizes}", f"{rows * columns},{strides}"
            return f"{dtype}[{sizes}]" + (f":[{strides}]" if transposed else "")

        words = [
            "bmm" if self.batch else "addmm" if self.bias else "mm",
            operand(self.m, self.k, self.a_transposed),
            operand(self.k, self.n, self.b_transposed),
        ]
        if self.bias:
            words += [f"{dtype}[{self.n}]", "beta=1"]
        if precision == "tf32":
            words.append("tf32=1")
        return " ".join(words)


def linear(tokens: int, inputs: int, outputs: int, bias: bool = False) -> Iterator[Product]:
    """The forward pass, the input's gradient and the weight's gradient of torch.nn.Linear."""
    yield Product(tokens, outputs, inputs, b_transposed=True, bias=bias)
    yield Product(tokens, inputs, outputs)
    yield Product(outputs, inputs, tokens, a_transposed=True)


def block(tokens: int, width: int, inner: int, bias: bool) -> Iterator[Product]:
    for inputs, outputs in ((width, width), (width, 3 * width), (width, inner), (inner, width)):
        yield from linear(tokens, inputs, outputs, bias)


def llm(rng: random.Random) -> Iterator[Product]:
    width, inner, kv = rng.choice(
        [
            (576, 1536, 192),
            (896, 4864, 128),
            (1536, 8960, 256),
            (2048, 5632, 256),
            (2560, 6912, 640),
            (3072, 8192, 1024),
            (4096, 14336, 1024),
            (5120, 13824, 5120),
            (8192, 28672, 1024),
        ]
    )
    tokens = rng.choice([1024, 2048, 4096, 8192, 16384, ragged(rng, 256, 16384)])
    yield from block(tokens, width, inner, bias=False)
    yield from linear(tokens, width, kv)


def bert(rng: random.Random) -> Iterator[Product]:
    width = rng.choice([256, 384, 512, 768, 1024])
    tokens = rng.choice([8, 16, 32, 64]) * rng.choice([128, 384, 512, ragged(rng, 32, 512)])
    yield from block(tokens, width, 4 * width, bias=True)


def vit(rng: random.Random) -> Iterator[Product]:
    width = rng.choice([192, 384, 768, 1024, 1152, 1280])
    images = rng.choice([16, 32, 64, 128, 256])
    yield from block(images * rng.choice([50, 197, 257, 577]), width, 4 * width, bias=True)
    yield from linear(images, width, rng.choice([1000, 21843]), bias=True)


def moe(rng: random.Random) -> Iterator[Product]:
    width, inner = rng.choice([(1024, 512), (2048, 768), (2048, 1408), (4096, 14336), (7168, 2048)])
    load = ragged(rng, 16, 6000)
    yield from linear(load, width, inner)
    yield from linear(load, inner, width)
    yield from linear(rng.choice([4096, 8192, 16384]), width, rng.choice([8, 60, 64, 128]))


def lora(rng: random.Random) -> Iterator[Product]:
    width = rng.choice([768, 1024, 2048, 4096, 11008])
    rank = rng.choice([4, 8, 16, 32, 64, 128])
    tokens = rng.choice([2048, 4096, 8192, ragged(rng, 200, 16384)])
    yield from linear(tokens, width, rank)
    yield from linear(tokens, rank, width)


def attention(rng: random.Random) -> Iterator[Product]:
    heads = rng.choice([2, 4, 8, 16, 32]) * rng.choice([8, 12, 16])
    length = rng.choice([64, 128, 256, 512, 1024, 2048, 77, 197, 577, ragged(rng, 40, 1500)])
    depth = rng.choice([32, 64, 64, 80, 128])
    yield Product(length, length, depth, b_transposed=True, batch=heads)
    yield Product(length, depth, length, batch=heads)
    yield Product(length, depth, length, a_transposed=True, batch=heads)


def mlp(rng: random.Random) -> Iterator[Product]:
    rows = rng.choice([32, 128, 512, 2048, 8192, 32768, 65536])
    inputs = rng.choice([13, 64, 128, 256, 479, 512, 784, 1024, 3456])
    yield from linear(rows, inputs, rng.choice([1, 10, 64, 128, 256, 512, 1024, 2048]), bias=True)


def vocabulary(rng: random.Random) -> Iterator[Product]:
    words = rng.choice([10000, 21128, 28996, 30522, 32000, 32001, 50257, 50265, 51865, 151936])
    width = rng.choice([256, 384, 512, 768, 1024, 2048])
    yield from linear(ragged(rng, 8, 512) * 16, width, words, bias=rng.random() < 0.3)


def odd_width(rng: random.Random) -> Iterator[Product]:
    # Word vectors, two thirds of four times a width, and what pruning leaves.
    width, inner = rng.choice(
        [(300, 1200), (650, 2600), (1024, 2730), (512, 1365), (2048, 5461), (1150, 4600)]
    )
    if rng.random() < 0.3:
        inner = ragged(rng, inner // 3, inner)
    yield from block(ragged(rng, 16, 1024) * 32, width, inner, bias=rng.random() < 0.5)


HALVES = ["bf16"] * 4 + ["f16"]
MIXED = ["bf16"] * 5 + ["f16"] * 2 + ["tf32"] * 2 + ["f32"]
FAMILIES: list[tuple[Callable[[random.Random], Iterator[Product]], list[str]]] = [
    (llm, HALVES),
    (bert, MIXED),
    (vit, MIXED),
    (moe, HALVES),
    (lora, MIXED),
    (attention, MIXED),
    (mlp, ["bf16", "tf32", "f32"]),
    (vocabulary, MIXED),
    (odd_width, MIXED),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=150, help="cases for each model family")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    seen: set[str] = set()
    # The families take turns, so that a run that is cut short still has them all.
    for _ in range(options.each):
        for family, precisions in FAMILIES:
            while True:
                precision = rng.choice(precisions)
                product = rng.choice(list(family(rng)))
                line = product.line(precision)
                if product.is_affordable(precision) and line not in seen:
                    break
            seen.add(line)
            print(f"# group {family.__name__}\n{line}")


if __name__ == "__main__":
    main()
