"""Signals, profiles, debug modes, restarts and checkpoints, beside the tuner."""

import signal

import pytest


def test_a_signal_that_the_job_blocks_waits_for_it(job, device):
    if device != "cpu":
        pytest.skip("on a GPU, autograd's own thread takes the signal")
    stats, _ = job("untouched.py", "signals")
    assert stats["polled"]


def test_a_profile_holds_the_job_alone(job, device):
    stats, stderr = job("untouched.py", "profiles")
    assert stats["launches_of_trials"] == 0
    assert stats["streams"] == (1 if device == "cuda" else 0)
    assert stats["cases_tuned"] > 0
    assert "simmer:" not in stderr


def test_a_fork_lets_the_tuner_leave_a_kernel_that_is_written_in_python(job):
    stats, _ = job("python_kernel.py")
    assert stats["forked_inside_the_kernel"] is False


@pytest.mark.parametrize("world_size", ["1", "2"])
def test_torch_has_no_global_callback_whose_lock_a_fork_could_catch(job, world_size):
    stats, _ = job("untouched.py", "callbacks", WORLD_SIZE=world_size, RANK="0")
    assert stats["cases_seen"] > 0
    assert stats["has_global_callbacks"] is False


def test_a_job_that_forbids_synchronising_is_tuned_in_silence(job, device):
    if device != "cuda":
        pytest.skip("only CUDA has this mode")
    stats, stderr = job("untouched.py", "sync_debug")
    assert "simmer:" not in stderr
    assert (stats["cases_tuned"] > 20, stats["troubles"]) == (True, 0)


def test_a_winner_that_kills_the_jobs_first_call_is_quarantined(job, device):
    assert job("crashing.py", "0")[0]["replaced_calls"] == 10
    # A failed device is a witness, so it takes one death fewer.
    for _ in range(2 if device == "cuda" else 3):
        job("crashing.py", "1", status=1 if device == "cuda" else -signal.SIGKILL)
    stats, stderr = job("crashing.py", "1", fresh=True)
    assert stats["replaced_calls"] == 0
    assert "killer for tripled is quarantined" in stderr


def test_a_fault_in_a_later_call_gives_the_command_a_run_on_stock(job, device):
    if device != "cuda":
        pytest.skip("only a device's fault has a witness")
    for _ in range(2):
        job("crashing.py", "5", status=1)
    stats, stderr = job("crashing.py", "5")
    assert stats["replaced_calls"] == 0
    assert "stock serves this run" in stderr


def test_checkpoints_in_flight_outlive_a_winner_that_fails(job):
    stats, stderr = job("withdrawn.py")
    assert (stats["replaced_calls"] > 0, stderr) == (True, "")
