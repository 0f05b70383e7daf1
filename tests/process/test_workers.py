"""Forked and spawned workers are served as ranks, and a DataLoader's are left alone."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from shell import PLANTED

SCRIPT = Path(__file__).parent / "scripts/workers.py"
LAST_LINE_OF_SUMMARY = "simmer: for each case"


@pytest.fixture
def workers(shell, simmer):
    """Runs a scenario, and returns what each worker found, and the job's stderr."""

    def run(*scenario, device="cpu"):
        flags = "--log=info", f"--plugins={PLANTED}", f"--devices={device}"
        job = sys.executable, SCRIPT, device, *scenario
        result = shell.fork(simmer, "run", *flags, "--", *job, GLOO_SOCKET_IFNAME="lo")
        return json.loads(result.stdout.splitlines()[-1]), result.stderr

    return run


def summaries(shell, stderr):
    """How many were printed, and how many kept."""
    return stderr.count(LAST_LINE_OF_SUMMARY), len(list(shell.cache.glob("summaries/*.summary")))


def test_forked_ranks_are_served_but_not_where_they_compute_alike(workers, shell, device):
    found, stderr = workers("data_parallel", device=device)
    assert [(rank["alike"], rank["own"]) for rank in found] == [([False, False], True)] * 2
    assert summaries(shell, stderr) == (1, 1)
    # They have left by os._exit, after their last counters and under their own process ids.
    assert shell.intercepted_calls() == [0, *sorted(rank["calls"] for rank in found)]
    assert len(list(shell.cache.glob("choices/*"))) == 2
    assert not list(shell.cache.glob("trials/*"))
    assert "calls by once" in (shell.folder / "summary").read_text()


@pytest.mark.parametrize("scenario", [("started", "spawn", "2"), ("in_group",), ("notebook",)])
def test_ranks_keep_stocks_bits_and_one_prints(workers, shell, scenario):
    if scenario == ("notebook",) and importlib.util.find_spec("accelerate") is None:
        pytest.skip("accelerate is not installed")
    found, stderr = workers(*scenario)
    assert found == [{"alike": False, "active": True}] * 2
    assert summaries(shell, stderr) == (1, 1)


@pytest.mark.parametrize(
    ("scenario", "jobs"), [(("independent",), 2), (("started", "fork", "1"), 1)]
)
def test_a_fork_that_is_no_rank_is_a_job_of_its_own(workers, shell, scenario, jobs):
    found, stderr = workers(*scenario)
    assert found == [{"alike": True, "active": True}] * jobs
    assert summaries(shell, stderr) == (jobs, jobs)


def test_a_worker_that_is_forked_too_late_says_so(workers):
    found, stderr = workers("after_a_call")
    assert found == [{"alike": False, "active": False}]
    assert stderr.count("this worker runs without Simmer") == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_worker_is_left_alone(workers, shell, method):
    found, stderr = workers("loaded", method)
    assert found == [{"active": False, "calls": 0}]
    assert "simmer:" not in stderr
    assert shell.intercepted_calls() == [0]
    assert not shell.cache.exists()


def test_no_child_of_a_busy_parent_hangs_however_it_ends(workers):
    found, _ = workers("busy", "6")
    served, on_stock = {"active": True, "calls": 2}, {"active": False, "calls": 0}
    # A fork does not wait for ever for a thread that the host has put aside.
    assert served in found[:6]
    assert all(child in (served, on_stock) for child in found[:6])
    assert found[6:] == [on_stock] * 6
