"""A dozen models of further kinds, each set up as its users would, to find what Simmer lacks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from itertools import pairwise
from typing import Any

import timm
import torch
import transformers
from torch import Tensor, nn

from bench.jobs import Batch, Forward, Job, Recipe, VisionJob, data_generator
from bench.other_jobs import TINY_DECODER, language_job
from bench.tuned_jobs import FUSED_ADAMW, ChannelsLastJob

MIXED = Recipe(optimizer=FUSED_ADAMW, tf32=True)
CONVOLUTIONAL = Recipe(optimizer=FUSED_ADAMW, clips=False, tf32=True, cudnn_benchmark=True)
MOMENTUM = partial(torch.optim.SGD, momentum=0.9)
CONVOLUTIONAL_SGD = Recipe(optimizer=MOMENTUM, clips=False, tf32=True, cudnn_benchmark=True)

Draw = Callable[..., Tensor]


@dataclass
class DrawnJob(Job):
    """A job whose batch is a few random tensors, and whose loss is one expression."""

    model: nn.Module
    draws: tuple[Draw, ...]
    objective: Callable[..., Tensor]  # of the forward pass and the batch's tensors
    recipe: Recipe = MIXED

    def batch(self, step: int, device: str) -> Batch:
        generator = data_generator(step, device)
        return tuple(draw(generator=generator, device=device) for draw in self.draws)

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        return self.objective(forward, *batch)


def normal(*shape: int, layout: torch.memory_format = torch.contiguous_format) -> Draw:
    return lambda **source: torch.randn(shape, **source).contiguous(memory_format=layout)


def images(batch_size: int, side: int, channels: int = 3) -> Draw:
    return normal(batch_size, channels, side, side, layout=torch.channels_last)


def integers(end: int, *shape: int, first: int = 0) -> Draw:
    return partial(torch.randint, first, end, shape)


def in_channels_last(model: Any, layout: torch.memory_format = torch.channels_last) -> nn.Module:
    converted: nn.Module = model.to(memory_format=layout)
    return converted


def with_recipe(job: Job, recipe: Recipe) -> Job:
    job.recipe = recipe
    return job


def mamba2(tiny: bool) -> Job:
    """As it runs without the package mamba-ssm."""
    width, layers, state, chunk = (32, 1, 8, 16) if tiny else (768, 6, 64, 64)
    config = transformers.Mamba2Config(
        vocab_size=1001 if tiny else 50304,
        hidden_size=width,
        num_hidden_layers=layers,
        state_size=state,
        chunk_size=chunk,
        num_heads=width // 32,
        head_dim=64,
        n_groups=1,
        use_cache=False,
    )
    return with_recipe(language_job(transformers.Mamba2ForCausalLM(config), tiny, 2, 1024), MIXED)


def modernbert(tiny: bool) -> Job:
    small: dict[str, Any] = {
        "vocab_size": 1001,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "local_attention": 8,
    } | {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")}
    model = transformers.ModernBertForMaskedLM(
        transformers.ModernBertConfig(**(small if tiny else {}))
    )
    return with_recipe(language_job(model, tiny, 8, 1024), MIXED)


def lora(tiny: bool) -> Job:
    """Adapters in fp32 on all the linear layers of a frozen Llama 3.2 1B in bf16."""
    peft = import_module("peft")
    real: dict[str, Any] = {
        "vocab_size": 128256,
        "hidden_size": 2048,
        "intermediate_size": 8192,
        "num_hidden_layers": 16,
        "num_key_value_heads": 8,
    }
    config = transformers.LlamaConfig(
        **(TINY_DECODER if tiny else real), tie_word_embeddings=True, use_cache=False
    )
    base: Any = transformers.LlamaForCausalLM(config)
    adapters = peft.LoraConfig(r=16, lora_dropout=0.05, target_modules="all-linear")
    model = peft.get_peft_model(base.to(torch.bfloat16), adapters)
    return with_recipe(language_job(model, tiny, 4, 1024), MIXED)


def clip(tiny: bool) -> Job:
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    small |= {"num_attention_heads": 2}
    batch_size, side, words = (4, 64, 8) if tiny else (256, 224, 77)
    config = transformers.CLIPConfig(
        text_config=small if tiny else {},
        vision_config=(small if tiny else {}) | {"image_size": side},
    )
    return DrawnJob(
        transformers.CLIPModel(config),
        (integers(49408, batch_size, words), normal(batch_size, 3, side, side)),
        lambda forward, text, pixels: forward(text, pixels, return_loss=True).loss,
    )


def wav2vec2(tiny: bool) -> Job:
    """Speech recognition with the CTC loss, on clips of ten seconds."""
    small: dict[str, Any] = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "conv_dim": (16,) * 7,
        "num_conv_pos_embeddings": 16,
    }
    # Dropping layers and masking time would draw from NumPy, whose seed the benchmark leaves alone.
    config = transformers.Wav2Vec2Config(
        **(small if tiny else {}), layerdrop=0, apply_spec_augment=False, ctc_loss_reduction="mean"
    )
    batch_size, samples, letters = (2, 8000, 4) if tiny else (16, 160000, 120)
    return DrawnJob(
        transformers.Wav2Vec2ForCTC(config),
        (normal(batch_size, samples), integers(32, batch_size, letters, first=1)),
        lambda forward, sound, text: forward(sound, labels=text).loss,
    )


class WordLstm(nn.Module):
    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.words = nn.Sequential(nn.Embedding(vocabulary, width), nn.Dropout(0.2))
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=0.2, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(width, vocabulary))

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.head(self.lstm(self.words(tokens))[0])
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


def lstm(tiny: bool) -> Job:
    vocabulary, width, batch_size, length = (1001, 32, 4, 8) if tiny else (33280, 1024, 128, 128)
    return DrawnJob(
        WordLstm(vocabulary, width),
        (integers(vocabulary, batch_size, length),),
        lambda forward, tokens: forward(tokens),
        Recipe(autocast=torch.float16, optimizer=FUSED_ADAMW, tf32=True),
    )


def mobilenet(tiny: bool) -> Job:
    model = timm.create_model("mobilenetv3_small_050" if tiny else "mobilenetv3_large_100")
    job: VisionJob = ChannelsLastJob(in_channels_last(model), *((2, 64) if tiny else (256, 224)))
    return with_recipe(job, CONVOLUTIONAL)


def maxvit(tiny: bool) -> Job:
    small = {"img_size": 64, "embed_dim": (32, 32), "depths": (1, 1), "stem_width": 16}
    model = timm.create_model("maxvit_tiny_rw_224", **(small if tiny else {}))
    job: VisionJob = ChannelsLastJob(in_channels_last(model), *((2, 64) if tiny else (64, 224)))
    return with_recipe(job, CONVOLUTIONAL)


def segformer(tiny: bool) -> Job:
    """SegFormer-B2 on ADE20K's classes."""
    widths = [8, 16, 40, 64] if tiny else [64, 128, 320, 512]
    config = transformers.SegformerConfig(
        hidden_sizes=widths,
        depths=[1] * 4 if tiny else [3, 4, 6, 3],
        decoder_hidden_size=16 if tiny else 768,
    )
    config.num_labels = 150
    batch_size, side = (2, 64) if tiny else (8, 512)
    return DrawnJob(
        in_channels_last(transformers.SegformerForSemanticSegmentation(config)),
        (images(batch_size, side), integers(150, batch_size, side, side)),
        lambda forward, pixels, labels: forward(pixels, labels=labels).loss,
        CONVOLUTIONAL,
    )


