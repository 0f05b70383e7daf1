"""Whole training processes under `simmer run`."""

import json
import signal

import pytest
from bundles import planted_products, text_of
from shell import PLANTED

OPS = ("mm", "addmm", "bmm", "baddbmm")
IMPLEMENTATIONS = {"cpu": ("eigen", "eigen_tbb"), "cuda": ("cublaslt", "padded")}
CUBLAS = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}  # deterministic mode needs it


def forcing(implementation):
    return ",".join(f"{op}={implementation}" for op in OPS)


def test_a_job_is_tuned_once_and_the_next_run_needs_no_trial(job, shell, simmer):
    # The next run may end before it has learned its chains, which have their own test.
    cold, stderr = job("train.py", fresh=True, SIMMER_FORCE="chain=stock")
    assert stderr == ""
    assert cold["cases_tuned"] > 0
    assert cold["served/measured"] > 0
    assert cold["calls"] == sum(count for name, count in cold.items() if name.startswith("served/"))
    assert cold["generator_untouched"]
    listed = json.loads(shell.run(simmer, "cache", "list", "--json").stdout)
    assert len(listed) == cold["cases_tuned"]

    warm, _ = job("train.py", SIMMER_FORCE="chain=stock")
    assert warm["cases_from_cache"] == cold["cases_tuned"]
    assert warm["trials"] == 0


def test_frozen_writes_nothing(job, shell):
    stats, stderr = job("train.py", SIMMER_MODE="frozen")
    assert (stats["trials"], stderr) == (0, "")
    assert stats["calls"] > 0
    assert not shell.cache.exists()


@pytest.mark.parametrize("obstacle", ["file", "loop"])
def test_an_unusable_cache_costs_one_warning(job, shell, obstacle):
    if obstacle == "file":
        shell.cache.write_text("a file, not a folder\n")
    else:
        shell.cache.symlink_to(shell.cache)
    stats, stderr = job("train.py")
    assert stats["cases_tuned"] > 0
    assert stats["troubles"] > 0
    (warning,) = stderr.splitlines()
    assert f"cannot use the cache {shell.cache} " in warning


def test_every_overload_returns_and_raises_what_stock_does(job, device):
    stock, _ = job("overloads.py", SIMMER_MODE="off")
    assert stock["calls"] == 0
    for implementation in IMPLEMENTATIONS[device]:
        ours, stderr = job("overloads.py", SIMMER_FORCE=forcing(implementation))
        assert ours["outcomes"] == stock["outcomes"]
        assert (ours["troubles"], stderr) == (0, "")
        assert ours["replaced_calls"] >= 30


@pytest.mark.parametrize("kind", ["reentrant", "non-reentrant"])
def test_a_pass_is_recomputed_as_it_first_ran(job, kind):
    stats, _ = job("checkpointed.py", kind, SIMMER_PLUGINS=PLANTED)
    assert stats["recomputations"] > 0
    assert stats["replaced_calls"] > 0


def test_the_job_keeps_its_exit_status_with_a_trial_in_flight(importing_job, shell):
    statuses = {"return": 0, "exit": 7, "exception": 1, "interrupt": -signal.SIGINT, "thread": 9}
    ways = [*statuses] * 20 + ["fork"] * 2
    endings, stderr = importing_job("endings.py", shell.folder, *ways, fresh=True)
    assert len(endings) == len(ways)
    assert [end for end in endings if end["status"] != statuses.get(end["way"], 0)] == []
    assert "simmer:" not in stderr
    print("slowest ending:", max(end["seconds"] for end in endings), "s")


def test_loading_starts_no_thread_and_a_child_can_use_the_device(importing_job):
    assert importing_job("loading.py", fresh=True) == ({"threads": 0, "child": 0}, "")


@pytest.mark.parametrize("kind", ["ordinary", "deterministic"])
def test_frozen_runs_repeat_their_bits(job, shell, simmer, kind):
    job("train.py", SIMMER_CACHE_DIR="tuned")
    (shell.folder / "bundle").write_text(text_of(planted_products(shell, simmer, "tuned")))
    frozen = {"SIMMER_MODE": "frozen", "SIMMER_CACHE_PATH": "bundle"} | CUBLAS
    first, second = (job("seeded.py", kind, fresh=fresh, **frozen)[0] for fresh in (False, True))
    assert first["digest"] == second["digest"]
    assert first["replaced_calls"] == second["replaced_calls"] > 0
    # Stored choices serve from the first call, however long the cache takes to load.
    assert first["served/measured"] == second["served/measured"] > 0
    assert first["served/measured"] % 10 == 0


def test_what_a_deterministic_run_tunes_does_not_change_its_bits(job, device):
    stock, _ = job("seeded.py", "deterministic", SIMMER_MODE="off", **CUBLAS)
    tuning, _ = job("seeded.py", "deterministic", "until-idle", **CUBLAS)
    after, _ = job("seeded.py", "deterministic", **CUBLAS)
    assert stock["digest"] == tuning["digest"] == after["digest"]
    if device == "cuda":  # the CPU has no exact implementation for this model
        assert after["cases_from_cache"] > 0


def test_a_hundred_thousand_shapes_leave_memory_flat(job, device):
    stats, stderr = job("soak.py", "100000", "120" if device == "cuda" else "0")
    assert (stats["cases_seen"] >= 100_000, stderr) == (True, "")
    _, full, *_, last = stats["stages"]
    # A case takes more than a kilobyte, and on a GPU kernels are still being loaded.
    assert last["host"] - full["host"] < (256 if device == "cuda" else 16) << 20
    assert last["device"] - full["device"] < 512 << 20
    print(stats["stages"])


def test_graph_captures_succeed_beside_trials(job, shell, simmer, device):
    if device != "cuda":
        pytest.skip("graphs exist only on a GPU")
    stats, stderr = job("graphs.py")
    assert (stats["captures"] > 3, stderr) == (True, "")
    listed = json.loads(shell.run(simmer, "cache", "list", "--json").stdout)
    assert [record["op"] for record in listed].count("addmm") == 2


def test_trials_give_up_their_memory_when_the_job_asks(job, device):
    if device != "cuda":
        pytest.skip("only a GPU's memory is managed")
    stats, stderr = job("memory.py")
    # A winner may take cuBLASLt's workspace. The least that a trial copies is 128 MiB.
    assert stats["peak_growth"] <= 32 << 20
    assert stderr == ""


def test_a_job_that_fills_the_gpu_runs_and_is_tuned(job, device):
    if device != "cuda":
        pytest.skip("only a GPU's memory is managed")
    stats, stderr = job("crowded.py")
    assert (stats["troubles"], stderr) == (0, "")
