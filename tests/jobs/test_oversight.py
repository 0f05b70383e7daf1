"""`simmer off`, `on` and `ban`, and the log of choices."""

import json
import os
import signal
import time
from datetime import datetime, timezone

import pytest

LOSS = {"cpu": "fused_cpu", "cuda": "fused"}
NORM = {"cpu": "serial", "cuda": "rows"}
PRODUCT = {"cpu": "eigen", "cuda": "cublaslt"}
# In a forward pass only the forced ones leave stock. That leaves the backward pass to tune.
OTHERS = "addmm", "scaled_dot_product_attention", "log_softmax", "copy", "add", "gelu"


def test_orders_reach_a_running_job_and_its_log_survives_a_kill(job, shell, simmer, device):
    stale, foreign = shell.cache / "choices/stale.jsonl", shell.cache / "choices/notes.txt"
    stale.parent.mkdir(parents=True)
    for file in stale, foreign:
        file.touch()
        os.utime(file, (0, 0))
    ban = f"cross_entropy_loss={LOSS[device]}"
    forcing = ",".join([ban, f"layer_norm={NORM[device]}", *(f"{op}=stock" for op in OTHERS)])
    start = time.time()
    stats, stderr = job(
        "overseen.py", simmer, ban, status=-signal.SIGKILL, SIMMER_FORCE=forcing, RANK="3"
    )
    assert (stats["first_replaced"], stats["trials_while_off"], stats["troubles"]) == (2, 0, 0)
    assert "Simmer is now off" in stderr

    (log,) = shell.cache.glob("choices/*.jsonl")
    assert log.name.endswith("-rank3.jsonl")
    assert foreign.exists()
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    orders = [line["orders"] for line in lines if "orders" in line]
    assert orders == [f"on, {ban} is banned", f"off, {ban} is banned", "off", "on"]
    first = lines[0]
    assert (first["op"], first["implementation"].partition(":")[0]) == ("layer_norm", NORM[device])
    assert (first["evidence"], first["case"][:4]) == ("forced", "f32[")
    moment = datetime.strptime(first["time"], "%Y-%m-%dT%H:%M:%S.%fZ").replace(tzinfo=timezone.utc)
    assert start < moment.timestamp() < time.time()


def test_a_frozen_job_obeys_from_its_first_call_and_logs_nothing(job, shell, simmer, device):
    shell.run(simmer, "off")
    forcing = f"mm={PRODUCT[device]},addmm={PRODUCT[device]}"
    stats, stderr = job("seeded.py", "ordinary", SIMMER_MODE="frozen", SIMMER_FORCE=forcing)
    assert (stats["calls"] > 0, stats["replaced_calls"]) == (True, 0)
    assert "Simmer is now off" in stderr
    assert [path.name for path in shell.cache.iterdir()] == ["orders"]


def test_orders_may_be_repeated_and_are_printed(shell, simmer):
    for words in ("on",), ("off",), ("off",), ("ban", "mm=padded", "sum=split"):
        result = shell.run(simmer, *words)
    assert "no record in the cache names mm=padded" in result.stderr
    shell.run(simmer, "ban", "--lift", "sum=split")
    assert shell.run(simmer, "ban").stdout.endswith("Simmer is off, mm=padded is banned.\n")


@pytest.mark.parametrize("ban", ["mm", "mm=", "mm=stock", "../mm=padded", "mm=padded=1"])
def test_a_malformed_ban_is_refused(shell, simmer, ban):
    assert "as in mm=padded" in shell.run(simmer, "ban", ban, status=2).stderr
    assert not shell.cache.exists()


def test_an_order_that_cannot_be_stored_fails(shell, simmer):
    shell.cache.mkdir()
    (shell.cache / "orders").write_text("a file, not a folder")
    assert "cannot reach the orders" in shell.run(simmer, "off", status=1).stderr
