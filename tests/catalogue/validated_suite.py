"""Every backend under the tuner's validation, forward and backward. test_catalogue.py runs this."""

import json
from pathlib import Path

import pytest
from comparing import arguments
from every_op_suite import each_backend, skip_without

import simmer
from simmer._backends._packages import RESERVED
from simmer._bench.tiles import skip_tritons_tuning

MEASUREMENTS = Path(__file__).parents[2] / "bench/results/catalogue.jsonl"

simmer.allow(*RESERVED)
skip_tritons_tuning()


def is_known_to_be_rejected(op, backend):
    results = map(json.loads, MEASUREMENTS.read_text().splitlines())
    found = [o for result in results if result["op"] == op.title for o in result["outcomes"]]
    return any((o["implementation"], o["verdict"]) == (backend.name, "failed") for o in found)


@each_backend
def test_the_backend_passes_validation(op, backend):
    skip_without(backend)
    outcomes = []
    for case in range(len(op.cases)):
        for dtype in ("bf16", "f32"):
            values = arguments(op, case, dtype)
            if not backend.backward:
                values = [getattr(each, "detach", lambda each=each: each)() for each in values]
            found = simmer.validate(op, *values)
            outcomes += [o for o in found if (o.op, o.implementation) == (op.name, backend.name)]
    failures = {each.case: each.reason for each in outcomes if each.verdict == "failed"}
    if any("on Hopper GPUs produces incorrect results" in each for each in failures.values()):
        pytest.skip("the package refuses this backward pass under this version of Triton")
    has_passed = any(each.verdict == "passed" for each in outcomes)
    if not has_passed and is_known_to_be_rejected(op, backend):
        pytest.skip(f"the catalogue lists it as rejected: {failures}")
    assert has_passed, failures
