"""`simmer profile` on real jobs, and on commands that only stand for one."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from shell import PLANTED

JOB = Path(__file__).with_name("profiled.py")
AT_ONCE = ("--warmup=0", "--steps=2")


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return "cuda"


def start(shell, simmer, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = simmer, "profile", *arguments
    return subprocess.Popen(command, cwd=shell.folder, env=shell.environment, text=True, **pipes)


@pytest.fixture
def profiled(shell, simmer):
    """The report on a scenario. A shell hands the job's task over, so that it can be a fork."""

    def run(device, scenario, *options, **variables):
        stand_in = "sh", "-c", "printenv SIMMER_PROFILE_TASK; cat"
        with start(shell, simmer, "--json", "-oreport.json", *options, "--", *stand_in) as command:
            variables |= {"SIMMER_DEVICES": device, "SIMMER_BUDGET": "100"}
            variables |= {"SIMMER_PROFILE_TASK": command.stdout.readline()}
            job = simmer, "run", "--", sys.executable, JOB, device, scenario
            assert "simmer:" not in shell.fork(*job, SIMMER_PLUGINS=PLANTED, **variables).stderr
        return json.loads((shell.folder / "report.json").read_text())

    return run


def op_in(report, name):
    (op,) = [op for op in report["ops"] if op["op"] == name]
    return op


def test_a_tuned_step_is_told_by_op(profiled, device):
    report = profiled(device, "varied", "--warmup=150")
    assert (report["step_sign"], report["steps"], report["ranks"]) == ("optimizer", 4, 1)
    assert report["tuning_finished"]
    assert sum(op["ms"] for op in report["ops"]) == pytest.approx(report["busy_ms"], rel=0.02)
    assert 0 <= report["waiting_ms"] < report["step_ms"]

    rows, width = (16384, 1024) if device == "cuda" else (64, 64)
    product = op_in(report, "addmm")
    assert (product["calls"], product["flops"]) == (2, 2 * 2 * rows * width * width)
    assert product["cases"][0]["within"] == "linear"
    assert op_in(report, "planted")["served_by"] == "once"
    assert op_in(report, "convolution")["flops"] == 2 * (2 * 6 * 6**3) * (4 * 3**3)

    flip, sort = op_in(report, "flip"), op_in(report, "sort")
    assert (flip["served_by"], flip["reason"], flip["calls"]) == (None, "no hook", 1)
    assert (flip["cases"][0]["case"], flip["bytes"]) == (f"f32[{rows},{width}]", 8 * rows * width)
    assert sort["bytes"] is sort["roofline_ms"] is None
    if device == "cuda":
        assert flip["roofline_ms"] == pytest.approx(flip["bytes"] / report["peak_gb_per_s"] / 1e6)
    else:
        assert flip["roofline_ms"] is report["peak_gb_per_s"] is None


def test_a_chain_has_its_own_kernels_and_attention_its_backward_pass(profiled, gpu):
    report = profiled(gpu, "chained", "--warmup=150")
    chain, flip = op_in(report, "mul+add+tanh"), op_in(report, "flip")
    assert (chain["served_by"], chain["calls"], chain["bytes"]) == ("chain", 1, flip["bytes"])
    assert [len(op["cases"][0]["kernels"]) for op in (chain, flip)] == [1, 1]
    first_run = op_in(report, "scaled_dot_product_attention and backward")
    second_run = op_in(report, "scaled_dot_product_attention")
    assert first_run["flops"] == 3.5 * 4 * 2 * 8 * 1024 * 1024 * 64
    assert (second_run["calls"], second_run["flops"]) == (1, None)


def test_a_graphs_kernels_go_by_their_names(profiled, gpu):
    report = profiled(gpu, "graphed", *AT_ONCE)
    (replayed,) = [op for op in report["ops"] if op["reason"] == "no op"]
    assert "flip" in replayed["op"]
    assert (replayed["calls"], replayed["roofline_ms"]) == (1, None)


def test_it_says_what_the_user_has_ruled_out(profiled, shell, simmer):
    report = profiled("cpu", "varied", *AT_ONCE, SIMMER_FORCE="addmm=stock", SIMMER_MODE="frozen")
    assert op_in(report, "addmm")["reason"] == "forced"
    assert op_in(report, "mm")["reason"] == "frozen"


def test_a_banned_winner_is_named(profiled, shell, simmer):
    shell.run(simmer, "ban", "planted=once")
    report = profiled("cpu", "varied", *AT_ONCE, SIMMER_FORCE="planted=once", SIMMER_LOG="quiet")
    assert op_in(report, "planted")["reason"] == "banned"


