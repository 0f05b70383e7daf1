"""`simmer run` changes nothing about a command but its speed."""

import json
import signal
import subprocess
import sys

import pytest
from shell import PYTHON_PRODUCT, TIMEOUT_S


def test_keeps_the_exit_status(shell, simmer):
    job = f"import sys, torch; {PYTHON_PRODUCT}; sys.exit(42)"
    shell.run(simmer, "run", "--", sys.executable, "-c", job, status=42)
    assert shell.intercepted_calls() == [1]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=lambda sent: sent.name)
def test_a_signal_reaches_the_job_and_is_its_status(shell, simmer, sent):
    job = (
        # A shell starts its background jobs, which these tests may be, with SIGINT ignored.
        "import signal, time, torch; signal.signal(signal.SIGINT, signal.default_int_handler); "
        # Python overlooks a signal that comes just as a sleep begins, until that sleep ends.
        f"{PYTHON_PRODUCT}; [time.sleep(1) for _ in range({TIMEOUT_S})]"
    )
    command = [simmer, "run", "--", sys.executable, "-u", "-c", job]
    with subprocess.Popen(command, env=shell.environment, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(sent)
        assert process.wait(TIMEOUT_S) == -sent


def test_passes_arguments_unchanged(shell, simmer):
    arguments = ["--help", "--", "", "a b", "[1,2]", "cache", "++", "--json"]
    job = "import json, sys; print(json.dumps(sys.argv[1:]))"
    result = shell.run(simmer, "run", "--", sys.executable, "-c", job, *arguments)
    assert json.loads(result.stdout) == arguments


def test_keeps_the_users_search_paths_in_front_also_when_nested(shell, simmer, build):
    run = (simmer, "run", "--")
    show = ("printenv", "LD_PRELOAD", "PYTHONPATH")
    result = shell.run(*run, *run, *show, LD_PRELOAD="libm.so.6", PYTHONPATH="/mine")
    preload, python_path = result.stdout.splitlines()
    assert preload.startswith("libm.so.6:")
    assert preload.count("libsimmer.so") == 1
    assert python_path == f"/mine:{build}/lib/simmer/python"


def test_a_child_without_torch_loads_only_the_shim(shell, simmer):
    job = "import subprocess, torch; subprocess.run(['cat', '/proc/self/maps'])"
    maps = shell.run(simmer, "run", "--", sys.executable, "-c", job).stdout
    assert "libsimmer.so" in maps
    for library in ("libtorch", "libsimmer_core", "libstdc++"):
        assert library not in maps


def test_python_without_torch_does_not_load_it(shell, simmer):
    job = "print(open('/proc/self/maps').read())"
    maps = shell.run(simmer, "run", "--", sys.executable, "-c", job).stdout
    assert "libsimmer.so" in maps
    assert "libtorch" not in maps


def test_warns_when_torch_will_not_call_the_entry_point(shell, simmer):
    result = shell.run(simmer, "run", "--", "true", TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert "import simmer" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "Usage"),
        (["boil"], 2, "boil"),
        (["run"], 2, "needs a command"),
        (["run", "--"], 2, "needs a command"),
        (["run", "python", "train.py"], 2, "after '--'"),
        (["run", "--", "no-such-program"], 127, "'no-such-program': command not found"),
        (["run", "--", "/"], 126, "Permission denied"),
    ],
)
def test_a_bad_command_line_gets_a_clear_error(shell, simmer, arguments, status, message):
    assert message in shell.run(simmer, *arguments, status=status).stderr


def test_names_a_missing_library(shell, moved):
    (moved / "lib/libsimmer.so").unlink()
    result = shell.run(moved / "bin/simmer", "run", "--", "true", status=1)
    assert "libsimmer.so is missing" in result.stderr
