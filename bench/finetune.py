"""A LoRA fine-tune with transformers' Trainer, as a user would write it. Runs under torchrun.

It knows nothing of Simmer. Rank 0 writes each step's time and loss to FOLDER/steps.json, and
whether all ranks ended with the same weights.
"""

import argparse
import hashlib
import json
import os
import random
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from peft import LoraConfig, get_peft_model
from torch import Tensor
from torch.nn.functional import pad
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

from bench.jobs import LLAMA, TINY_LLAMA
from bench.options import OPTIMIZERS

BATCH_SIZE = 4
ACCUMULATED_BATCHES = 2
SAMPLES = 512
PAD_TO_MULTIPLE_OF = 8
IGNORED = -100

Sample = dict[str, Tensor]


def make_samples(vocabulary: int, shortest: int, longest: int) -> list[Sample]:
    """Random tokens, of which the first third is a prompt that is not learned."""
    lengths = random.Random(0)
    generator = torch.Generator().manual_seed(0)
    samples = []
    for _ in range(SAMPLES):
        length = lengths.randint(shortest, longest)
        tokens = torch.randint(vocabulary, (length,), generator=generator)
        labels = tokens.masked_fill(torch.arange(length) < length // 3, IGNORED)
        mask = torch.ones_like(tokens)
        samples.append({"input_ids": tokens, "attention_mask": mask, "labels": labels})
    return samples


def padded_batch(samples: list[Sample]) -> Sample:
    length = max(len(sample["labels"]) for sample in samples)
    length += -length % PAD_TO_MULTIPLE_OF
    return {
        name: torch.stack(
            [pad(sample[name], (0, length - len(sample[name])), value=filler) for sample in samples]
        )
        for name, filler in {"input_ids": 0, "attention_mask": 0, "labels": IGNORED}.items()
    }


class Stopwatch(TrainerCallback):  # type: ignore[misc]  # transformers is not type-checked
    """Times whole steps, the loading of their batches included."""

    def __init__(self) -> None:
        self.step_ms: list[float] = []
        self._last = 0.0

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self._last = time.perf_counter()

    def on_step_end(self, arguments: TrainingArguments, *_: Any, **__: Any) -> None:
        if arguments.device.type == "cuda":
            # Not the whole device: waiting for the tuner's stream here would hide what it costs.
            torch.cuda.current_stream().synchronize()
        before, self._last = self._last, time.perf_counter()
        self.step_ms.append(1000 * (self._last - before))


def choose_backend(device: str) -> str:
    """NCCL needs a GPU for each rank. With fewer, the ranks take them in turn."""
    if device == "cpu":
        return "gloo"
    gpus = torch.cuda.device_count()
    os.environ["LOCAL_RANK"] = str(int(os.environ["LOCAL_RANK"]) % gpus)
    return "nccl" if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus else "gloo"


def replicas_are_identical(model: torch.nn.Module) -> bool:
    trained = [weight.detach().flatten() for weight in model.parameters() if weight.requires_grad]
    digest = hashlib.sha256(torch.cat(trained).cpu().view(torch.uint8).numpy().data).hexdigest()
    digests = [""] * dist.get_world_size()
    dist.all_gather_object(digests, digest)
    return len(set(digests)) == 1


def make_trainer(folder: Path, device: str, steps: int, tiny: bool, optimizer: str) -> Trainer:
    arguments = TrainingArguments(
        output_dir=str(folder),
        use_cpu=device == "cpu",
        ddp_backend=choose_backend(device),
        ddp_find_unused_parameters=False,
        max_steps=steps,
        per_device_train_batch_size=BATCH_SIZE,
        gradient_accumulation_steps=ACCUMULATED_BATCHES,
        gradient_checkpointing=True,
        bf16=True,
        learning_rate=2e-4,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    torch.manual_seed(0)
    config = LlamaConfig(**(TINY_LLAMA if tiny else LLAMA), use_cache=False)
    with arguments.device:
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=16, lora_alpha=32, lora_dropout=0.05, target_modules="all-linear"
    )
    return Trainer(
        get_peft_model(model, lora),
        arguments,
        data_collator=padded_batch,
        train_dataset=make_samples(config.vocab_size, *((8, 40) if tiny else (256, 2048))),
        optimizer_cls_and_kwargs=(torch.optim.Muon, {"lr": 2e-4}) if optimizer == "muon" else None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", choices=("cuda", "cpu"), required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--optimizer", choices=OPTIMIZERS, required=True)
    parser.add_argument("--tiny", action="store_true")
    options = parser.parse_args()

    trainer = make_trainer(
        options.folder, options.device, options.steps, options.tiny, options.optimizer
    )
    stopwatch = Stopwatch()
    trainer.add_callback(stopwatch)
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    are_identical = not dist.is_initialized() or replicas_are_identical(trainer.model)
    if trainer.is_world_process_zero():
        result = {
            "step_ms": stopwatch.step_ms,
            "losses": [entry["loss"] for entry in trainer.state.log_history if "loss" in entry],
            "replicas_are_identical": are_identical,
            "peak_bytes": torch.cuda.max_memory_allocated() if options.device == "cuda" else None,
        }
        (options.folder / "steps.json").write_text(json.dumps(result))
    trainer.accelerator.end_training()


if __name__ == "__main__":
    main()
