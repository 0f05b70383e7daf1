"""One job under one variant. A Trainer changes process-wide settings, so it lives in a Worker."""

import fcntl
import math
import os
import time
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from bench.catalogue_job import catalogue
from bench.further_jobs import FURTHER_JOBS
from bench.graph_job import graph
from bench.jobs import JOBS, Batch, Forward, disable_dropout
from bench.other_jobs import OTHER_JOBS
from bench.programs import export_cache
from bench.report import BenchError, Json
from bench.tuned_jobs import TUNED_JOBS
from bench.variants import Variant

# The tuner is also idle for a moment between two cases, so one idle step proves nothing.
IDLE_STEPS = 5
PROFILED_STEPS = 3


@dataclass(frozen=True)
class Setup:
    job: str
    variant: Variant
    device: str
    tiny: bool
    caches: Path
    dropout: bool = True
    deterministic: bool = False
    learning_rate: float = 1e-3  # the default of AdamW


@dataclass(frozen=True)
class Step:
    ms: float
    loss: float


def start_simmer(setup: Setup) -> ModuleType | None:
    cache = setup.variant.cache_folder(setup.caches, setup.job)
    if cache is None:
        return None
    os.environ.pop("SIMMER_CACHE_PATH", None)
    if setup.variant.shipped:
        bundle = cache.with_suffix(".simmer")
        export_cache(cache, bundle)
        os.environ |= {"SIMMER_CACHE_PATH": str(bundle), "SIMMER_MODE": "frozen"}
        cache = cache.with_suffix(".empty")
    os.environ["SIMMER_CACHE_DIR"] = str(cache)
    os.environ["SIMMER_DEVICES"] = setup.device
    os.environ["SIMMER_NUMERICS"] = "exact" if setup.variant.exact else "close"
    simmer = import_module("simmer")
    if not simmer.stats()["active"]:
        raise BenchError("Simmer did not start")
    return simmer


def configure_torch(setup: Setup) -> None:
    if setup.tiny:
        torch.set_num_threads(1)  # On a busy machine, more only spin, waiting for each other.
    if setup.deterministic:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
    if setup.variant.tunable_op:
        setup.caches.mkdir(parents=True, exist_ok=True)
        os.environ["PYTORCH_TUNABLEOP_ENABLED"] = "1"
        os.environ["PYTORCH_TUNABLEOP_FILENAME"] = str(setup.caches / f"tunableop-{setup.job}.csv")
    if setup.variant.cudnn_benchmark:
        torch.backends.cudnn.benchmark = True
    if not setup.variant.cudnn_attention:
        torch.backends.cuda.enable_cudnn_sdp(False)


def nudge_weights(model: torch.nn.Module) -> None:
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_(torch.nextafter(weight, torch.zeros_like(weight)))


def apply_liger(model: torch.nn.Module) -> None:
    """As transformers' Trainer does under `use_liger_kernel`."""
    try:
        patches = import_module("liger_kernel.transformers.monkey_patch")
    except ImportError as error:
        raise BenchError(f"{error}: pip install liger-kernel") from error
    family = getattr(getattr(model, "config", None), "model_type", type(model).__name__)
    if family not in patches.MODEL_TYPE_TO_APPLY_LIGER_FN:
        raise BenchError(f"Liger has no patch for {family}")
    patches.MODEL_TYPE_TO_APPLY_LIGER_FN[family](model=model)


