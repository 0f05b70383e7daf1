"""Variables and paths as they arrive from a job file, with no shell in between."""

import json
import re
import sys
from pathlib import Path

import pytest
from bundles import text_of
from shell import PRODUCT_OUTPUT

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests/cache/samples/format1.jsonl"


@pytest.fixture
def job(simmer, build):
    return [simmer, "run", "--", build / "bin/product_plain"]


@pytest.fixture
def home(shell):
    folder = shell.folder / "my home"
    folder.mkdir()
    shell.environment["HOME"] = str(folder)
    return folder


@pytest.mark.parametrize(("mode", "calls"), [("0", 0), ("False", 0), ('"off"\r', 0), ("on", 1)])
def test_the_mode_is_a_switch_too(shell, job, mode, calls):
    assert shell.run(*job, SIMMER_MODE=mode).stderr == ""
    assert shell.intercepted_calls() == [calls]


def test_an_unknown_mode_is_named_and_the_job_runs_on_stock(shell, job):
    result = shell.run(*job, SIMMER_MODE="froze")
    (warning,) = result.stderr.splitlines()
    assert "SIMMER_MODE=froze" in warning
    assert "tune, frozen, off" in warning
    assert (result.stdout, shell.intercepted_calls()) == (PRODUCT_OUTPUT, [0])


def test_a_misspelt_variable_gets_the_nearest_name_once(shell, simmer, job):
    meant = {
        "SIMMER_PREDCT": "SIMMER_PREDICT",
        "SIMMER_CAHCE_DIR": "SIMMER_CACHE_DIR",
        "SIMER_MODE": "SIMMER_MODE",
        "simmer_budget": "SIMMER_BUDGET",
        "SIMMER_LOG_LEVEL": "SIMMER_LOG",
        "SIMMER_DISABLE": "`simmer doctor`",
    }
    variables = dict.fromkeys([*meant, "TIMER_MODE"], "0")
    for command in job, (simmer, "cache", "list"), (simmer, "explain"):
        lines = shell.run(*command, **variables).stderr.splitlines()
        assert sorted(line.split()[1] for line in lines) == sorted(meant)
        assert all(meant[line.split()[1]] in line.partition(";")[2] for line in lines)
    assert shell.run(simmer, "cache", "list", SIMMER_LOG="Quiet", **variables).stderr == ""


def test_no_documented_variable_is_taken_for_a_misspelt_one(shell, simmer):
    pages = "".join((ROOT / "docs" / page).read_text() for page in ("settings.md", "cache.md"))
    names = re.findall(r"^\| `(SIMMER_\w+)` ", pages, re.M)
    assert len(set(names)) >= 12
    assert shell.run(simmer, "cache", "list", **dict.fromkeys(names, "")).stderr == ""


@pytest.mark.parametrize("typed", ["~/x", "$HOME/x", "${HOME}/x", '"~/x"', " ~/x\r"])
def test_every_path_may_start_at_home(shell, simmer, job, home, typed):
    shell.run(simmer, "cache", "import", FORMAT_1, SIMMER_CACHE_DIR=typed)
    assert list((home / "x").glob("*.jsonl"))
    listed = shell.run(simmer, "cache", "list", "--json", SIMMER_CACHE_PATH=typed)
    assert (len(json.loads(listed.stdout)), listed.stderr) == (2, "")

    stats, plugin = typed.replace("x", "stats"), typed.replace("x", "absent.so")
    warning = shell.run(*job, SIMMER_STATS=stats, SIMMER_PLUGINS=plugin).stderr
    assert json.loads((home / "stats").read_text())["calls"] == 1
    assert f"{home}/absent.so" in warning
    assert {path.name for path in shell.folder.iterdir()} <= {home.name, shell.cache.name}


def test_options_and_python_plugins_may_start_at_home(shell, simmer, home):
    shell.run(simmer, "report", "--output=~/report.html")
    shell.run(simmer, "cache", "export", "~/bundle")
    assert {path.name for path in home.iterdir()} == {"report.html", "bundle"}
    (home / "plugin.py").write_text("print('loaded')")
    job = simmer, "run", "--", sys.executable, "-c", "import torch"
    result = shell.run(*job, SIMMER_PLUGINS="~/plugin.py : $HOME/plugin.py")
    assert (result.stdout, result.stderr) == ("loaded\n" * 2, "")


@pytest.mark.parametrize("variables", [{}, {"SIMMER_CACHE_DIR": "$HOME/x"}])
def test_no_home_costs_one_warning(shell, job, variables):
    for name in "HOME", "XDG_CACHE_HOME", "SIMMER_CACHE_DIR":
        shell.environment.pop(name, None)
    (warning,) = shell.run(*job, **variables).stderr.splitlines()
    assert "SIMMER_CACHE_DIR" in warning
    assert shell.run(*job, SIMMER_MODE="off", **variables).stderr == ""


@pytest.mark.parametrize("level", ["QUIET", " 0", "'off'"])
def test_the_shim_knows_each_word_for_quiet(shell, build, moved, level):
    (moved / "lib/libsimmer_core.so").unlink()
    job = moved / "bin/simmer", "run", "--", build / "bin/product_plain"
    assert shell.run(*job, SIMMER_LOG=level).stderr == ""


CASES = [
    "mm f32[64,32] f32[32,8]",
    "addmm f32[8,2] f32[2,4] f32[8,4] -> #2",
    "layer_norm f32[8,32] none none dims=1",
]


def listed_cases(shell, simmer, content):
    (shell.folder / "cases").write_bytes(content)
    return shell.run(simmer, "bench", "--list", "--cases", "cases").stdout.splitlines()[::2]


@pytest.mark.parametrize(
    "typed",
    [
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace("\n", "  # the 2x case -> #1\n").encode(),
        lambda text: text.replace(",", ", ").replace("=", " = ").encode(),
        lambda text: text.replace("\n", "\r").replace(" ", "\xa0").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["tabs", "comments", "blanks", "word processor", "windows"],
)
def test_a_list_of_cases_as_it_was_typed(shell, simmer, typed):
    assert listed_cases(shell, simmer, typed("\n".join(CASES) + "\n")) == CASES


@pytest.mark.parametrize(("time", "shown"), [("device_us", "1.00x"), ("predicted_us", "untimed")])
def test_a_list_of_cases_pasted_from_the_cache(shell, simmer, time, shown):
    winner = {"implementation": "padded", "configuration": "align=8 n=2", "verdict": "passed"}
    winner[time] = 5
    common = {
        "gpu": {"name": "Xeon 8480 2x 56 cores", "capability": 0, "processors": 1},
        "torch": "2.11.0",
        "class": "any",
        "time": 1,
        "winner": "padded:align=8 n=2",
        "findings": [winner],
    }
    records = [
        common | dict(zip(("op", "case"), line.split(" ", 1), strict=True)) for line in CASES
    ]
    (shell.folder / "bundle").write_text(text_of(records))
    table = shell.run(simmer, "cache", "list", SIMMER_CACHE_PATH="bundle").stdout
    assert table.count(shown) == len(CASES)
    assert sorted(listed_cases(shell, simmer, table.encode())) == sorted(CASES)
