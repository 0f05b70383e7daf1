"""A small GPT in plain PyTorch, trained on text files. gpt.cpp is the same program in C++."""

import argparse
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

REPOSITORY = Path(__file__).resolve().parent.parent
TEXT_SUFFIXES = {".md", ".txt", ".h", ".cpp", ".cu", ".py"}
WORD = re.compile(rb"[A-Za-z0-9]+|\S")


@dataclass(frozen=True)
class Size:
    vocabulary: int
    context: int
    width: int
    heads: int
    layers: int
    batch: int
    steps: int


SIZES = {
    "cuda": Size(vocabulary=50257, context=1024, width=768, heads=12, layers=6, batch=8, steps=150),
    "cpu": Size(vocabulary=1001, context=64, width=128, heads=4, layers=2, batch=8, steps=100),
}


def find_text_files(path: Path) -> Iterator[Path]:
    """Yield the file `path`, or the prose and source under it outside hidden and build folders."""
    if not path.is_dir():
        yield path
        return
    for entry in path.iterdir():
        if entry.name.startswith((".", "build")) or entry.is_symlink():
            continue
        if entry.is_dir() or entry.suffix in TEXT_SUFFIXES:
            yield from find_text_files(entry)


def read_words(paths: list[Path]) -> list[bytes]:
    files = sorted({file for path in paths for file in find_text_files(path)})
    return [word for file in files for word in WORD.findall(file.read_bytes())]


def tokenize(words: list[bytes], vocabulary: int) -> Tensor:
    """A word's token is its rank by frequency. Words too rare for the vocabulary share the last."""
    ranks = {word: rank for rank, (word, _) in enumerate(Counter(words).most_common())}
    return torch.tensor([ranks[word] for word in words]).clamp(max=vocabulary - 1)


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.heads = size.heads
        self.attention_norm = nn.LayerNorm(size.width)
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.projection = nn.Linear(size.width, size.width)
        self.mlp_norm = nn.LayerNorm(size.width)
        self.up = nn.Linear(size.width, 4 * size.width)
        self.down = nn.Linear(4 * size.width, size.width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.heads, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).flatten(2))
        output: Tensor = x + self.down(functional.gelu(self.up(self.mlp_norm(x))))
        return output


class Gpt(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(size.vocabulary, size.width))
        self.positions = nn.Parameter(0.02 * torch.randn(size.context, size.width))
        self.blocks = nn.Sequential(*(Block(size) for _ in range(size.layers)))
        self.norm = nn.LayerNorm(size.width)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.blocks(functional.embedding(tokens, self.words) + self.positions)
        return functional.linear(self.norm(x), self.words)


def next_word_loss(model: Gpt, passages: Tensor) -> Tensor:
    with torch.autocast(passages.device.type, torch.bfloat16, enabled=passages.is_cuda):
        logits = model(passages[:, :-1])
        return functional.cross_entropy(logits.flatten(0, 1), passages[:, 1:].flatten())


def print_result(device: str, step_ms: list[float], loss: float) -> None:
    """Times are those of the last quarter of the run, long after any warm-up."""
    last = sorted(step_ms[len(step_ms) * 3 // 4 :])
    print(
        f"result device={device} steps={len(step_ms)} loss={loss:.4f}",
        f"median_ms={last[len(last) // 2]:.3f}",
        f"interquartile_ms={last[len(last) * 3 // 4] - last[len(last) // 4]:.3f}",
    )


def train(tokens: Tensor, size: Size, device: str, steps: int) -> None:
    passages = tokens.unfold(0, size.context + 1, 1)
    torch.manual_seed(0)
    model = Gpt(size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    step_ms = []
    for step in range(1, steps + 1):
        start = time.perf_counter()
        batch = passages[torch.randint(len(passages), (size.batch,))]
        loss = next_word_loss(model, batch.to(device))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        last_loss = loss.item()  # Waits for the GPU, so the clock sees the whole step.
        step_ms.append(1000 * (time.perf_counter() - start))
        if step == 1 or step % 25 == 0:
            print(f"step {step:4}  loss {last_loss:.4f}  {step_ms[-1]:.1f} ms")
    print_result(device, step_ms, last_loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        default=[REPOSITORY],
        metavar="PATH",
        help="a text file or a folder of them (default: this repository)",
    )
    parser.add_argument("--steps", type=int)
    parser.add_argument("--device", choices=SIZES)
    arguments = parser.parse_args()

    if arguments.steps is not None and arguments.steps < 1:
        parser.error(f"--steps takes a positive number, not {arguments.steps}")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda: no GPU is available")
    device = arguments.device or ("cuda" if torch.cuda.is_available() else "cpu")
    size = SIZES[device]
    try:
        words = read_words(arguments.paths)
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    if len(words) <= size.context:
        parser.error(
            f"found {len(words)} words but need more than {size.context}; "
            "name text files or folders to train on"
        )
    train(tokenize(words, size.vocabulary), size, device, arguments.steps or size.steps)


if __name__ == "__main__":
    main()
