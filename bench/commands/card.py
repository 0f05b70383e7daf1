"""The published run of one GPU, by one fixed method. bench.pages puts it into the docs.

Its file is a list of parts, one for each time that the command ran, and each job is in one of them.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from bench.commands import overhead, speed
from bench.machine import prepare_machine
from bench.options import CARD_JOB_NAMES, DEFAULT_VARIANTS, Options
from bench.programs import output_of
from bench.report import BenchError, Json, Report, write_json
from bench.run import Run
from bench.trainer import Setup
from bench.variants import VARIANTS

BULKY_FIELDS = ("cache", "losses", "kernel_ms")
JOBS_AT_ONCE = 10  # whose compiled processes wait with their weights on the GPU


def variants_of(job: str, options: Options) -> tuple[str, ...]:
    if job == "overhead":
        return ()
    # torch.compile compiles varlen anew for each length, which would take half an hour.
    return tuple(
        name for name in options.variants if job != "varlen" or not VARIANTS[name].compiled
    )


def read_parts(path: Path, device: str) -> list[Json]:
    try:
        parts = list(json.loads(path.read_text()))
        others = {part["machine"]["device"] for part in parts} - {device}
    except FileNotFoundError:
        return []
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BenchError(f"{path} is not a file of `python -m bench card`: {error}") from error
    if others:
        raise BenchError(f"{path} holds a run on {', '.join(others)}, but this is {device}")
    return parts


def is_finished(job: str, parts: list[Json], options: Options) -> bool:
    runs = [run for part in parts for run in part["runs"] if run["job"] == job]
    succeeded = {run["variant"] for run in runs if not run.get("error")}
    return succeeded >= {"stock", *variants_of(job, options)}


def describe_part(options: Options, report: Report) -> Json:
    """The command is without its paths, which mean nothing on another machine."""
    words = ["python -m bench card FILE"]
    if options.jobs != CARD_JOB_NAMES:
        words.append(f"--jobs {','.join(options.jobs)}")
    if options.variants != DEFAULT_VARIANTS["card"]:
        words.append(f"--variants {','.join(options.variants)}")
    if options.tiny:
        words.append("--tiny")
    version = output_of(["simmer", "--version"], {}, options.timeout).split()[-1]
    return {
        "command": " ".join(words),
        "date": report.document["date"],
        "environment": report.document["environment"],
        "machine": report.document["machine"] | {"simmer": version},
        "runs": [],
    }


def replace_job(job: str, runs: list[Json], parts: list[Json]) -> None:
    """The last part gets the runs, and the others lose theirs of this job."""
    for part in parts:
        part["runs"] = [run for run in part["runs"] if run["job"] != job]
    for run in runs:
        kept = {field: value for field, value in run.items() if field not in BULKY_FIELDS}
        step_ms = [round(ms, 2) for ms in run.get("step_ms", [])]
        parts[-1]["runs"].append(kept | {"job": job, "step_ms": step_ms})


def compile_side_by_side(
    jobs: list[str], options: Options, device: str, caches: Path, workers: ExitStack
) -> dict[Setup, Run]:
    """In turn it would take many minutes. A later variant finds an earlier one's code cached.

    The other variants cannot start early, since Simmer's budget grows while a process waits, and
    their figures include how soon the gain arrives.
    """
    runs: dict[Setup, Run] = {}
    for name in (name for name in options.variants if VARIANTS[name].compiled):
        chosen = (job for job in jobs if name in variants_of(job, options))
        setups = (Setup(job, VARIANTS[name], device, options.tiny, caches) for job in chosen)
        wave = {setup: workers.enter_context(Run(setup, options)) for setup in setups}
        with ThreadPoolExecutor(JOBS_AT_ONCE) as threads:
            list(threads.map(Run.compile_ahead, wave.values()))
        runs |= wave
    return runs


def run(options: Options, caches: Path, report: Report) -> None:
    device = prepare_machine(options, report)
    parts = read_parts(options.results, report.document["machine"]["device"])
    jobs = [job for job in options.jobs if not is_finished(job, parts, options)]
    write_json(options.results, parts)  # So that a bad path shows before any time is spent.
    parts.append(describe_part(options, report))
    print(f"to run: {', '.join(jobs) or 'nothing'}", flush=True)
    started = time.monotonic()

    for first in range(0, len(jobs), JOBS_AT_ONCE):
        group = jobs[first : first + JOBS_AT_ONCE]
        with ExitStack() as workers:
            compiled = compile_side_by_side(group, options, device, caches, workers)
            print(f"compiled after {time.monotonic() - started:.0f} s", flush=True)
            for job in group:
                earlier = len(report.document["runs"])
                if job == "overhead":
                    overhead.time_calls(["stock"], options, caches, report)
                else:
                    method = replace(options, jobs=(job,), variants=variants_of(job, options))
                    speed.compare_jobs(method, device, caches, report, compiled)
                replace_job(job, report.document["runs"][earlier:], parts)
                write_json(options.results, [part for part in parts if part["runs"]])
                print(f"saved {job} after {time.monotonic() - started:.0f} s", flush=True)
