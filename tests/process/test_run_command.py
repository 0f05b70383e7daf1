"""`simmer run` changes nothing about a command but its speed."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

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


@pytest.mark.parametrize("command", ["bench --list", "explain", "doctor --quick"])
def test_a_script_under_it_may_use_the_other_commands(shell, simmer, command):
    alone = shell.run(simmer, *command.split()).stdout
    within = shell.run(simmer, "run", "--", simmer, *command.split()).stdout
    assert [line for line in within.splitlines() if "AUTOLOAD" not in line] == alone.splitlines()


def settings_under(shell, simmer, *flags, **variables):
    entries = shell.run(simmer, "run", *flags, "--", "env", "-0", **variables).stdout.split("\0")
    return dict(entry.removeprefix("SIMMER_").split("=", 1) for entry in entries[:-1])


def test_each_documented_setting_has_a_flag(shell, simmer):
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    documented = re.findall(r"^\| `SIMMER_(\w+)` ", page, re.M)
    assert len(documented) >= 12
    usage = shell.run(simmer, "run", "--help").stdout
    for name in documented:
        assert f"--{name.lower().replace('_', '-')} " in usage


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        (["--mode", "frozen"], "MODE", "frozen"),
        (["--mode=off", "--mode=tune"], "MODE", "tune"),
        (["--budget=2.5"], "BUDGET", "2.5"),
        (["--force", "mm=stock,bmm=stock"], "FORCE", "mm=stock,bmm=stock"),
        (["--cache-limit", "2 G"], "CACHE_LIMIT", "2 G"),
        (["--predict", "--log=info"], "PREDICT", "1"),
        (["--predict", "off"], "PREDICT", "off"),
        (["--no-predict"], "PREDICT", "0"),
        (["--stats", ""], "STATS", ""),
    ],
)
def test_a_flag_overrides_its_variable(shell, simmer, flags, name, value):
    assert settings_under(shell, simmer, *flags, **{f"SIMMER_{name}": "stale"})[name] == value


def test_relative_paths_are_made_absolute(shell, simmer):
    here = shell.folder.resolve()
    flags = "--cache-dir", "my cache", "--stats", "out/$WORKER-%p.json"
    variables = {"SIMMER_CACHE_PATH": "a: /b :$BOTH:~/e:$LATER/f", "SIMMER_PLUGINS": '"ops.py"'}
    found = settings_under(shell, simmer, *flags, **variables, BOTH="c:/d", HOME="/home")
    assert found["CACHE_DIR"] == f"{here}/my cache"
    assert found["STATS"] == f"{here}/out/$WORKER-%p.json"
    assert found["CACHE_PATH"] == f"{here}/a:/b:{here}/c:/d:/home/e:$LATER/f"
    assert found["PLUGINS"] == f"{here}/ops.py"


def test_a_child_that_starts_elsewhere_uses_the_same_files(shell, simmer, build):
    (shell.folder / "elsewhere").mkdir()
    job = "env", "--chdir=elsewhere", build / "bin/product_plain"
    shell.run(simmer, "run", "--cache-dir=kept", "--stats=stats-1.json", "--", *job)
    assert shell.intercepted_calls() == [1]
    assert list(shell.folder.glob("kept/summaries/*"))
    assert not list(shell.folder.glob("elsewhere/*"))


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
        ([], 2, "simmer [OPTIONS] [SUBCOMMAND]"),
        (["boil"], 2, "boil"),
        (["run"], 2, "needs a command"),
        (["run", "--"], 2, "needs a command"),
        (["run", "python", "train.py"], 2, "after '--'"),
        (["run", "--mood=off", "--", "true"], 2, "no option --mood"),
        (["run", "--mode=froze", "--", "true"], 2, "expected one of tune, frozen, off"),
        (["run", "--predict=maybe", "--", "true"], 2, "'maybe' is not valid"),
        (["run", "--predict", "--no-predict", "--", "true"], 2, "excludes"),
        (["run", "--budget", "--", "true"], 2, "--budget"),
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