def detection_loss(forward: Forward, pixels: Tensor, corners: Tensor, labels: Tensor) -> Tensor:
    near, size = (corners.sigmoid() * pixels.size(-1) / 2).chunk(2, -1)
    boxes = torch.cat([near, near + size + 1], -1)
    targets = [{"boxes": box, "labels": label} for box, label in zip(boxes, labels, strict=True)]
    return torch.stack(list(forward(list(pixels), targets).values())).sum()


def retinanet(tiny: bool) -> Job:
    detection = import_module("torchvision.models.detection")
    batch_size, side, classes = (2, 64, 3) if tiny else (8, 800, 91)
    sizes = {"num_classes": classes, "min_size": side, "max_size": side}
    if tiny:
        backbone: Any = nn.Conv2d(3, 8, 8, stride=8)
        backbone.out_channels = 8
        anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((1.0,),))
        model = detection.RetinaNet(backbone, anchor_generator=anchors, **sizes)
    else:
        model = detection.retinanet_resnet50_fpn_v2(weights_backbone=None, **sizes)
    return DrawnJob(
        in_channels_last(model),
        (images(batch_size, side), normal(batch_size, 8, 4), integers(classes, batch_size, 8)),
        detection_loss,
        CONVOLUTIONAL_SGD,
    )


