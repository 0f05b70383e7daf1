"""Prints gathers and scatters, as a case list for `simmer bench`."""

import random
from collections.abc import Iterator

from sampling import line, print_sample, ragged, tensor

MOST_ELEMENTS = 1e8
MIXED = ["bf16", "bf16", "f16", "f32", "f32"]


def rows(dtype: str, count: int, picks: int, width: int) -> Iterator[str]:
    if max(count, picks) * width > MOST_ELEMENTS:
        return
    table, values = tensor(dtype, count, width), tensor(dtype, picks, width)
    indices, repeated = tensor("i64", picks), f"{tensor('i64', picks, width)}:[1,0]"
    yield line("index", table, indices)
    yield line("index_select", table, indices)
    yield line("gather", table, repeated)
    yield line("index_put", table, indices, values, "-> #0", accumulates=1, unchecked=1)
    yield line("index_add", table, indices, values, "-> #0")
    yield line("scatter_add", table, repeated, values, "-> #0")


def router(rng: random.Random) -> Iterator[str]:
    dtype, tokens = rng.choice(MIXED), ragged(rng, 1024, 16384)
    width, routed = rng.choice([512, 1024, 2048, 4096]), tokens * rng.choice([1, 2, 4, 8])
    yield from rows(dtype, tokens, routed, width)
    if routed * width <= MOST_ELEMENTS:
        values = tensor(dtype, routed, width)
        yield line("index_put", values, tensor("i64", routed), values, "-> #0")


def graph(rng: random.Random) -> Iterator[str]:
    nodes, width = ragged(rng, 2000, 300000), rng.choice([16, 40, 50, 64, 100, 128, 256])
    yield from rows(rng.choice(MIXED), nodes, nodes * rng.choice([2, 5, 10, 25]), width)


def lookup(rng: random.Random) -> Iterator[str]:
    count, width = ragged(rng, 100, 200000), rng.choice([32, 64, 128, 512, 768, 1024])
    yield from rows(rng.choice(MIXED), count, ragged(rng, 4096, 200000), width)


def relative_positions(rng: random.Random) -> Iterator[str]:
    dtype, heads = rng.choice(MIXED), rng.choice([4, 8, 16]) * rng.choice([6, 12, 16])
    tokens, span = rng.choice([128, 256, 512, ragged(rng, 64, 512)]), rng.choice([256, 512])
    table, values = tensor(dtype, heads, tokens, span), tensor(dtype, heads, tokens, tokens)
    indices = f"{tensor('i64', heads, tokens, tokens)}:[0,{tokens},1]"
    yield line("gather", table, indices, dim=2)
    yield line("scatter_add", table, indices, values, "-> #0", dim=2)


if __name__ == "__main__":
    print_sample(__doc__, [router, graph, lookup, relative_positions], each=55)
