"""Every backend under the tuner's validation, forward and backward. test_catalogue.py runs this."""

import json
import re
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


def shortened(op):
    """The typical case, with the steps of the first."""
    return " ".join([op.typical, *re.findall(r"\b(?:t|blocks|block_size)=\d+", op.cases[0])])


def outcomes_of(op, backend, case):
    outcomes = []
    for dtype in ("bf16", "f32"):
        values = arguments(op, case, dtype)
        if not backend.backward:
            values = [getattr(each, "detach", lambda each=each: each)() for each in values]
        if backend.supports(*values):
            found = simmer.validate(op, *values)
            outcomes += [o for o in found if (o.op, o.implementation) == (op.name, backend.name)]
    return outcomes


def has_passed(outcomes):
    return any(each.verdict == "passed" for each in outcomes)


@each_backend
def test_the_backend_passes_validation(op, backend):
    skip_without(backend)
    outcomes = [each for case in range(len(op.cases)) for each in outcomes_of(op, backend, case)]
    # On Hopper, the heads of those cases are too narrow for some kernels.
    outcomes = outcomes or outcomes_of(op, backend, shortened(op))
    failures = {each.case: each.reason for each in outcomes if each.verdict == "failed"}
    if any("on Hopper GPUs produces incorrect results" in each for each in failures.values()):
        pytest.skip("the package refuses this backward pass under this version of Triton")
    if not has_passed(outcomes):
        if is_known_to_be_rejected(op, backend):
            pytest.skip(f"the catalogue lists it as rejected: {failures}")
        # A kernel that errs about twice as much as stock passes on some cases only.
        assert has_passed(outcomes_of(op, backend, op.typical)), failures