def test_inference_has_its_repeating_sequence_for_a_step(profiled, device):
    report = profiled(device, "inference", "--stop", *AT_ONCE)
    assert report["step_sign"] == "sequence"
    assert (op_in(report, "addmm")["calls"], op_in(report, "sort")["calls"]) == (3, 1)


def test_the_jobs_own_profiles_come_first(profiled, device):
    assert op_in(profiled(device, "sometimes_profiled", *AT_ONCE), "addmm")["calls"] == 2


def test_a_job_may_fork_while_it_is_recorded(profiled):
    assert op_in(profiled("cpu", "forks", *AT_ONCE), "addmm")["calls"] == 2


def test_a_fork_meets_no_global_callback_whose_lock_it_could_catch(shell, simmer, device):
    command = simmer, "profile", "--json", "-oreport.json", *AT_ONCE, "--"
    job = sys.executable, JOB.with_name("forking.py"), device
    has_callbacks = json.loads(shell.run(*command, *job, SIMMER_DEVICES=device).stdout)
    assert has_callbacks["between_forks"][:5] == [True] * 5
    assert has_callbacks["during_forks"] == [False] * len(has_callbacks["between_forks"])
    report = json.loads((shell.folder / "report.json").read_text())
    assert op_in(report, "addmm")["calls"] == 2


@pytest.mark.parametrize(
    ("scenario", "options", "excuse"),
    [
        ("always_profiled", AT_ONCE, "runs torch's profiler itself"),
        ("ends_while_recorded", AT_ONCE, "takes 5 steps after the warm-up"),
        ("ends_while_recorded", ("--steps=100",), "the job ended"),
    ],
)
def test_a_job_without_a_profile_is_told_why(profiled, device, scenario, options, excuse):
    assert excuse in profiled(device, scenario, *options)["error"]


def test_one_of_several_ranks_reports(shell, simmer):
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2")
    here = ("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1")
    command = simmer, "profile", "-oreport.json", *AT_ONCE, "--", *torchrun, *here
    shell.run(*command, JOB, "cpu", "ranks", SIMMER_PLUGINS=PLANTED, GLOO_SOCKET_IFNAME="lo")
    text = (shell.folder / "report.json").read_text()
    assert (text.count("A step takes"), text.count("one of 2 ranks")) == (1, 1)


def test_a_libtorch_job_is_profiled_and_stopped(shell, simmer, device):
    if (gpt := shutil.which("gpt_stock")) is None:
        pytest.skip("needs the built gpt_stock on PATH: use tools/dev")
    job = gpt, "--steps", "1000000", "--device", device, Path(__file__).parent
    command = simmer, "profile", "--stop", "--rows=1000", *AT_ONCE, "--", *job
    text = shell.run(*command, SIMMER_DEVICES=device).stdout
    assert "mean of 2 steps, each from the end of one backward pass" in text
    assert any(line.endswith("  mm") for line in text.splitlines())


def test_a_job_without_steps_keeps_its_output(shell, simmer, build):
    result = shell.run(simmer, "profile", "--", build / "bin/product_plain")
    assert result.stdout == "512\n"
    assert result.stderr.startswith("simmer: no profile: the job showed no steps")


def test_json_has_stdout_to_itself_and_the_status_is_the_jobs(shell, simmer):
    result = shell.run(simmer, "profile", "--json", "--", "sh", "-c", "echo hi; exit 7", status=7)
    assert "did not start" in json.loads(result.stdout)["error"]
    assert result.stderr.startswith("hi\n")


def test_a_signal_goes_on_to_the_job(shell, simmer, tmp_path):
    shell.environment["TMPDIR"] = str(tmp_path)
    with start(shell, simmer, "--", "sh", "-c", "echo ready; exec cat") as command:
        command.stdout.readline()
        command.terminate()
        assert command.wait() == 128 + signal.SIGTERM
    assert not list(tmp_path.glob("simmer-profile-*"))


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "complaint"),
    [
        ([], {}, 2, "needs a command after '--'"),
        (["--steps=0", "--", "true"], {}, 2, "--steps"),
        (["-o", "missing/file", "--", "true"], {}, 1, "cannot write missing/file"),
        (["--", "true"], {"SIMMER_MODE": "off"}, 1, "SIMMER_MODE is off"),
        (["--", "./missing"], {}, 127, "command not found"),
    ],
)
def test_bad_input_is_named(shell, simmer, arguments, variables, status, complaint):
    assert complaint in shell.run(simmer, "profile", *arguments, status=status, **variables).stderr
