"""Prints the attention calls of typical training jobs, as a case list for `simmer bench`."""

import random
from collections.abc import Iterator

from sampling import line, print_sample, ragged, tensor

# A few milliseconds on Hopper, with the backward pass.
MOST_PRODUCTS = {"bf16": 1e11, "f16": 1e11, "f32": 1e10}
# Where stock falls back on its math backend, it stores every score several times.
MOST_SCORES = 6e8
HALVES = ["bf16"] * 3 + ["f16"]
MIXED = [*HALVES, "f32"]


def attention(
    rng: random.Random,
    dtype: str,
    sizes: tuple[int, int, int, int],
    *,
    key_heads: int = 0,
    keys: int = 0,
    mask: str = "none",
    causal: bool = False,
    dropout: bool = False,
    gradients: int = 3,
) -> Iterator[str]:
    batch, heads, queries, width = sizes
    scores = batch * heads * queries * (keys or queries)
    if scores > MOST_SCORES or scores * width > MOST_PRODUCTS[dtype]:
        return
    # A projection leaves the tokens outside the heads; a copy or a rotation may not.
    order = (0, 2, 1, 3) if rng.random() < 0.75 else ()
    key = tensor(dtype, batch, key_heads or heads, keys or queries, width, order=order)
    # The bench replaces `stock` with the backend that torch picks on its GPU.
    yield line(
        "scaled_dot_product_attention",
        *(tensor(dtype, *sizes, order=order), key, key, mask),
        causal=causal,
        dropout=dropout,
        gradients=gradients if rng.random() < 0.85 else 0,
    )


def llm(rng: random.Random) -> Iterator[str]:
    heads, key_heads, width = rng.choice(
        [
            (9, 3, 64),
            (12, 12, 64),
            (14, 2, 64),
            (32, 8, 64),
            (32, 32, 80),
            (32, 32, 96),
            (28, 4, 128),
            (32, 8, 128),
            (16, 8, 256),
        ]
    )
    tokens = rng.choice([512, 1024, 2048, 4096, ragged(rng, 64, 4096), ragged(rng, 64, 4096)])
    dtype, batch = rng.choice(HALVES), rng.choice([1, 2, 4, 8, 16])
    sizes = (batch, heads, tokens, width)
    yield from attention(rng, dtype, sizes, key_heads=key_heads, causal=True)
    # With padding, models repeat the key heads and pass a mask.
    yield from attention(rng, dtype, sizes, mask=tensor("bool", batch, 1, tokens, tokens))


def bert(rng: random.Random) -> Iterator[str]:
    heads, width = rng.choice([(4, 64), (12, 32), (12, 64), (16, 64)])
    batch, tokens = rng.choice([8, 16, 32, 64]), rng.choice([128, 512, ragged(rng, 24, 512)])
    mask = rng.choice(["none", tensor("bool", batch, 1, rng.choice([1, tokens]), tokens)])
    sizes = (batch, heads, tokens, width)
    yield from attention(rng, rng.choice(MIXED), sizes, mask=mask, dropout=rng.random() < 0.5)


def t5(rng: random.Random) -> Iterator[str]:
    dtype, heads = rng.choice(HALVES), rng.choice([6, 8, 12, 16])
    batch, tokens = rng.choice([4, 8, 16, 32]), rng.choice([128, 256, 512, ragged(rng, 64, 1024)])
    bias = tensor(dtype, 1, heads, tokens, tokens, order=rng.choice([(), (0, 2, 3, 1)]))
    sizes = (batch, heads, tokens, 64)
    yield from attention(rng, dtype, sizes, mask=bias, dropout=rng.random() < 0.7, gradients=4)


def vit(rng: random.Random) -> Iterator[str]:
    heads, width = rng.choice([(3, 64), (6, 64), (12, 64), (16, 64), (16, 72), (16, 80), (16, 88)])
    tokens = rng.choice([50, 197, 257, 577, 729, 1370])
    sizes = (rng.choice([16, 32, 64, 128, 256]), heads, tokens, width)
    yield from attention(rng, rng.choice(MIXED), sizes)


def swin(rng: random.Random) -> Iterator[str]:
    stage, tokens, dtype = rng.randrange(4), rng.choice([49, 64, 144]), rng.choice(MIXED)
    heads = rng.choice([3, 4, 6]) << stage
    windows = rng.choice([16, 32, 64, 128]) * (64 >> 2 * stage)
    bias = tensor(dtype, 1, heads, tokens, tokens)
    yield from attention(rng, dtype, (windows, heads, tokens, 32), mask=bias, gradients=4)


def diffusion(rng: random.Random) -> Iterator[str]:
    heads, tokens, width = rng.choice(
        [(8, 4096, 40), (8, 1024, 80), (8, 256, 160), (10, 4096, 64), (20, 1024, 64), (16, 256, 72)]
    )
    sizes = (rng.choice([1, 2, 4, 8, 16, 32]), heads, tokens, width)
    yield from attention(rng, rng.choice(MIXED), sizes, keys=rng.choice([77, tokens]))


def speech(rng: random.Random) -> Iterator[str]:
    dtype, batch, heads = rng.choice(MIXED), rng.choice([4, 8, 16, 32]), rng.choice([6, 8, 12, 20])
    frames, words = rng.choice([1500, ragged(rng, 100, 1500)]), ragged(rng, 8, 448)
    yield from attention(rng, dtype, (batch, heads, frames, 64))
    yield from attention(rng, dtype, (batch, heads, words, 64), causal=True)
    yield from attention(rng, dtype, (batch, heads, words, 64), keys=frames)


if __name__ == "__main__":
    print_sample(__doc__, [llm, bert, t5, vit, swin, diffusion, speech], each=24)
