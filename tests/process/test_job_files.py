"""The counters and the summary that a job leaves behind, however it ends."""

import json
import os
import signal
import sys

import pytest
from shell import PRODUCT_OUTPUT

# Dies once both files have caught up with calls that came after their first versions.
DOOMED = """
import json, os, re, sys, time, torch
from pathlib import Path

def files_show(cases):
    summaries = Path(os.environ["SIMMER_CACHE_DIR"]).glob("summaries/*.summary")
    return (
        any(f"of {cases} case" in file.read_text() for file in summaries)
        and stats.exists()
        and json.loads(stats.read_text())["calls"] == cases
    )

stats = Path("stats.json").absolute()
os.chdir("/")
for cases in 1, 2:
    torch.ones(8 * cases, 16).mm(torch.ones(16, 4))
    while not files_show(cases):
        time.sleep(0.05)
caught = int(re.search(r"SigCgt:\\s*(\\w+)", Path("/proc/self/status").read_text())[1], 16)
assert not caught >> (int(sys.argv[1]) - 1) & 1
os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.fixture
def job(simmer, build):
    return [simmer, "run", "--", build / "bin/product_plain"]


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_a_killed_job_leaves_its_counters_and_its_summary(shell, simmer, sent):
    (shell.folder / "doomed.py").write_text(DOOMED)
    job = sys.executable, "doomed.py", str(int(sent))
    shell.fork(simmer, "run", "--stats=stats.json", "--", *job, status=-sent)
    assert json.loads((shell.folder / "stats.json").read_text())["calls"] == 2
    title, *lines = shell.run(simmer, "summary").stdout.splitlines()
    assert title.endswith("it was killed, or runs on")
    assert any("of 2 cases" in line for line in lines)


def test_the_latest_summaries_are_kept_and_shown(shell, simmer, job):
    printed = shell.run(*job, "--token=secret", SIMMER_LOG="info").stderr
    (first,) = shell.cache.glob("summaries/*")
    assert "secret" not in first.read_text()
    title, *lines = shell.run(simmer, "summary").stdout.splitlines()
    assert title.startswith("product_plain (process ")
    assert " ended at " in title
    assert [f"simmer: {line[2:]}" for line in lines] == printed.splitlines()

    for age in range(70):
        old = first.with_name(f"{age}.summary")
        old.write_text(json.dumps(json.loads(first.read_text()) | {"written": -age}))
        os.utime(old, (1000 - age, 1000 - age))
    first.with_name("notes.txt").write_text("the user's own")
    shell.run(*job)
    kept = {file.name for file in first.parent.iterdir()}
    assert len(kept) == 65
    assert {first.name, "notes.txt", "61.summary"} <= kept
    assert shell.run(simmer, "summary", "-n", "3").stdout.count(" ended at ") == 3


def test_a_summary_from_elsewhere_stays_text_and_a_damaged_one_is_passed_over(shell, simmer, job):
    shell.run(*job)
    (file,) = shell.cache.glob("summaries/*")
    saved = json.loads(file.read_text())
    file.write_text(json.dumps(saved | {"host": "a\nb", "text": "\x1b[2J", "written": 2**62}))
    for number, damaged in enumerate(["", "[]", "{", json.dumps(saved | {"process": "x"})]):
        file.with_name(f"{number}.summary").write_text(damaged)
    title, text = shell.run(simmer, "summary", "--last=9").stdout.splitlines()
    assert "on a\\x0ab" in title
    assert text == "  \\x1b[2J"


@pytest.mark.parametrize("variables", [{"SIMMER_MODE": "frozen"}, {"RANK": "1"}])
def test_frozen_jobs_and_later_ranks_keep_no_summary(shell, simmer, job, variables):
    shell.run(*job, **variables)
    assert "no job has left a summary" in shell.run(simmer, "summary", status=1).stderr


def test_a_link_or_a_device_gets_the_counters_and_stays_what_it_is(shell, job):
    link = shell.folder / "link"
    link.symlink_to("target")
    shell.run(*job, SIMMER_STATS=link)
    assert link.is_symlink()
    assert json.loads(link.read_text())["calls"] == 1
    assert '"calls": 1' in shell.run(*job, SIMMER_STATS="/dev/stderr").stderr


def test_a_file_that_hangs_costs_a_warning(shell, job):
    os.mkfifo(shell.folder / "unread")
    result = shell.run(*job, SIMMER_STATS="unread")
    assert result.stdout == PRODUCT_OUTPUT
    assert "gave no answer" in result.stderr
    assert list(shell.cache.glob("summaries/*"))
