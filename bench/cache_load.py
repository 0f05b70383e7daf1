"""How long a job takes to load a large bundle, and how much memory: `python -m bench.cache_load`.

A real trial gives one record, and copies of it with other shapes fill each bundle. The load lasts
from a job's first call, which must not wait for it, until the bundle's last record serves it.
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
first_call_ms = 1000 * (usage()[0] - before[0])
while not simmer.stats()[sys.argv[2]]:
    if sys.argv[2] == "cases_tuned":
        a @ a
    else:
        time.sleep(0.02)
print(json.dumps([*(after - start for after, start in zip(usage(), before)), first_call_ms]))
"""


def run_until(counter: str, device: str, cache: Path, **settings: str) -> list[float]:
    """The wall time, CPU time and memory until the counter rises, and the first call's time."""
    environment = {"SIMMER_DEVICES": device, "SIMMER_CACHE_DIR": str(cache)} | settings
    command = [sys.executable, "-c", JOB, device, counter]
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
    run_until("cases_tuned", device, folder / "seed", SIMMER_BUDGET="100")
    (seed,) = list_cache(folder / "seed", TIMEOUT_S)
    columns = {"file MiB": ".0f", "load s": ".2f", "load CPU s": ".2f", "memory MiB": ".0f"}
    table = Table({"records": 9}, columns | {"first call ms": ".1f"})
    bundle = folder / "bundle.jsonl"
    for records in sizes:
        write_bundle(bundle, seed, records)
        cache = folder / f"empty-{records}"
        figures = run_until("cases_from_cache", device, cache, SIMMER_CACHE_PATH=str(bundle))
        table.row([f"{records:,}"], [bundle.stat().st_size / 2**20, *figures])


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
