"""Running other programs: the simmer command and the built benchmarks."""

import json
import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

from bench.options import Options
from bench.report import BenchError, Json


def output_of(command: list[str], environment: dict[str, str], timeout: float | None) -> str:
    try:
        return subprocess.run(
            command,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            text=True,
            timeout=timeout,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise BenchError(str(error)) from error


def list_cache(cache: Path, timeout: float) -> list[Json]:
    command = ["simmer", "cache", "list", "--json"]
    return list(json.loads(output_of(command, {"SIMMER_CACHE_DIR": str(cache)}, timeout)))


def export_cache(cache: Path, bundle: Path) -> None:
    command = ["simmer", "cache", "export", str(bundle)]
    output_of(command, {"SIMMER_CACHE_DIR": str(cache)}, timeout=None)


def built_program(name: str, options: Options) -> list[str]:
    """The start of a command line that runs `name` on the chosen device."""
    path = options.bin_dir.resolve() / name
    if not path.is_file():
        raise BenchError(f"there is no {path}; build it, or see --bin-dir")
    return [str(path), *(["--device", options.device] if options.device else [])]


def run_linked(
    command: list[str], cache: Path, options: Options, force: str | None = None
) -> tuple[str, Json]:
    """Run a program that links Simmer, and return its output and Simmer's counters."""
    cache.parent.mkdir(parents=True, exist_ok=True)
    stats = cache.with_suffix(".stats.json")
    stats.unlink(missing_ok=True)
    environment = {"SIMMER_CACHE_DIR": str(cache), "SIMMER_STATS": str(stats)}
    if options.device:
        environment["SIMMER_DEVICES"] = options.device
    if force:
        environment["SIMMER_FORCE"] = force
    output = output_of(command, environment, options.timeout)
    if not stats.exists():
        raise BenchError(f"{command[0]} wrote no counters, so Simmer did not run in it")
    return output, json.loads(stats.read_text())


def query_gpu(field: str) -> str | None:
    """A field of nvidia-smi for the first GPU, or None without one."""
    try:
        command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
        return output_of(command, {}, timeout=10).partition("\n")[0]
    except BenchError:
        return None


def require_packages(*names: str) -> None:
    if missing := [name for name in names if not find_spec(name)]:
        raise BenchError(f"{', '.join(missing)} missing: pip install -r bench/requirements.txt")


def empty_cache(folder: Path) -> Path:
    if any(folder.glob("*")):
        raise BenchError(f"cold needs an empty cache: remove {folder}")
    return folder.resolve()