class Trainer:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._on_gpu = setup.device == "cuda"
        self._steps_done = 0
        configure_torch(setup)
        self._simmer = start_simmer(setup)

        torch.manual_seed(0)
        with torch.device(setup.device):
            jobs = JOBS | TUNED_JOBS | OTHER_JOBS | FURTHER_JOBS
            jobs |= {"graph": graph, "catalogue": catalogue}
            self._job = jobs[setup.job](setup.tiny)
        recipe = self._job.recipe
        if recipe.tf32:
            torch.set_float32_matmul_precision("high")
        if recipe.cudnn_benchmark:
            torch.backends.cudnn.benchmark = True
        model = self._job.model.to(setup.device).train()
        if not setup.dropout:
            disable_dropout(model)
        if setup.variant.nudged:
            nudge_weights(model)
        self._fuse_report = None
        if setup.variant.fused and self._simmer:
            self._fuse_report = self._simmer.fuse(model, skip=setup.variant.skipped_ops)
            if not self._fuse_report.fused:
                raise BenchError("simmer.fuse found nothing to swap")
        if setup.variant.liger:
            apply_liger(model)
        self._forward: Forward = torch.compile(model) if setup.variant.compiled else model
        self._optimizer = recipe.optimizer(model.parameters(), lr=setup.learning_rate)
        scales = self._on_gpu and recipe.autocast == torch.float16
        self._scaler = torch.GradScaler(setup.device, enabled=scales)

    def compile_ahead(self) -> None:
        """Compile beside other processes, and then leave only the weights on the GPU.

        The compiled code first runs in one process at a time, because Inductor then times its
        kernels' configurations, and because the jobs' activations do not fit on a GPU together.
        """
        # By default the backward pass would be compiled at its first run, and so under the lock.
        config: Any = import_module("torch._functorch.config")
        config.force_non_lazy_backward_lowering = True
        callbacks = import_module("torch._dynamo").callback_handler
        self._setup.caches.mkdir(parents=True, exist_ok=True)
        with (self._setup.caches / "first-run.lock").open("w") as lock:
            # After a graph break there is more to compile, for which the others need not wait.
            callbacks.register_start_callback(lambda _: fcntl.flock(lock, fcntl.LOCK_UN))
            callbacks.register_end_callback(lambda _: fcntl.flock(lock, fcntl.LOCK_EX))
            self._backward(self._job.batch(0, self._setup.device)).item()
            callbacks.clear()
            self._optimizer.zero_grad()
            self.release_memory()
        import_module("torch._inductor.async_compile").shutdown_compile_workers()

    def train(self, steps: int, most_seconds: float = math.inf) -> list[Step]:
        """Also restarts the count of peak memory. Two steps run however long they take."""
        if self._on_gpu:
            torch.cuda.reset_peak_memory_stats()
        done: list[Step] = []
        deadline = time.monotonic() + most_seconds
        while len(done) < steps and (len(done) < 2 or time.monotonic() < deadline):
            done.append(self._step())
        return done

    def train_until_idle(
        self, most_steps: int, most_seconds: float, sample_seconds: float
    ) -> list[Step]:
        """Train until Simmer has nothing left to tune, or a cap is reached.

        A busy tuner puts its first sample off, and gets `sample_seconds` more to take it.
        """
        steps: list[Step] = []
        idle_steps = 0
        deadline = time.monotonic() + most_seconds
        while idle_steps < IDLE_STEPS and len(steps) < most_steps:
            steps.append(self._step())
            counters = self.counters()
            idle_steps = idle_steps + 1 if counters["tuning_idle"] else 0
            if time.monotonic() > deadline + (0 if counters["measurements"] else sample_seconds):
                break
        return steps

    def counters(self) -> Json:
        return dict(self._simmer.stats()) if self._simmer else {}

    def fused_ops(self) -> list[str]:
        """Those that simmer.fuse brought into the latest step."""
        return sorted(set(self._fuse_report.fused.values())) if self._fuse_report else []

    def graph_breaks(self) -> int | None:
        """None unless the model is compiled."""
        if not self._setup.variant.compiled:
            return None
        return int(sum(import_module("torch._dynamo.utils").counters["graph_break"].values()))

    def peak_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self._on_gpu else None

    def release_memory(self) -> None:
        """Make room for another process, which leaves only the weights and the optimizer here."""
        torch.cuda.empty_cache()

    def kernel_ms(self) -> dict[str, float]:
        """Time per step of each kernel (of each op, on the CPU), longest first."""
        activity = ProfilerActivity.CUDA if self._on_gpu else ProfilerActivity.CPU
        with profile(activities=[activity], acc_events=True) as profiler:
            self.train(PROFILED_STEPS)
        microseconds = {
            event.key: event.self_device_time_total if self._on_gpu else event.self_cpu_time_total
            for event in profiler.key_averages()
        }
        ranking = sorted(microseconds.items(), key=lambda entry: -entry[1])
        return {name: total / 1000 / PROFILED_STEPS for name, total in ranking if total > 0}

    def _backward(self, batch: Batch) -> torch.Tensor:
        recipe = self._job.recipe
        casts = self._on_gpu and recipe.autocast is not None
        for part in zip(*(tensor.chunk(recipe.micro_batches) for tensor in batch), strict=True):
            with torch.autocast(self._setup.device, recipe.autocast, enabled=casts):
                loss = self._job.loss(self._forward, part)
            share = loss / recipe.micro_batches if recipe.micro_batches > 1 else loss
            torch.autograd.backward(self._scaler.scale(share))
        return loss

    def _step(self) -> Step:
        batch = self._job.batch(self._steps_done, self._setup.device)
        if self._setup.variant.reordered:
            batch = tuple(tensor.flip(0) for tensor in batch)
        self._steps_done += 1
        if self._on_gpu:
            # Not the whole device: waiting for the tuner's stream here would hide what it costs.
            torch.cuda.current_stream().synchronize()

        start = time.perf_counter()
        loss = self._backward(batch)
        if self._job.recipe.clips:
            self._scaler.unscale_(self._optimizer)
            torch.nn.utils.clip_grad_norm_(self._job.model.parameters(), 1.0)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        value = loss.item()
        return Step(ms=1000 * (time.perf_counter() - start), loss=value)