def video(tiny: bool) -> Job:
    """R(2+1)D-18 on clips of 16 frames."""
    models = import_module("torchvision.models.video")
    model = models.r2plus1d_18()
    if tiny:
        model = nn.Sequential(model.stem, model.avgpool, nn.Flatten(), nn.Linear(64, 400))
    batch_size, frames, side = (2, 4, 16) if tiny else (16, 16, 112)
    layout = torch.channels_last_3d
    return DrawnJob(
        in_channels_last(model, layout),
        (normal(batch_size, 3, frames, side, side, layout=layout), integers(400, batch_size)),
        lambda forward, clips, labels: nn.functional.cross_entropy(forward(clips), labels),
        CONVOLUTIONAL_SGD,
    )


def norm_and_convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, 1, 1))


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int) -> None:
        super().__init__()
        self.first = norm_and_convolution(inputs, outputs)
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(time_width, outputs))
        self.second = norm_and_convolution(outputs, outputs)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor, time: Tensor) -> Tensor:
        hidden = self.first(x) + self.time(time)[:, :, None, None]
        result: Tensor = self.skip(x) + self.second(hidden)
        return result


class DiffusionUnet(nn.Module):
    """Predicts the noise in an image, with attention at the lowest resolution."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        first, last = widths[0], widths[-1]
        block = partial(TimedBlock, time_width=4 * first)
        self.time = nn.Embedding(1000, 4 * first)
        self.stem = nn.Conv2d(3, first, 3, 1, 1)
        self.down = nn.ModuleList(block(a, b) for a, b in pairwise(widths))
        self.halve = nn.ModuleList(nn.Conv2d(b, b, 3, 2, 1) for b in widths[1:])
        self.norm = nn.GroupNorm(32, last)
        self.attention = nn.MultiheadAttention(last, last // 32, batch_first=True)
        self.up = nn.ModuleList(block(2 * b, a) for b, a in pairwise(reversed(widths)))
        self.head = norm_and_convolution(first, 3)

    def forward(self, x: Tensor, steps: Tensor) -> Tensor:
        time, x, skipped = self.time(steps), self.stem(x), []
        for block, halve in zip(self.down, self.halve, strict=True):
            skipped.append(block(x, time))
            x = halve(skipped[-1])
        places = self.norm(x).flatten(2).mT
        x = x + self.attention(places, places, places, need_weights=False)[0].mT.view_as(x)
        for block in self.up:
            x = nn.functional.interpolate(x, scale_factor=2)
            x = block(torch.cat([x, skipped.pop()], 1), time)
        noise: Tensor = self.head(x)
        return noise


def denoising_loss(forward: Forward, clean: Tensor, noise: Tensor, steps: Tensor) -> Tensor:
    noisy = clean.lerp(noise, steps.view(-1, 1, 1, 1) / 1000)
    return nn.functional.mse_loss(forward(noisy, steps), noise)


def unet(tiny: bool) -> Job:
    widths, batch_size, side = ((32, 32), 2, 8) if tiny else ((128, 128, 256, 512), 64, 64)
    return DrawnJob(
        in_channels_last(DiffusionUnet(widths)),
        (images(batch_size, side), images(batch_size, side), integers(1000, batch_size)),
        denoising_loss,
        replace(CONVOLUTIONAL, clips=True),
    )


FURTHER_JOBS: dict[str, Callable[[bool], Job]] = {
    job.__name__: job
    for job in (
        *(mamba2, modernbert, lora, clip, wav2vec2, lstm),
        *(mobilenet, maxvit, segformer, retinanet, video, unet),
    )
}
