"""Fused chains give the bits of their ops, and go through the tuner like any other case."""

import pytest

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

FUSED = {"SIMMER_FORCE": "chain=generated", "SIMMER_NUMERICS": "exact"}
GELU = "chain_mul_to_f32_pow_3_mul_add_mul_tanh_add_mul"


@pytest.mark.parametrize("first", range(0, 72, 6))
def test_random_programs(job, first):
    found, _ = job(
        "random_programs.py", str(first), "6", "140", fresh=True, SIMMER_MODE="frozen", **FUSED
    )
    print(found)
    assert (found["programs"], found["wrong"], found["troubles"]) == (840, [], 0)
    assert found["fused_calls"] > found["programs"]


def test_optimizers(job):
    stock, _ = job("chains.py", "optimizers", SIMMER_MODE="off")
    ours, _ = job("chains.py", "optimizers", **FUSED)
    assert ours["outcomes"] == stock["outcomes"]
    assert [name for name, calls in ours["fused"].items() if calls < 10] == []


def test_training_keeps_its_bits_and_its_peak(job):
    stock, _ = job("chains.py", "training", SIMMER_MODE="off")
    ours, _ = job("chains.py", "training", SIMMER_MODE="frozen", **FUSED)
    assert ours["outcomes"] == stock["outcomes"]
    assert ours["peak"] <= stock["peak"]
    assert any(name.startswith(GELU) for name in ours["kernels"]), ours["kernels"]


def test_a_held_launch_does_not_wait_for_the_hosts_next_call(job):
    found, _ = job("chains.py", "waiting", **FUSED)
    assert found["held"] == 2


def test_chains_are_tuned_stored_and_banned(job, shell, simmer):
    cold, _ = job("chains.py", "tuning")
    assert cold["fused_calls"] > 0
    assert (cold["troubles"], cold["rejected"]) == (0, 0)
    assert "ops=" in shell.run(simmer, "explain", "chain", SIMMER_DEVICES="cuda").stdout

    frozen, _ = job("chains.py", "tuning", SIMMER_MODE="frozen")
    assert (frozen["trials"], frozen["fused_calls"] > 0) == (0, True)

    shell.run(simmer, "ban", "chain=generated")
    banned, _ = job("chains.py", "tuning", SIMMER_MODE="frozen")
    assert (banned["fused_calls"], banned["kernels"]) == (0, [])
