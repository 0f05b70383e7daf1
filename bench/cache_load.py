"""How long a job takes to load a large bundle, and how much memory: `python -m bench.cache_load`.

A real trial gives one record, and copies of it with other shapes fill each bundle. A frozen job's
first call waits for the load, so that call's time is the load's. A tuning job's must not wait.
"""

import argparse
import json
import sys
import tempfile
import zlib
from pathlib import Path

from bench.options import positive
from bench.programs import list_cache, output_of
from bench.report import BenchError, Json, Table

TIMEOUT_S = 600
FINDINGS = 6  # about as many as a product has on a GPU
CLASSES = 200

JOB = """
import json, resource, sys, time, torch, simmer
def usage():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter(), time.process_time(), peak
a = torch.ones(96, 96, dtype=torch.float16, device=sys.argv[1])
before = usage()
a @ a
first_call = [after - start for after, start in zip(usage(), before)]
while sys.argv[2] == "settle" and not simmer.stats()["cases_tuned"]:
    a @ a
print(json.dumps([*first_call, simmer.stats()["cases_from_cache"]]))
"""


def run_job(device: str, cache: Path, then: str = "exit", **settings: str) -> list[float]:
    """The first call's wall time, CPU time and memory, and the cases that the cache served."""
    environment = {"SIMMER_DEVICES": device, "SIMMER_CACHE_DIR": str(cache)} | settings
    command = [sys.executable, "-c", JOB, device, then]
    return list(json.loads(output_of(command, environment, TIMEOUT_S)))


def framed(text: str) -> str:
    return f'{{"format":1,"crc32":"{zlib.crc32(text.encode()):08x}","record":{text}}}\n'


def write_bundle(path: Path, seed: Json, records: int) -> None:
    rival = seed["findings"][-1]
    more = [rival | {"configuration": f"variant={n}"} for n in range(FINDINGS)]
    copy = seed | {"case": "CASE", "class": "CLASS", "time": "TIME"}
    copy["findings"] = (seed["findings"] + more)[: max(FINDINGS, len(seed["findings"]))]
    template = json.dumps(copy, separators=(",", ":"))
    with path.open("w") as bundle:
        for n in range(1, records):
            case = f"f16[{100 + n % 1000},64] f16[64,{1 + n // 1000}]"
            group = f"{seed['class']} {n % CLASSES}"
            text = template.replace("CASE", case).replace("CLASS", group)
            bundle.write(framed(text.replace('"TIME"', str(seed["time"] - n))))
        bundle.write(framed(json.dumps(seed)))


def measure(device: str, sizes: list[int], folder: Path) -> None:
    run_job(device, folder / "seed", "settle", SIMMER_BUDGET="100")
    (seed,) = list_cache(folder / "seed", TIMEOUT_S)
    columns = {"file MiB": ".0f", "load s": ".2f", "load CPU s": ".2f", "memory MiB": ".0f"}
    table = Table({"records": 9}, columns | {"tuning job's first call ms": ".1f"})
    bundle = folder / "bundle.jsonl"
    for records in sizes:
        write_bundle(bundle, seed, records)
        cache = folder / f"empty-{records}"
        *load, served = run_job(device, cache, SIMMER_MODE="frozen", SIMMER_CACHE_PATH=str(bundle))
        if served != 1:
            raise BenchError("the bundle's last record did not serve")
        first_call_s = run_job(device, cache, SIMMER_CACHE_PATH=str(bundle))[0]
        table.row([f"{records:,}"], [bundle.stat().st_size / 2**20, *load, 1000 * first_call_s])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cache_load", description=__doc__)
    parser.add_argument("records", nargs="*", type=positive, default=[1, 100_000, 1_000_000])
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cpu")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="simmer-bench-") as folder:
        try:
            measure(arguments.device, arguments.records, Path(folder))
        except BenchError as error:
            sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
