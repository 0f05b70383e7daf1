"""What the bits of deterministic and frozen runs may depend on."""

import pytest
from bundles import planted_products, text_of

CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}  # deterministic mode needs it
FROZEN = {"SIMMER_MODE": "frozen", "SIMMER_CACHE_PATH": "bundle"}


@pytest.fixture
def bundle(by_device, device, job, shell, simmer):
    if device not in by_device:
        job("resumed.py", "ordinary", "0", "1", SIMMER_CACHE_DIR="tuned")
        products = planted_products(shell, simmer, "tuned")
        # Without the backward pass's, which another cache could then add.
        by_device[device] = text_of(record for record in products if record["op"] == "addmm")
    (shell.folder / "bundle").write_text(by_device[device])
    return shell.folder / "bundle"


def test_a_deterministic_run_has_stocks_bits_whatever_the_cache(bundle, job, shell, simmer, device):
    stock, _ = job("resumed.py", "deterministic", "0", "4", SIMMER_MODE="off", **CUBLAS)
    job("resumed.py", "deterministic", "0", "2", **CUBLAS)
    shell.run(simmer, "cache", "import", bundle)
    resumed, _ = job("resumed.py", "deterministic", "2", "4", **CUBLAS)
    assert resumed["digest"] == stock["digest"]
    if device == "cpu":  # which has no exact implementation; an inexact one may agree by chance
        assert resumed["replaced_calls"] == 0


@pytest.mark.usefixtures("bundle")
def test_a_frozen_run_that_is_resumed_beside_another_cache_equals_the_whole(job):
    whole, _ = job("resumed.py", "ordinary", "0", "4", **FROZEN)
    assert whole["replaced_calls"] > 0
    job("resumed.py", "ordinary", "0", "2", **FROZEN)
    job("train.py")
    resumed, _ = job("resumed.py", "ordinary", "2", "4", fresh=True, **FROZEN)
    assert resumed["digest"] == whole["digest"]
    assert resumed["cases_from_cache"] == whole["cases_from_cache"]


@pytest.mark.parametrize("fault", ["missing", "cut short"])
def test_a_frozen_job_without_its_whole_bundle_does_not_start(bundle, job, fault):
    if fault == "missing":
        bundle.unlink()
    else:
        bundle.write_text(bundle.read_text()[:-40])
    stats, stderr = job("train.py", status=1, SIMMER_LOG="quiet", **FROZEN)
    (error,) = stderr.splitlines()
    assert stats is None
    assert "a frozen job must follow its bundle" in error
    assert str(bundle) in error
