"""The version, the counters, the reports and `disabled()`, as a Python job sees them."""

import json
import sys
from pathlib import Path

from shell import PLANTED

CHECKS = Path(__file__).parent / "scripts/check_reports.py"


def test_inside_a_job(shell, simmer, device):
    job = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", CHECKS
    flags = f"--plugins={PLANTED}", f"--devices={device}"
    assert " passed" in shell.fork(simmer, "run", *flags, "--", *job).stdout


def test_the_version_and_the_counters_names_are_the_same_in_every_mode(shell, simmer):
    job = "import json, simmer; print(json.dumps([simmer.__version__, simmer.stats()]))"
    (version, active), (_, inactive) = (
        json.loads(shell.fork(simmer, "run", mode, "--", sys.executable, "-c", job).stdout)
        for mode in ("--mode=tune", "--mode=off")
    )
    assert shell.run(simmer, "--version").stdout == f"simmer {version}\n"
    assert (active["active"], inactive["active"], inactive["tuning_idle"]) == (True, False, True)
    assert list(active) == list(inactive)
