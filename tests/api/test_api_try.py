import json
import sys

import pytest

HEADER = """
import os, time, torch, simmer

@simmer.op(example="[m,n] [n]")
def scale(x, by):
    return x * by

@simmer.implementation(scale, supports=lambda x, by: x.is_contiguous())
def mine(x, by):
"""


@pytest.fixture
def attempt(shell, simmer, tmp_path):
    def run(body, *options, status, op="scale"):
        (tmp_path / "candidate.py").write_text(f"{HEADER}    {body}\n")
        command = simmer, "try", op, "candidate.py", "--dtype", "f32", *options
        return shell.run(*command, status=status, SIMMER_PYTHON=sys.executable, OMP_NUM_THREADS="1")

    return run


def test_a_valid_candidate_is_timed_and_nothing_is_stored(attempt, shell, device):
    options = "--json", "--device", device, "--case", "[3,50] [50]", "--least-speedup", "1000"
    report = json.loads(attempt("print('noise'); return by * x", *options, status=3).stdout)
    assert (report["verdict"], report["unsupported"]) == ("slow", 3)
    assert report["passed"] > 20
    assert report["timings"][0]["case"] == "f32[3,50] f32[50] grad=3"
    assert all(row["rival"] == "stock" and row["us"] > 0 for row in report["timings"])
    assert not list(shell.cache.rglob("*.jsonl"))


def test_the_smallest_failing_case_is_printed(attempt, device):
    body = "return x * by * (torch.arange(len(by), device=x.device) < 32)"
    output = attempt(body, "--device", device, status=1).stdout
    assert "mine for scale: failed\n  smallest failing case: f32[6,33] f32[33]" in output


def test_a_crash_is_a_verdict(attempt):
    body = "return os.kill(os.getpid(), 9) if x.shape[1] == 3 else x * by"
    report = json.loads(attempt(body, "--json", status=1).stdout)
    assert (report["verdict"], report["case"]) == ("crashed", "f32[6,3] f32[3]")


def test_a_hang_is_cut_short(shell, simmer, tmp_path):
    # In place of Python, so that no slow import can use up the time.
    child = tmp_path / "child"
    child.write_text('#!/bin/bash\necho \'{"case": "f32[3]"}\' >&"$3"\nexec sleep 1000\n')
    child.chmod(0o755)
    result = shell.run(simmer, "try", "mm", child, "--timeout", "3", status=1, SIMMER_PYTHON=child)
    assert "hung\n  smallest failing case: f32[3]\n  no answer in 3 s" in result.stdout


def test_a_file_without_the_op_is_an_error(attempt):
    assert "adds 0 implementations of mm" in attempt("return x", op="mm", status=2).stderr
