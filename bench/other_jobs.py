"""Eight more models, of other kinds than the six jobs, which show how far the gains carry."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

from bench.jobs import Batch, Forward, Job, LanguageJob, VisionJob, data_generator

TINY_DECODER: dict[str, Any] = {
    "vocab_size": 1001,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
}


@dataclass
class SpeechJob(Job):
    model: nn.Module
    vocabulary: int
    batch_size: int
    bands: int
    frames: int
    tokens: int

    def batch(self, step: int, device: str) -> Batch:
        source: dict[str, Any] = {"generator": data_generator(step, device), "device": device}
        return (
            torch.randn((self.batch_size, self.bands, self.frames), **source),
            torch.randint(self.vocabulary, (self.batch_size, self.tokens), **source),
        )

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        loss: Tensor = forward(input_features=batch[0], labels=batch[1]).loss
        return loss


def language_job(model: Any, tiny: bool, batch_size: int, length: int) -> Job:
    if tiny:
        batch_size, length = 4, 32
    return LanguageJob(model, model.config.vocab_size, batch_size, length, length)


def t5(tiny: bool) -> Job:
    base = {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12}
    small = {"d_model": 32, "d_ff": 64, "num_layers": 1, "num_heads": 2, "vocab_size": 1001}
    config = transformers.T5Config(
        **(small if tiny else base), feed_forward_proj="gated-gelu", decoder_start_token_id=0
    )
    return language_job(transformers.T5ForConditionalGeneration(config), tiny, 16, 512)


def moe(tiny: bool) -> Job:
    real = {
        "hidden_size": 1024,
        "num_hidden_layers": 8,
        "num_attention_heads": 16,
        "num_experts": 32,
        "num_experts_per_tok": 4,
        "moe_intermediate_size": 768,
    }
    small = TINY_DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    config = transformers.Qwen3MoeConfig(**(small if tiny else real))
    return language_job(transformers.Qwen3MoeForCausalLM(config), tiny, 4, 2048)


def gemma(tiny: bool) -> Job:
    real = {"hidden_size": 1152, "intermediate_size": 6912, "num_hidden_layers": 12}
    config = transformers.Gemma3TextConfig(**(TINY_DECODER if tiny else real))
    return language_job(transformers.Gemma3ForCausalLM(config), tiny, 4, 1024)


def deberta(tiny: bool) -> Job:
    base = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12}
    small = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 1001}
    config = transformers.DebertaV2Config(
        **(small if tiny else base),
        num_attention_heads=12,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
    )
    return language_job(transformers.DebertaV2ForMaskedLM(config), tiny, 16, 512)


def whisper(tiny: bool) -> Job:
    width, layers, heads = (32, 1, 2) if tiny else (768, 12, 12)
    sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 4 * width}
    config = transformers.WhisperConfig(
        d_model=width,
        max_source_positions=16 if tiny else 1500,
        **{f"{half}_{name}": sizes[name] for half in ("encoder", "decoder") for name in sizes},
    )
    model = transformers.WhisperForConditionalGeneration(config)
    batch_size, tokens = (2, 8) if tiny else (16, 128)
    frames = 2 * config.max_source_positions
    return SpeechJob(model, config.vocab_size, batch_size, config.num_mel_bins, frames, tokens)


def vision_job(name: str, tiny: bool, **changes: Any) -> Job:
    batch_size, side = (4, 64) if tiny else (256, 224)
    return VisionJob(timm.create_model(name, **changes), batch_size, side)


def convnext(tiny: bool) -> Job:
    return vision_job("test_convnext" if tiny else "convnext_tiny", tiny)


def swin(tiny: bool) -> Job:
    small = {"img_size": 64, "embed_dim": 24, "depths": (2, 2), "window_size": 4}
    return vision_job("swin_tiny_patch4_window7_224", tiny, **(small if tiny else {}))


def efficientnet(tiny: bool) -> Job:
    return vision_job("test_efficientnet" if tiny else "efficientnet_b0", tiny)


OTHER_JOBS: dict[str, Callable[[bool], Job]] = {
    job.__name__: job for job in (t5, moe, gemma, deberta, whisper, convnext, swin, efficientnet)
}
