"""What the generators of case lists share."""

import argparse
import math
import random
from collections.abc import Callable, Iterator, Sequence

# Yields the lines of one randomly drawn model.
ModelFamily = Callable[[random.Random], Iterator[str]]


def ragged(rng: random.Random, least: int, most: int) -> int:
    return round(least * math.pow(most / least, rng.random()))


def tensor(dtype: str, *sizes: int, order: Sequence[int] = ()) -> str:
    """`order` lists the dimensions from the outermost in memory to the innermost."""
    text = f"{dtype}[{','.join(map(str, sizes))}]"
    if not order:
        return text
    inside = {dim: math.prod(sizes[i] for i in order[at + 1 :]) for at, dim in enumerate(order)}
    return f"{text}:[{','.join(str(inside[dim]) for dim in range(len(sizes)))}]"


def image(dtype: str, *sizes: int, channels_last: bool = False) -> str:
    return tensor(dtype, *sizes, order=(0, 2, 3, 1) if channels_last else ())


def line(op: str, *operands: str, **attributes: int) -> str:
    named = [f"{name}={int(value)}" for name, value in attributes.items() if value]
    return " ".join([op, *operands, *named])


def print_sample(description: str | None, families: Sequence[ModelFamily], each: int) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--each", type=int, default=each, help="cases for each model family")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    seen: set[str] = set()
    # The families take turns, so that a run that is cut short still has them all.
    for _ in range(options.each):
        for family in families:
            for _attempt in range(1000):
                if new := [text for text in family(rng) if text not in seen]:
                    break
            else:
                parser.error(f"{family.__name__} has fewer than {options.each} cases")
            chosen = rng.choice(new)
            seen.add(chosen)
            print(f"# group {family.__name__}\n{chosen}")
