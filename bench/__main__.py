"""Run the benchmark that the command line names."""

import os
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from bench.options import Options, parse_options
from bench.programs import require_packages
from bench.report import BenchError, Report


def run_command(options: Options, caches: Path) -> bool:
    # Commands are imported on demand, since torch and the model libraries take seconds to load.
    if options.trains_jobs:
        require_packages("torch", "transformers", "timm")
        # Lets those libraries ask for a GPU without starting CUDA, which does not survive a fork.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    report = Report(options)
    import_module(f"bench.commands.{options.command}").run(options, caches, report)
    print(f"\nwrote {options.output}")
    return report.succeeded


def main() -> int:
    options = parse_options(sys.argv[1:])
    # Not a TemporaryDirectory: its finaliser would also run in the first forked worker to exit.
    scratch = Path(tempfile.mkdtemp(prefix="simmer-bench-"))
    try:
        return 0 if run_command(options, options.cache_dir or scratch) else 1
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    finally:
        shutil.rmtree(scratch)


if __name__ == "__main__":
    sys.exit(main())
