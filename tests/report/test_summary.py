"""The progress line and the summary at exit, and who prints them."""

import json
import os
import pty
import re
import subprocess

import pytest
from shell import TIMEOUT_S

SUMMARY = "simmer: stock served every call"


def test_a_job_says_what_it_saved_and_what_stayed_on_stock(tuned):
    shell, log = tuned
    (stats,) = (json.loads(file.read_text()) for file in shell.folder.glob("stats-*.json"))
    assert all(line.startswith("simmer: ") for line in log.splitlines())
    assert re.search(r"^simmer: tuned \d+ cases?, none waiting; so far it cost ", log, re.M)
    assert re.search(r"^simmer: saved an estimated [\d.]+ [mu]?s ", log, re.M)
    assert re.search(r" planted +\d+ of \d+ calls by once", log)
    assert f"of {stats['cases_seen']} cases, {stats['cases_tuned']} tuned in this run" in log
    assert "simmer: rejected no candidate" in log
    assert re.search(r"cases? of .*\bbmm\b.*: called too seldom", log)
    assert "f16[" not in log, "single cases belong to the debug level"


@pytest.fixture
def job(simmer, build):
    return [simmer, "run", "--", build / "bin/product_plain"]


@pytest.mark.parametrize(
    ("variables", "prints"),
    [
        ({"RANK": "0", "LOCAL_RANK": "0", "SLURM_PROCID": "3"}, True),
        ({"RANK": "8", "LOCAL_RANK": "0"}, False),
        ({"SLURM_PROCID": "1"}, False),
        ({"OMPI_COMM_WORLD_RANK": "8", "LOCAL_RANK": "0", "SLURM_PROCID": "0"}, False),
        ({"PMI_RANK": "1", "SLURM_PROCID": "0"}, False),
        ({"RANK": "1", "SIMMER_LOG": "debug"}, True),
    ],
)
def test_one_rank_prints_and_every_rank_warns(shell, job, variables, prints):
    log = shell.run(*job, **{"SIMMER_LOG": "info", "SIMMER_BUDGET": "much"} | variables).stderr
    assert (SUMMARY in log) == prints
    assert "SIMMER_BUDGET=much is not valid" in log


@pytest.mark.parametrize(("variables", "prints"), [({}, True), ({"SIMMER_LOG": "warn"}, False)])
def test_a_terminal_gets_the_summary_unless_a_level_is_set(shell, job, variables, prints):
    screen, terminal = pty.openpty()
    environment = shell.environment | variables
    subprocess.run(job, env=environment, stderr=terminal, timeout=TIMEOUT_S, check=True)
    os.write(terminal, b"end")
    text = b""
    while not text.endswith(b"end"):
        text += os.read(screen, 4096)
    os.close(terminal)
    os.close(screen)
    assert (SUMMARY in text.decode()) == prints


def test_a_log_file_gets_nothing_unless_asked(shell, job):
    assert shell.run(*job).stderr == ""
