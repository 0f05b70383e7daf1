"""Linking, `simmer run` and `import simmer` each put Simmer into an unmodified job."""

import sys

import pytest
from shell import PRODUCT_OUTPUT, PYTHON_PRODUCT

PYTHON_JOB = (sys.executable, "-c", f"import torch; {PYTHON_PRODUCT}")


def assert_served_once(shell, result):
    assert (result.stdout, result.stderr) == (PRODUCT_OUTPUT, "")
    assert shell.intercepted_calls() == [1]


@pytest.mark.parametrize("program", ["product_simmer_first", "product_simmer_last"])
def test_linking_as_needed_in_either_order(shell, build, program):
    assert_served_once(shell, shell.run(build / "bin" / program))


def test_run_a_libtorch_program(shell, simmer, build):
    assert_served_once(shell, shell.run(simmer, "run", "--", build / "bin/product_plain"))


def test_run_a_program_that_also_links_simmer(shell, simmer, build):
    assert_served_once(shell, shell.run(simmer, "run", "--", build / "bin/product_simmer_last"))


def test_run_python(shell, simmer):
    assert_served_once(shell, shell.run(simmer, "run", "--", *PYTHON_JOB))


def test_run_python_that_also_imports_simmer(shell, simmer):
    job = f"import simmer, torch; {PYTHON_PRODUCT}"
    assert_served_once(shell, shell.run(simmer, "run", "--", sys.executable, "-c", job))


def test_run_torchrun_reaches_every_rank(shell, simmer):
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python")
    rendezvous = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    shell.run(simmer, "run", "--", *torchrun, *rendezvous, *PYTHON_JOB)
    assert [calls for calls in shell.intercepted_calls() if calls > 0] == [1, 1]


@pytest.mark.parametrize("modules", ["simmer, torch", "torch, simmer"])
def test_import_in_either_order(shell, build, modules):
    job = f"import {modules}; {PYTHON_PRODUCT}; assert simmer.stats()['calls'] == 1"
    result = shell.run(sys.executable, "-c", job, PYTHONPATH=build / "lib/simmer/python")
    assert_served_once(shell, result)


def test_an_importable_package_alone_starts_nothing(shell, build):
    shell.run(*PYTHON_JOB, PYTHONPATH=build / "lib/simmer/python")
    assert shell.intercepted_calls() == []


def test_a_moved_tree_runs_a_libtorch_program(shell, build, moved):
    result = shell.run(moved / "bin/simmer", "run", "--", build / "bin/product_plain")
    assert_served_once(shell, result)


def test_a_moved_tree_runs_python(shell, moved):
    assert_served_once(shell, shell.run(moved / "bin/simmer", "run", "--", *PYTHON_JOB))


def test_run_python_that_has_the_package_of_another_installation(shell, simmer, moved):
    core = str(moved / "lib/libsimmer_core.so")
    job = f"import torch; {PYTHON_PRODUCT}; assert {core!r} in open('/proc/self/maps').read()"
    command = simmer, "run", "--", sys.executable, "-c", job
    result = shell.run(*command, PYTHONPATH=moved / "lib/simmer/python")
    assert_served_once(shell, result)


def test_two_installations_run_one_libtorch_program(shell, simmer, build, moved):
    other = moved.rename(moved.with_name("other")) / "bin/simmer"  # LD_PRELOAD can name this path
    result = shell.run(simmer, "run", "--", other, "run", "--", build / "bin/product_plain")
    assert_served_once(shell, result)


def test_the_package_joins_another_installation_that_has_started(shell, build, moved):
    job = f"""
import ctypes, torch
ctypes.CDLL({str(build / "lib/libsimmer.so")!r})
import simmer
{PYTHON_PRODUCT}
assert simmer.stats()["calls"] == 1
"""
    result = shell.run(sys.executable, "-c", job, PYTHONPATH=moved / "lib/simmer/python")
    assert_served_once(shell, result)
