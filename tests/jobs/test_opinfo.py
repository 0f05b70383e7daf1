"""PyTorch's own samples and error inputs, with each implementation forced where it claims them."""

import collections
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from shell import Shell
from suites import declared_suites

SCRIPT = Path(__file__).parent / "scripts/opinfo.py"
DTYPES = "float32", "bfloat16", "float16"
MOST_PROCESSES = 16  # each takes a CUDA context


def lacking(suite):
    if suite.device == "cuda" and not torch.cuda.is_available():
        return "a GPU"
    is_for_hopper = suite.name == "cuda-convolution-planes" or suite.implementation == "sliced"
    if is_for_hopper and torch.cuda.get_device_capability() != (9, 0):
        return "a Hopper GPU"
    return None


@pytest.fixture(scope="module")
def reports(request, python_path, tmp_path_factory):
    """By suite, the futures of its processes. All that were selected run side by side."""

    def run(shell, suite, dtypes):
        entries = dict.fromkeys(sum(suite.entries.values(), suite.composites))
        result = shell.run(
            *(sys.executable, SCRIPT, suite.device, "exact" if suite.exact else "close"),
            *(",".join(dtypes), *entries),
            PYTHONPATH=python_path,
            SIMMER_DEVICES=suite.device,
            SIMMER_FORCE=suite.forcing,
            SIMMER_MODE="frozen",
            SIMMER_TEST_SMALL_CALLS="1",
            OMP_WAIT_POLICY="passive",
        )
        return json.loads(result.stdout.splitlines()[-1])

    def start(suite):
        # The exact ones have the most samples and kernels.
        shards = [(dtype,) for dtype in DTYPES] if suite.exact else [DTYPES]
        shell = Shell(tmp_path_factory.mktemp(suite.name))
        return [pool.submit(run, shell, suite, dtypes) for dtypes in shards]

    selected = [
        item.callspec.params["suite"]
        for item in request.session.items
        if "reports" in item.fixturenames
    ]
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MOST_PROCESSES)) as pool:
        yield {suite.name: start(suite) for suite in selected if not lacking(suite)}


@pytest.mark.parametrize("suite", declared_suites(), ids=lambda suite: suite.name)
def test_samples_give_what_stock_gives(reports, suite):
    if device := lacking(suite):
        pytest.skip(f"needs {device}")
    shards = [future.result() for future in reports[suite.name]]
    faults = [fault for shard in shards for fault in shard["faults"]]
    assert not faults, "\n".join(faults[:40])
    assert [shard["troubles"] for shard in shards] == [0] * len(shards)

    served = sum((collections.Counter(shard["served"]) for shard in shards), collections.Counter())
    for op, entries in suite.entries.items():
        direction = "backward" if op.endswith("_backward") else "forward"
        calls = sum(served[f"{entry} {direction}"] for entry in entries)
        assert calls > 0, f"no sample reached {op}={suite.implementation}"
        print(f"{op}={suite.implementation} served {calls} calls")
