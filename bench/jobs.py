"""The six benchmark jobs: a model with random weights, and random data for each step."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import Tensor, nn
from transformers import (
    BertConfig,
    BertForMaskedLM,
    GPT2Config,
    GPT2LMHeadModel,
    LlamaConfig,
    LlamaForCausalLM,
)

# The data repeats, so that the model has something to learn and the loss depends on the gradients.
DISTINCT_BATCHES = 4

Batch = tuple[Tensor, ...]
Forward = Callable[..., Any]


@dataclass(frozen=True)
class Recipe:
    """How a job trains. The defaults are what a first script does."""

    autocast: torch.dtype | None = torch.bfloat16  # fp16 brings a GradScaler
    optimizer: Callable[..., torch.optim.Optimizer] = torch.optim.AdamW
    clips: bool = True
    micro_batches: int = 1
    tf32: bool = False
    cudnn_benchmark: bool = False


class Job(ABC):
    model: nn.Module
    recipe = Recipe()

    @abstractmethod
    def batch(self, step: int, device: str) -> Batch:
        """The same for the same step, in every process."""

    @abstractmethod
    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        """`forward` is the model, perhaps compiled."""


def data_generator(step: int, device: str) -> torch.Generator:
    return torch.Generator(device).manual_seed(1 + step % DISTINCT_BATCHES)


@dataclass
class LanguageJob(Job):
    model: nn.Module
    vocabulary: int
    batch_size: int
    shortest: int
    longest: int

    def batch(self, step: int, device: str) -> Batch:
        shape = (self.batch_size, random.Random(step).randint(self.shortest, self.longest))
        generator = data_generator(step, device)
        return (torch.randint(self.vocabulary, shape, generator=generator, device=device),)

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        loss: Tensor = forward(input_ids=batch[0], labels=batch[0]).loss
        return loss


@dataclass
class VisionJob(Job):
    model: nn.Module
    batch_size: int
    side: int
    classes: int = 1000

    def batch(self, step: int, device: str) -> Batch:
        generator = data_generator(step, device)
        return (
            torch.randn(
                (self.batch_size, 3, self.side, self.side), generator=generator, device=device
            ),
            torch.randint(self.classes, (self.batch_size,), generator=generator, device=device),
        )

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        images, labels = batch
        return nn.functional.cross_entropy(forward(images), labels)


TINY_TRANSFORMER: dict[str, Any] = {
    "vocab_size": 1001,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
LLAMA: dict[str, Any] = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 8,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
TINY_LLAMA = LLAMA | TINY_TRANSFORMER | {"intermediate_size": 256, "num_key_value_heads": 2}


def gpt2(tiny: bool) -> Job:
    config = GPT2Config(**TINY_TRANSFORMER) if tiny else GPT2Config()
    batch_size, length = (4, 32) if tiny else (16, 1024)
    model = GPT2LMHeadModel(config)
    model.loss_type = "ForCausalLM"  # What transformers falls back to, after a warning.
    return LanguageJob(model, config.vocab_size, batch_size, length, length)


def llama(tiny: bool) -> LanguageJob:
    config = LlamaConfig(**(TINY_LLAMA if tiny else LLAMA))
    length = 32 if tiny else 2048
    return LanguageJob(LlamaForCausalLM(config), config.vocab_size, 4, length, length)


def bert(tiny: bool) -> Job:
    config = BertConfig(**TINY_TRANSFORMER, intermediate_size=256) if tiny else BertConfig()
    batch_size, length = (4, 32) if tiny else (64, 512)
    return LanguageJob(BertForMaskedLM(config), config.vocab_size, batch_size, length, length)


def vit(tiny: bool) -> Job:
    changes: dict[str, Any] = {"img_size": 32, "embed_dim": 48, "depth": 2} if tiny else {}
    batch_size, side = (4, 32) if tiny else (256, 224)
    return VisionJob(timm.create_model("vit_base_patch16_224", **changes), batch_size, side)


def resnet(tiny: bool) -> Job:
    batch_size, side = (4, 64) if tiny else (256, 224)
    return VisionJob(timm.create_model("test_resnet" if tiny else "resnet50"), batch_size, side)


def varlen(tiny: bool) -> Job:
    job = llama(tiny)
    job.shortest = 4 if tiny else 256
    return job


JOBS: dict[str, Callable[[bool], Job]] = {
    job.__name__: job for job in (gpt2, llama, bert, vit, resnet, varlen)
}


def disable_dropout(model: nn.Module) -> None:
    # In these models even the fused attention reads its rate from a Dropout module.
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
