"""`simmer warm`."""

import json
import os
import pty
import re
import signal
import subprocess
import sys

import pytest
from bundles import records_in, text_of

PRODUCTS = [f"mm f32[{rows},32] f32[32,16]" for rows in (8, 16, 24, 32, 40, 48)]
NORM = "layer_norm f32[64,33] f32[33] f32[33] dims=1"
JOB = """
import simmer, torch
a, b = torch.ones(24, 32, device="{0}"), torch.ones(32, 16, device="{0}")
for _ in range(30):
    torch.mm(a, b)
simmer.wait_until_idle()
"""


@pytest.fixture
def record(shell, planted):
    """Makes up records in a folder: of cases that a CPU only met, or that a GPU tuned."""

    def write(*lines, folder="met", capability=0, torch="this"):
        words = [str(capability), torch, *lines]
        shell.run(planted, "record", "--", *words, SIMMER_CACHE_DIR=folder)
        return folder

    return write


@pytest.fixture
def tuned(shell, simmer):
    def read():
        records = json.loads(shell.run(simmer, "cache", "list", "--json").stdout)
        return {f"{record['op']} {record['case']}": record for record in records}

    return read


def counts(stdout):
    return [int(number) for number in re.findall(r"(\d+) (?:tuned|already|skipped|failed)", stdout)]


def test_a_job_finds_its_recorded_cases_tuned(shell, simmer, device):
    def run_job(**variables):
        job = [simmer, "run", "--", sys.executable, "-c", JOB.format(device)]
        shell.fork(*job, SIMMER_DEVICES=device, SIMMER_STATS="stats", **variables)
        return json.loads((shell.folder / "stats").read_text())

    run_job(SIMMER_CACHE_DIR="job")
    shell.run(simmer, "cache", "export", "job.bundle", SIMMER_CACHE_DIR="job")
    result = shell.run(simmer, "warm", "job.bundle", SIMMER_DEVICES=device)
    assert counts(result.stdout)[0] >= 1
    stats = run_job(SIMMER_MODE="frozen")
    assert stats["cases_from_cache"] >= 1
    assert stats["served"]["measured"] >= 30


def test_it_tunes_what_the_cache_names_and_resumes(shell, simmer, record, tuned):
    record(PRODUCTS[0], NORM, folder=shell.cache)
    first = shell.run(simmer, "warm")
    assert counts(first.stdout) == [2, 0, 0, 0]
    assert "[2/2] " in first.stderr
    before = tuned()
    assert set(before) == {PRODUCTS[0], NORM}

    more = record(PRODUCTS[0], PRODUCTS[1], torch="1.0.0")
    assert counts(shell.run(simmer, "warm", SIMMER_CACHE_PATH=more).stdout) == [1, 2, 0, 0]
    assert tuned() == before | {PRODUCTS[1]: tuned()[PRODUCTS[1]]}


def test_a_new_record_still_says_that_its_shapes_kept_changing(shell, simmer, record, tuned):
    (file,) = (shell.folder / record(PRODUCTS[0])).glob("*.jsonl")
    file.write_text(text_of(one | {"calls_per_case": 12} for one in records_in(file.read_text())))
    shell.run(simmer, "warm", SIMMER_CACHE_PATH=file)
    assert tuned()[PRODUCTS[0]]["calls_per_case"] == 12


def test_cases_that_cannot_be_served_are_skipped_with_the_reason(shell, simmer, record, tuned):
    bad = ["mm f32[8,3] f32[4,8]", "future_op f32[8]", "layer_norm f32[8,8] none none dims=1 exact"]
    result = shell.run(simmer, "warm", record(*bad, PRODUCTS[0]))
    assert counts(result.stdout) == [1, 0, 3, 0]
    for reason in ("does not accept", "there is no op 'future_op'", "only stock"):
        assert reason in result.stderr
    assert list(tuned()) == [PRODUCTS[0]]


def test_ranks_under_torchrun_tune_each_case_once(shell, simmer, record, tuned):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    result = shell.fork(*torchrun, "--no-python", simmer, "warm", record(*PRODUCTS))
    shares = dict(re.findall(r"rank (\d): (\d+) tuned, 0 already", result.stdout))
    assert sorted(shares) == ["0", "1"]
    assert "0" not in shares.values()
    assert sum(map(int, shares.values())) == len(PRODUCTS)
    assert set(tuned()) == set(PRODUCTS)


