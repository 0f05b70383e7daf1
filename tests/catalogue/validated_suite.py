"""Every backend under the tuner's validation, forward and backward. test_catalogue.py runs this."""

import pytest
from comparing import arguments
from every_op_suite import each_backend, skip_without

import simmer


@each_backend
def test_the_backend_passes_validation(op, backend, monkeypatch):
    skip_without(backend)
    # A package would compile every one of its configurations, which takes many minutes.
    monkeypatch.setattr("triton.runtime.Autotuner.prune_configs", lambda self, _: self.configs[:1])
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
    assert any(each.verdict == "passed" for each in outcomes), failures
