"""`simmer bench`, `warm` and `try` on the catalogue's ops and on plug-ins, and the docs' tables."""

import json
import sys
from pathlib import Path

import pytest
import torch
from bundles import text_of

ROOT = Path(__file__).parents[2]
PLUGIN = """
import simmer, torch

@simmer.implementation("l2_norm")
def divided(x, eps):
    wide = x.double()
    return (wide / (wide.square().sum(-1, keepdim=True) + eps).sqrt()).to(x.dtype).contiguous()
"""
WRONG = """
@simmer.implementation("l2_norm")
def halved(x, eps):
    return divided(x, eps) / 2
"""
CASE = "f32[64,48] eps=0.5 grad=1"


@pytest.fixture
def command(shell, simmer):
    (shell.folder / "right.py").write_text(PLUGIN)
    (shell.folder / "both.py").write_text(PLUGIN + WRONG)
    return lambda *words, **more: shell.run(simmer, *words, SIMMER_PYTHON=sys.executable, **more)


@pytest.fixture
def table(shell, build):
    script, path = ROOT / "tools/catalogue_table.py", build / "lib/simmer/python"
    return lambda *words: shell.fork(sys.executable, script, *words, PYTHONPATH=path)


@pytest.mark.skipif(torch.version.cuda is None, reason="this build lacks the GPU's implementations")
def test_the_tables_are_up_to_date(table):
    table("--check")


def test_measurements_reach_the_tables(command, table, shell):
    output = command("bench", "l2_norm", "--timings", "lines", SIMMER_PLUGINS="both.py").stdout
    assert "# forward and backward" in output
    (result,) = map(json.loads, (shell.folder / "lines").read_text().splitlines())
    found = {(o["direction"], o["implementation"]): o for o in result["outcomes"]}
    for direction, has_gradients in [("forward", False), ("both", True)]:
        assert found[direction, "halved"]["verdict"] == "failed"
        assert found[direction, "halved"]["device_us"] == 0
        assert ("grad=" in found[direction, "divided"]["case"]) == has_gradients
        assert found[direction, "divided"]["device_us"] > 0

    for key, us in {
        ("both", "stock"): 30,
        ("both", "divided"): 12,
        ("forward", "stock"): 1e-9,
    }.items():
        found[key]["device_us"] = us
    (shell.folder / "lines").write_text(json.dumps(result))
    page = shell.folder / "page.md"
    page.write_text("<!-- table -->\n<!-- end of table -->\n")
    table("--page", page, "--measurements", "lines")
    rows = {line.split("`")[1]: line for line in page.read_text().splitlines() if line[:3] == "| `"}
    assert "forward: the reference; both passes: `divided` 2.5×" in rows["l2_norm"]
    assert "`halved`, both passes, on f32" in rows["l2_norm"]
    assert rows["dyt"].endswith("| not measured | not measured |")


def test_the_list_of_a_family_needs_no_plugin(command):
    lines = command("bench", "activations", "--list").stdout.splitlines()
    assert {"sparsemax", "swiglu"} <= set(lines)
    assert "dyt" not in lines


def test_a_recorded_case_is_warmed_benched_and_tried(command, shell, simmer):
    gpu = {"name": "another CPU", "capability": 0, "processors": 1}
    met = {"gpu": gpu, "torch": "2.11", "op": "l2_norm", "case": CASE, "class": "", "time": 1}
    (shell.folder / "met.simmer").write_text(text_of([met | {"findings": []}]))
    without = shell.run(simmer, "warm", "met.simmer", SIMMER_PYTHON="false")
    assert "going on without Python" in without.stderr
    assert "1 skipped" in without.stdout
    assert "1 tuned, 0 already" in command("warm", "met.simmer", SIMMER_PLUGINS="both.py").stdout
    (record,) = json.loads(command("cache", "list", "--json").stdout)
    verdicts = {each["implementation"]: each["verdict"] for each in record["findings"]}
    assert (record["case"], set(verdicts)) == (CASE, {"stock", "divided", "halved"})

    (shell.folder / "cases").write_text(command("cache", "list").stdout)
    report = command("bench", "--cases", "cases", "--json", SIMMER_PLUGINS="both.py").stdout
    outcomes = json.loads(report)["ops"][0]["outcomes"]
    verdicts = {
        each["implementation"]: each["verdict"] for each in outcomes if each["case"] == CASE
    }
    assert verdicts == {"stock": "passed", "divided": "passed", "halved": "failed"}

    def stock_takes(us, case, calls):
        finding = {"implementation": "stock", "verdict": "passed", "device_us": us}
        figures = {"floor_us": 10, "calls_per_second": calls, "winner": "stock"}
        return met | figures | {"case": case, "findings": [finding]}

    rare, done = CASE.replace("64", "65"), CASE.replace("64", "66")
    records = stock_takes(90, rare, 2), stock_takes(30, CASE, 50), stock_takes(9, done, 99)
    (shell.folder / "slow.simmer").write_text(text_of(records))
    caches = {"SIMMER_CACHE_DIR": shell.folder / "empty", "SIMMER_CACHE_PATH": "slow.simmer"}
    rows = [line.split(maxsplit=5) for line in command("try", **caches).stdout.splitlines()]
    assert rows[1:4] == [
        ["1000", "30.0", "10.0", "l2_norm", "stock", CASE],
        ["160", "90.0", "10.0", "l2_norm", "stock", rare],
        [],
    ]
    assert "No recorded case" in command("try", "mm", **caches).stdout

    words = "try", "l2_norm", "right.py", "--json", "--dtype", "f32", "--device", "cpu"
    report = json.loads(command(*words, **caches).stdout)
    assert [each["case"] for each in report["timings"]][-2:] == [CASE, rare]
    assert all(each["ceiling_us"] > 0 for each in report["timings"])
    assert report["passed"] > 20
