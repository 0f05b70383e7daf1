"""The command line."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from bench.variants import VARIANTS

REPOSITORY = Path(__file__).resolve().parent.parent
JOB_NAMES = ("gpt2", "llama", "bert", "vit", "resnet", "varlen")
TUNED_JOB_NAMES = ("nanogpt", "qwen3", "resnet-nhwc", "moe-bf16")
OTHER_JOB_NAMES = ("t5", "moe", "gemma", "deberta", "whisper", "convnext", "swin", "efficientnet")
FURTHER_JOB_NAMES = (
    *("mamba2", "modernbert", "lora", "clip", "wav2vec2", "lstm"),
    *("mobilenet", "maxvit", "segformer", "retinanet", "video", "unet"),
)
ALL_JOB_NAMES = (
    *(JOB_NAMES + TUNED_JOB_NAMES + OTHER_JOB_NAMES + FURTHER_JOB_NAMES),
    *("graph", "catalogue"),
)
CHANGING_JOB_NAMES = ("varlen", "graph")  # whose every step has new shapes
CARD_JOB_NAMES = (*JOB_NAMES, *TUNED_JOB_NAMES, *OTHER_JOB_NAMES, "overhead")
CARD_TIMEOUT = 400  # since it compiles many jobs at once
OPTIMIZERS = ("adamw", "muon")
COMMANDS = {
    "speed": "step time, peak memory and loss of each job, against stock (the default)",
    "card": "the published run of one GPU: all jobs and the overhead, by one fixed method",
    "fidelity": "how far losses stray from stock's with dropout off, beside rounding alone",
    "deterministic": "whether a deterministic job's losses equal stock's bit for bit",
    "phases": "how fast the last of some jobs is tuned in one process, against a fresh one",
    "finetune": "a LoRA fine-tune with transformers' Trainer under torchrun, against stock",
    "example": "the C++ example, linked with and without Simmer",
    "overhead": "host time per call, with and without Simmer's hook",
}
DEFAULT_VARIANTS = {
    "speed": ("cold", "warm"),
    "card": ("compile", "cold", "warm", "compile+simmer"),
    "fidelity": ("reordered", "nudged", "cold", "warm"),
    "deterministic": ("exact", "exact-warm"),
}


@dataclass(frozen=True)
class Options:
    command: str
    output: Path = Path("build/bench.json")
    results: Path = Path()
    device: str | None = None
    timeout: float = 120
    cache_dir: Path | None = None
    lists_caches: bool = True
    jobs: tuple[str, ...] = JOB_NAMES
    variants: tuple[str, ...] = ()
    tiny: bool = False
    steps: int = 20
    tuning_steps: int = 300
    tuning_seconds: float = 15
    sample_seconds: float = 0
    settle_seconds: int = 8
    varlen_steps: int = 45
    varlen_seconds: float = 60
    profile: tuple[str, ...] = ()
    finetune_steps: int = 60
    ranks: int = 1
    optimizer: str = "adamw"
    bin_dir: Path = REPOSITORY / "build" / "bin"
    example_steps: int | None = None
    force: tuple[str, ...] = ()
    size: int = 16

    @property
    def trains_jobs(self) -> bool:
        return self.command in (*DEFAULT_VARIANTS, "phases")


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive whole number")
    return int(text)


def names_among(known: Collection[str]) -> Callable[[str], tuple[str, ...]]:
    def parse(text: str) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(text.split(",")))
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return names

    return parse


def add_common_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=Path, metavar="FILE", help=f"the JSON report ({Options.output})")
    add("--device", choices=("cuda", "cpu"), help="(cuda where there is a GPU)")
    timeouts = f"{Options.timeout}; {CARD_TIMEOUT} for card"
    add("--timeout", type=positive, help=f"seconds for one phase of a run ({timeouts})")
    add("--cache-dir", type=Path, metavar="DIR", help="keep Simmer's caches here (temporary)")


def add_job_options(parser: argparse.ArgumentParser, variants: tuple[str, ...]) -> None:
    add = parser.add_argument
    add(
        "--jobs",
        type=names_among(ALL_JOB_NAMES),
        help=f"any of {','.join(ALL_JOB_NAMES)} (the first {len(JOB_NAMES)})",
    )
    add(
        "--variants",
        type=names_among(VARIANTS),
        default=variants,
        help=f"to compare with stock, in order; any of {', '.join(VARIANTS)} (%(default)s)",
    )
    add("--tiny", action="store_true", help="toy models, to test the benchmark itself")
    add("--steps", type=positive, help=f"steps to compare ({Options.steps})")
    add("--tuning-steps", type=positive, help=f"cap on a cold start ({Options.tuning_steps})")
    add("--tuning-seconds", type=positive, help=f"cap on a cold start ({Options.tuning_seconds})")


def add_card_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="FILE", help="the GPU's run; its finished jobs are skipped")
    add("--jobs", type=names_among(CARD_JOB_NAMES), help=f"({','.join(CARD_JOB_NAMES)})")
    add("--variants", type=names_among(VARIANTS), help=f"({','.join(DEFAULT_VARIANTS['card'])})")
    add("--tiny", action="store_true", help="toy models, to test the benchmark itself")
    parser.set_defaults(
        jobs=CARD_JOB_NAMES,
        variants=DEFAULT_VARIANTS["card"],
        timeout=CARD_TIMEOUT,
        lists_caches=False,
        steps=20,
        tuning_seconds=8,
        tuning_steps=700,
        sample_seconds=18,
        settle_seconds=0,
    )


def add_phases_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    jobs = "graph,gpt2,efficientnet"
    add("--jobs", type=names_among(ALL_JOB_NAMES), default=jobs, help="in order (%(default)s)")
    add("--tiny", action="store_true", help="toy models, to test the benchmark itself")
    add("--tuning-seconds", type=positive, help=f"of each job ({Options.tuning_seconds})")


def add_finetune_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tiny", action="store_true", help="a toy model, to test the benchmark itself")
    add("--steps", dest="finetune_steps", type=positive, help=f"({Options.finetune_steps})")
    add(
        "--ranks", type=positive, help=f"processes; over gloo if they share a GPU ({Options.ranks})"
    )
    add("--optimizer", choices=OPTIMIZERS, help=f"({Options.optimizer})")


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Simmer's benchmarks.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {
        name: subparsers.add_parser(
            name,
            help=summary,
            description=f"{summary}. Defaults are in brackets.",
            argument_default=argparse.SUPPRESS,
        )
        for name, summary in COMMANDS.items()
    }
    for name, command in commands.items():
        add_common_options(command)
        if name == "card":
            add_card_options(command)
        elif name in DEFAULT_VARIANTS:
            add_job_options(command, DEFAULT_VARIANTS[name])
        elif name == "phases":
            add_phases_options(command)
        elif name == "finetune":
            add_finetune_options(command)
        if name in ("card", "example", "overhead"):
            command.add_argument("--bin-dir", type=Path, help="the built programs (build/bin)")
    commands["speed"].add_argument(
        "--settle-seconds",
        type=whole,
        help=f"of training before a fixed shape is timed ({Options.settle_seconds}; 0 if tiny)",
    )
    commands["speed"].add_argument(
        "--varlen-steps",
        type=positive,
        help=f"all that varlen or graph trains ({Options.varlen_steps})",
    )
    commands["speed"].add_argument(
        "--varlen-seconds",
        type=positive,
        help=f"after which a variant starts no further step of those ({Options.varlen_seconds})",
    )
    commands["speed"].add_argument(
        "--profile",
        type=names_among(["stock", *VARIANTS]),
        metavar="VARIANTS",
        help="list the top kernels of these, after measuring them",
    )
    commands["example"].add_argument(
        "--steps", dest="example_steps", type=positive, help="(the example's own)"
    )
    commands["overhead"].add_argument(
        "--force",
        type=lambda text: tuple(text.split(",")),
        metavar="IMPLEMENTATIONS",
        help="to serve the known cases (cublaslt on a GPU, else eigen)",
    )
    commands["overhead"].add_argument(
        "--size", type=positive, help=f"rows and columns of the matrices ({Options.size})"
    )
    return parser


def cache_problem(options: Options) -> str | None:
    """Say why a cold variant would not start cold, or a warm one not warm."""
    for job in options.jobs:
        filled_earlier = set()
        for variant in (VARIANTS[name] for name in options.variants if VARIANTS[name].cache):
            folder = options.cache_dir and variant.cache_folder(options.cache_dir, job)
            filled = variant.cache in filled_earlier or bool(folder and any(folder.glob("*")))
            if variant.cold and filled:
                return f"{variant.name} needs an empty cache: remove {folder}"
            if not variant.cold and not filled:
                return f"{variant.name} needs its cold variant first, or a --cache-dir with {job}"
            filled_earlier.add(variant.cache)
    return None


def parse_options(arguments: list[str]) -> Options:
    if not arguments or (arguments[0].startswith("--") and arguments[0] != "--help"):
        arguments = ["speed", *arguments]
    parser = build_parser()
    given = vars(parser.parse_args(arguments))
    if given.get("tiny"):
        given.setdefault("settle_seconds", 0)
    options = Options(**given)
    if problem := cache_problem(options):
        parser.error(problem)
    if unused := set(options.profile) - {"stock", *options.variants}:
        parser.error(f"--profile names {', '.join(sorted(unused))}, which --variants lacks")
    if options.command == "card" and options.results.resolve() == options.output.resolve():
        parser.error("--output is the full report, and must be another file than FILE")
    if options.varlen_steps < 2:
        parser.error("--varlen-steps must be at least 2, since the first step is not compared")
    if options.finetune_steps < 2:
        parser.error("--steps must be at least 2, since the first step is not compared")
    return options
