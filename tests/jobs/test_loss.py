"""Runs loss_suite.py in a process of its own, since it starts Simmer."""

import sys
from pathlib import Path

FUSED = {"cpu": "fused_cpu", "cuda": "fused"}


def test_a_job_cannot_tell_the_fused_loss_from_stocks(shell, simmer, device, python_path):
    suite = Path(__file__).with_name("loss_suite.py")
    result = shell.fork(
        *(simmer, "run", "--", sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", suite),
        SIMMER_DEVICES=device,
        SIMMER_MODE="frozen",
        SIMMER_FORCE=f"cross_entropy_loss={FUSED[device]}",
        PYTHONPATH=python_path,
        GLOO_SOCKET_IFNAME="lo",
    )
    assert "simmer:" not in result.stderr
