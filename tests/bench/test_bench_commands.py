"""Each benchmark command from end to end, with toy models on the CPU."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import forks
import pytest

from bench.options import ALL_JOB_NAMES, REPOSITORY
from bench.pages import Card

SIMMER = shutil.which("simmer")
TOY = ["--tiny", "--steps", "4", "--tuning-steps", "10"]
IMPORTS = (*filter(find_spec, ["torch", "timm", "peft"]),)  # the last brings transformers

needs_models = pytest.mark.skipif(
    not (find_spec("transformers") and find_spec("timm")),
    reason="needs transformers and timm: pip install -r bench/requirements.txt",
)
needs_simmer = pytest.mark.skipif(SIMMER is None, reason="needs simmer on PATH: use tools/dev")


def bench(folder: Path, *arguments: str, status: int = 0) -> list[dict[str, Any]]:
    output = folder / "report.json"
    command = ["-m", "bench", *arguments, "--device=cpu", f"--output={output}"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}  # More would spin on a busy machine.
    result = forks.run(command, IMPORTS, REPOSITORY, environment, timeout=1800)
    assert result.returncode == status, result.stdout + result.stderr
    return list(json.loads(output.read_text())["runs"])


@needs_models
def test_every_job_repeats_its_losses_in_another_process(tmp_path: Path) -> None:
    jobs = [job for job in ALL_JOB_NAMES if job != "catalogue"]  # that needs a GPU
    runs = bench(
        tmp_path, "deterministic", *TOY, "--variants=stock-again", f"--jobs={','.join(jobs)}"
    )
    repeats = {run["job"]: run["figures"]["losses"] for run in runs if run["variant"] != "stock"}
    assert repeats == dict.fromkeys(jobs, "identical")


@needs_models
@pytest.mark.parametrize("yardstick", ["reordered", "nudged"])
def test_a_yardstick_changes_rounding_and_nothing_else(tmp_path: Path, yardstick: str) -> None:
    runs = bench(tmp_path, "fidelity", "--tiny", "--jobs=gpt2,bert", f"--variants={yardstick}")
    deviations = [run["figures"]["maximum"] for run in runs if run["variant"] == yardstick]
    assert 0 < max(deviations) < 1e-4


@needs_models
@needs_simmer
def test_speed_compares_cold_and_warm_with_stock(tmp_path: Path) -> None:
    runs = bench(tmp_path, *TOY, "--jobs=gpt2,varlen", "--varlen-steps=4", "--profile=warm")
    assert len(runs) == 6
    for run in runs:
        assert run["figures"]["ratio"] > 0
        assert (run["counters"].get("calls", 0) > 0) == (run["variant"] != "stock")
        assert bool(run["kernel_ms"]) == (run["variant"] == "warm")


@needs_models
def test_the_steps_that_settle_are_not_measured(tmp_path: Path) -> None:
    arguments = [*TOY, "--jobs=gpt2", "--variants=stock-again"]
    at_once = bench(tmp_path, *arguments)
    settled = bench(tmp_path, *arguments, "--settle-seconds=2")
    for early, late in zip(at_once, settled, strict=True):
        assert late["figures"]["measured_from"] > early["figures"]["measured_from"]
    again = settled[0]
    assert again["figures"]["ms"] == median(again["step_ms"][-4:])


@needs_models
@needs_simmer
def test_a_varlen_that_runs_out_of_time_is_compared_on_the_steps_that_both_did(tmp_path):
    endless = ["--varlen-steps=1000000", "--varlen-seconds=1"]
    stock, cold = bench(tmp_path, *TOY, "--jobs=varlen", "--variants=cold", *endless)
    shared = min(len(stock["step_ms"]), len(cold["step_ms"]))
    stock_ms, cold_ms = (sum(run["step_ms"][1:shared]) for run in (stock, cold))
    assert cold["figures"]["ratio"] == pytest.approx(stock_ms / cold_ms)


@needs_models
@needs_simmer
def test_a_shipped_bundle_serves_a_frozen_job(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # The tuner must come to rest, so that the host's load does not decide what is in the bundle.
    monkeypatch.setenv("SIMMER_BUDGET", "100")
    until_idle = ["--tuning-steps=100000", "--tuning-seconds=200", "--timeout=600"]
    arguments = ["--jobs=gpt2", "--variants=cold,shipped", f"--cache-dir={tmp_path}"]
    cold, shipped, _ = bench(tmp_path, *TOY, *until_idle, *arguments)
    assert shipped["counters"]["cases_from_cache"] > 0
    assert shipped["counters"]["trials"] == 0
    assert (
        shipped["figures"]["third_step_of_tuned"] == shipped["step_ms"][2] / cold["figures"]["ms"]
    )
    assert sorted(path.name for path in (tmp_path / "gpt2").iterdir()) == ["close", "close.simmer"]


@needs_models
@needs_simmer
def test_simmer_adds_no_graph_break(tmp_path: Path) -> None:
    arguments = ["--jobs=vit", "--variants=compile,compile+simmer", "--timeout=600"]
    alone, with_simmer, stock = bench(tmp_path, *TOY, *arguments)
    assert (alone["graph_breaks"], with_simmer["graph_breaks"]) == (0, 0)
    assert stock["graph_breaks"] is None
    assert with_simmer["counters"]["calls"] > 0


@needs_models
@needs_simmer
def test_a_cards_run_resumes_and_fills_its_section(tmp_path: Path) -> None:
    results = tmp_path / "card.json"
    card = ["card", str(results), "--tiny", "--timeout=600", f"--bin-dir={Path(SIMMER).parent}"]
    bench(tmp_path, *card, "--jobs=vit,overhead")
    resumed = bench(tmp_path, *card, "--jobs=vit,varlen,overhead")
    assert {run["job"] for run in resumed} == {"varlen"}

    first, second = json.loads(results.read_text())
    variants = ["compile", "cold", "warm", "compile+simmer", "stock", "stock"]
    assert [run["variant"] for run in first["runs"]] == variants
    assert first["runs"][3]["counters"]["calls"] > 0
    assert [run["variant"] for run in second["runs"]] == ["stock", "cold", "warm"]
    section = Card(results).section()
    assert "bench/results/card.json --jobs vit,overhead --tiny`" in section
    assert f"({first['runs'][3]['figures']['ratio']:.2f}×) |\n| varlen | " in section
    assert "| baddbmm |" in section
    assert str(tmp_path) not in section


@needs_models
@needs_simmer
def test_a_card_leaves_another_cards_file_alone(tmp_path: Path) -> None:
    results = tmp_path / "card.json"
    text = json.dumps([{"machine": {"device": "another GPU"}, "runs": []}])
    results.write_text(text)
    assert bench(tmp_path, "card", str(results), "--tiny", status=1) == []
    assert results.read_text() == text


@needs_models
@needs_simmer
def test_a_fused_model_learns_like_stock(tmp_path: Path) -> None:
    runs = bench(tmp_path, "fidelity", "--tiny", "--jobs=llama", "--variants=fuse")
    (fused,) = (run for run in runs if run["variant"] == "fuse")
    assert fused["figures"]["maximum"] < 1e-4


@needs_models
@needs_simmer
def test_the_last_phase_follows_the_cases_of_the_earlier_ones(tmp_path: Path) -> None:
    runs = bench(tmp_path, "phases", "--tiny", "--jobs=graph,vit", "--tuning-seconds=1")
    fresh, earlier, used = runs
    assert [run["job"] for run in runs] == ["vit", "graph", "vit"]
    assert earlier["variant"] == used["variant"] != fresh["variant"]
    assert used["figures"]["cases_before"] > fresh["figures"]["cases_before"]


@needs_models
@needs_simmer
def test_a_variant_leaves_out_the_swaps_that_it_names(tmp_path: Path) -> None:
    runs = bench(tmp_path, *TOY, "--jobs=llama", "--variants=fuse-no-rope,fuse-only-loss")
    assert {run["variant"]: run["fused_ops"] for run in runs} == {
        "stock": [],
        "fuse-no-rope": ["add_rms_norm", "linear_cross_entropy", "rms_norm", "swiglu"],
        "fuse-only-loss": ["linear_cross_entropy"],
    }


@needs_models
def test_a_failed_run_loses_no_other(tmp_path: Path) -> None:
    not_a_folder = tmp_path / "file"
    not_a_folder.touch()
    arguments = ["--jobs=gpt2", "--variants=tunableop,stock-again", f"--cache-dir={not_a_folder}"]
    runs = bench(tmp_path, *TOY, *arguments, status=1)
    failed = {run["variant"]: bool(run["error"]) for run in runs}
    assert failed == {"stock": False, "tunableop": True, "stock-again": False}


@needs_models
@needs_simmer
@pytest.mark.skipif(not find_spec("peft"), reason="needs peft, from bench/requirements.txt")
def test_the_fine_tune_runs_simmer_and_learns_like_stock(tmp_path: Path) -> None:
    stock, *with_simmer = bench(tmp_path, "finetune", "--tiny", "--steps=4", "--timeout=600")
    assert (len(stock["losses"]), stock["counters"], len(with_simmer)) == (4, {}, 2)
    for run in with_simmer:
        assert run["counters"]["calls"] > 0
        assert run["figures"]["loss_gap"] < 1e-2


@needs_simmer
def test_the_linked_example_runs_simmer_and_learns_like_stock(tmp_path: Path) -> None:
    runs = bench(tmp_path, "example", "--steps=10", f"--bin-dir={Path(str(SIMMER)).parent}")
    stock, cold, warm, _ = runs
    for run in (cold, warm):
        assert run["counters"]["calls"] > 0
        assert run["figures"]["loss"] == pytest.approx(stock["figures"]["loss"], abs=1e-2)


@needs_simmer
def test_overhead_times_each_route(tmp_path: Path) -> None:
    runs = bench(tmp_path, "overhead", f"--bin-dir={Path(str(SIMMER)).parent}")
    assert [run["variant"] for run in runs] == ["stock", "eigen", "tuner's choice"]
    for run in runs:
        assert run["counters"]["calls"] > 0
        assert run["figures"]["mm"]["stock_ns"] > 0
