"""A transformer block and its loss, just large enough for every hook that it passes."""

import torch
import torch.nn.functional as F
from common import DEVICE
from torch import nn

SEQUENCES, WIDTH, CLASSES = (128, 512, 8191) if DEVICE == "cuda" else (4, 64, 521)
TOKENS, HEAD = 32, 32


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.projection = nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, x, labels):
        heads = self.projection(self.norm(x)).unflatten(-1, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        logits = self.head(x + F.gelu(attended.transpose(1, 2).flatten(2)))
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def make_model():
    torch.manual_seed(0)
    return LanguageModel().to(DEVICE)


def make_batch(seed=0, sequences=SEQUENCES):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(sequences, TOKENS, WIDTH, generator=generator)
    labels = torch.randint(CLASSES, (sequences, TOKENS), generator=generator)
    labels[:, -3:] = -100
    return x.to(DEVICE), labels.to(DEVICE)


def gradients(model, loss):
    return list(torch.autograd.grad(loss, list(model.parameters())))


def assert_near(found, truths, tolerance):
    """Accuracy is judged elsewhere; this finds a stale, doubled, racing or missing term."""
    for index, (tensor, truth) in enumerate(zip(found, truths, strict=True)):
        error = (tensor.to(truth) - truth).norm() / truth.norm()
        assert error <= tolerance, f"result {index} is off by {error.item():.2g} of its norm"