@pytest.mark.parametrize(
    ("fault", "options", "words"),
    [("crash", [], "Segmentation fault"), ("hang", ["--timeout=250"], "more than 250 s")],
)
def test_a_candidate_that_kills_the_child_is_rejected_and_the_rest_goes_on(
    shell, planted, record, tuned, fault, options, words
):
    result = shell.run(planted, "warm", record(*PRODUCTS[:2], NORM), *options, PLANTED_FAULT=fault)
    assert counts(result.stdout) == [3, 0, 0, 0]
    assert words in result.stderr
    for line in PRODUCTS[:2]:
        findings = {finding["implementation"]: finding for finding in tuned()[line]["findings"]}
        assert findings["planted"]["verdict"] == "rejected"
        assert findings["eigen"]["device_us"] > 0


def test_a_signal_lets_the_case_at_hand_finish(shell, planted, record, tuned):
    met = record(*PRODUCTS[:3])
    result = shell.run(planted, "warm", met, status=128 + signal.SIGTERM, PLANTED_FAULT="interrupt")
    assert counts(result.stdout) == [1, 0, 0, 0]
    assert len(tuned()) == 1
    assert not list(shell.cache.glob("trials/*"))
    assert counts(shell.run(planted, "warm", met).stdout) == [2, 1, 0, 0]


def test_a_terminal_gets_a_bar(shell, simmer, record):
    screen, terminal = pty.openpty()
    command = [simmer, "warm", record(*PRODUCTS[:2])]
    subprocess.run(command, cwd=shell.folder, env=shell.environment, stderr=terminal, check=True)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert re.search(r"\[#{15}\.{15}\] 1/2, \d+:\d\d left", shown)
    assert "\n" not in shown


def test_bad_requests_name_their_remedy(shell, simmer, record):
    def refusal(*arguments, **variables):
        return shell.run(simmer, "warm", *arguments, status=1, **variables).stderr

    met = record(PRODUCTS[0])
    (shell.folder / "letter").write_text("Dear all,\n")
    assert "simmer run" in refusal()
    assert "letter holds no record" in refusal("letter")
    assert "SIMMER_CACHE_DIR" in refusal(met, SIMMER_CACHE_DIR="letter")
    assert "--device cpu" in refusal(met, "--device=cuda", CUDA_VISIBLE_DEVICES="")
    assert "WORLD_SIZE=2" in refusal(met, RANK="2", WORLD_SIZE="2")
    assert "nothing to compile" in refusal(met, "--compile-only")


@pytest.mark.usefixtures("with_cuda_kernels")
def test_compile_only_needs_no_gpu(shell, simmer, record):
    # These ask the GPU for its properties, or cuBLASLt for a handle, as they are prepared.
    lines = [
        "mm bf16[64,33] bf16[33,64]",
        "softmax bf16[8,65536]",
        "sum bf16[4096,768] dims=1",
        "group_norm bf16[2,64,16,16] none none groups=32",
        "layer_norm_backward f32[8,64] none none f32[8,64] f32[8,1] f32[8,1] dims=1 mask=1",
    ]

    def compile_only(*sources, status=0):
        options = {"status": status, "CUDA_VISIBLE_DEVICES": "", "SIMMER_MODE": "frozen"}
        return shell.run(simmer, "warm", "--compile-only", *sources, **options)

    def kernels():
        return {file: file.stat().st_mtime_ns for file in shell.cache.glob("kernels-*/*")}

    hopper = record(*lines, folder="hopper", capability=90)
    old = record(lines[1], folder="old", capability=90, torch="1.0.0")
    assert "5 ready, 1 stale, 0 failed" in compile_only(hopper, old).stdout
    first = kernels()
    assert len(first) >= len(lines)
    assert all(b"\x7fELF" in file.read_bytes()[:64] for file in first)

    ampere = record(lines[0], folder="ampere", capability=80)
    compile_only(hopper, ampere)
    assert kernels().items() > first.items()
    assert len(kernels()) == len(first) + 1

    assert "torch 1.0.0" in compile_only(old, status=1).stderr
    next(iter(first)).parent.chmod(0o777)
    assert "only this user may write" in compile_only(ampere, status=1).stderr
