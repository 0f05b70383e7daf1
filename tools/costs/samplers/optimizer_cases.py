"""Prints the calls of optimizers and of gradient clipping, as a case list for `simmer bench`."""

import random
from collections.abc import Iterator

from sampling import line, print_sample, ragged, tensor

MOST_ELEMENTS = 5e7
# How many lists each takes.
IN_PLACE = {"mul": 1, "add": 1, "div": 1, "add_list": 2, "lerp": 2, "addcmul": 3, "addcdiv": 3}


def step(rng: random.Random, rows: int, columns: int) -> Iterator[str]:
    dtype, places = rng.choice(["f32", "f32", "bf16"]), rng.choice([1, 2, 4, 8])
    if places * rows * columns > MOST_ELEMENTS:
        return
    weights = [tensor(dtype, rows, columns)] * places
    written = ["->", *(f"#{place}" for place in range(places))]
    name = rng.choice(list(IN_PLACE))
    yield line(f"foreach_{name}", *weights * IN_PLACE[name], *written)
    yield rng.choice(
        [
            line("foreach_sqrt", *weights),
            line("foreach_mul_by_tensor", *weights, tensor(dtype), *written),
        ]
    )
    # One tensor stands for each whole list.
    whole, tensors = tensor(dtype, ragged(rng, 2, 48) << 20), rng.choice([16, 144])
    yield line("foreach_norm", whole, tensors=tensors)
    scaler = ["f32[]" if rng.random() < 0.3 else "none"] * 2
    operands = (*[whole] * 4, tensor("f32", tensors), "none", *scaler, "-> #0 #1 #2 #3")
    yield line("fused_adam", *operands, decoupled=rng.random() < 0.8)


def llm(rng: random.Random) -> Iterator[str]:
    width = rng.choice([1024, 1536, 2048, 3072, 4096])
    yield from step(rng, width * rng.choice([1, 2, 3, 4]), width)


def encoder(rng: random.Random) -> Iterator[str]:
    width = rng.choice([384, 512, 768, 1024])
    yield from step(rng, rng.choice([width, 3 * width, 4 * width, 30528]), width)


if __name__ == "__main__":
    print_sample(__doc__, [llm, encoder], each=70)
