"""`simmer doctor` on healthy and on broken set-ups."""

import json
import re
import shutil
import sys

import pytest
import torch
from bundles import text_of
from installing import CHECKOUT, assert_tunes_a_job, run_build
from shell import Shell
from torch_paths import TORCH_DIR


@pytest.fixture
def doctor(shell, simmer):
    """Returns the checks. PATH has no Python, so that only the tests of one wait for it."""

    def run(*arguments, status=0, command=simmer, quick=True, **variables):
        given = {"PATH": shell.folder} | variables
        arguments += ("--quick",) if quick else ()
        result = shell.run(command, "doctor", "--json", *arguments, status=status, **given)
        checks = json.loads(result.stdout)
        assert all(bool(check["remedy"]) == (check["status"] != "ok") for check in checks)
        return checks

    return run


def facts(checks, topic=None, status=None):
    return "\n".join(
        check["fact"]
        for check in checks
        if topic in (None, check["topic"]) and status in (None, check["status"])
    )


@pytest.fixture(scope="module")
def record(simmer, tmp_path_factory):
    """One that a job on this machine has made."""
    shell = Shell(tmp_path_factory.mktemp("tuned"))
    assert_tunes_a_job(shell, simmer, "run", "--", sys.executable)
    records = json.loads(shell.run(simmer, "cache", "list", "--json").stdout)
    return next(record for record in records if record["op"] == "mm")


def write_bundle(path, records):
    path.write_text(text_of(records))
    return path


def other_case(record, rows):
    return record | {"case": f"f16[{rows},64] f16[64,64]"}


def other_gpu(record):
    return record | {"gpu": {"name": "NVIDIA A1", "capability": 80, "processors": 1}}


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_healthy_machine(shell, simmer, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    report = shell.run(simmer, "doctor", SIMMER_DEVICES=device, SIMMER_BUDGET="2.5").stdout
    assert f"{torch.__version__.split('+')[0]} in {TORCH_DIR}" in report
    assert report.count(f"was intercepted on the {'GPU' if device == 'cuda' else 'CPU'}") == 2
    assert "SIMMER_BUDGET=2.5 (environment)" in report
    assert "SIMMER_MODE=tune (default)" in report
    assert report.endswith("No problems found.\n")
    if torch.version.cuda:
        assert f"CUDA {torch.version.cuda.split('.')[0]}." in report
    if device == "cuda":
        assert f"pass validation on {torch.cuda.get_device_name()}" in report
        assert "is rejected" not in report
        assert ("sees torch's kernels" in report) == (int(torch.version.cuda[:2]) >= 13)
    assert list(shell.folder.iterdir()) == []


def test_every_documented_setting_is_shown(doctor):
    documented = re.findall(
        r"^\| `(SIMMER_\w+)` ", (CHECKOUT / "docs/settings.md").read_text(), re.M
    )
    shown = re.findall(r"^(SIMMER_\w+)=", facts(doctor(), "setting"), re.M)
    assert documented
    assert set(documented) <= set(shown)


def test_bad_and_misspelt_settings(doctor):
    checks = doctor(status=1, SIMMER_BUDGET="lots", SIMMER_CACHE_LIMIT="?", SIMMER_MOED="off")
    assert "SIMMER_BUDGET=lots is not valid" in facts(checks, "setting", "problem")
    assert "SIMMER_CACHE_LIMIT=? is not valid" in facts(checks, "setting", "problem")
    assert "SIMMER_MOED" in facts(checks, "setting", "warning")


def test_calls_that_are_not_intercepted(doctor):
    assert "not intercepted" in facts(doctor(status=1, SIMMER_MODE="off"), "test call", "problem")
    checks = doctor("--python", sys.executable, status=1, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    (problem,) = (check for check in checks if check["status"] == "problem")
    assert "Python job was not intercepted" in problem["fact"]
    assert "import simmer" in problem["remedy"]


def test_a_core_that_does_not_load(doctor, moved):
    (moved / "lib/libsimmer_core.so").write_text("damaged")
    checks = doctor(command=moved / "bin/simmer", status=1)
    assert "libsimmer_core.so" in facts(checks, "test call", "problem")


def test_each_family_of_kernels_is_validated(doctor):
    checks = doctor(quick=False)
    assert "pass validation" in facts(checks, "kernels", "ok")
    assert "unchecked" not in facts(checks, "kernels")
    # Another CPU's stock may be so accurate that one of them is rejected.
    for family in ("cross_entropy", "layer_norm", "mm|matmul"):
        assert re.search(family, facts(checks, "kernels"))


def test_a_faulty_kernel_is_named(doctor, build, moved):
    shutil.copy(build / "bin/planted_helper", moved / "lib/simmer/helper")
    checks = doctor(command=moved / "bin/simmer", quick=False, PLANTED_FAULT="wrong")
    assert re.search("planted on mm .* is rejected", facts(checks, "kernels", "warning"))
    checks = doctor(command=moved / "bin/simmer", quick=False, status=1, PLANTED_FAULT="crash")
    (problem,) = (check for check in checks if check["status"] == "problem")
    assert problem["fact"].startswith("planted on mm")
    assert "SIMMER_FORCE=mm=stock" in problem["remedy"]


def test_a_missing_or_damaged_file_of_ours_is_not_blamed_on_torch(doctor, shell, moved):
    def assert_blames_simmer(file):
        checks = doctor(command=moved / "bin/simmer", status=1)
        problems = [check for check in checks if check["status"] == "problem"]
        assert [file.name in problem["fact"] for problem in problems] == [True]
        assert problems[0]["remedy"] == "install Simmer again"

    programs = ("simmer/helper", "simmer/probe", "simmer/build.json")
    entry_point = "simmer/python/simmer.dist-info/entry_points.txt"
    for name in (*programs, "libsimmer.so", "libsimmer_core.so", "simmer/probe.py", entry_point):
        file = moved / "lib" / name
        kept = file.rename(shell.folder / "kept")
        assert_blames_simmer(file)
        if name in programs:
            file.write_text("damaged")
            file.chmod(0o755)
            assert_blames_simmer(file)
        kept.replace(file)


def test_a_job_that_fails_is_blamed_on_torch_only_if_that_fails_alone(doctor, shell, moved):
    def remedy(**variables):
        options = ("--python", sys.executable)
        checks = doctor(*options, command=moved / "bin/simmer", status=1, **variables)
        (problem,) = (check for check in checks if check["status"] == "problem")
        return problem["remedy"]

    (moved / "lib/simmer/probe.py").write_text("(")
    assert remedy().startswith("install Simmer again")
    (shell.folder / "torch.py").write_text("raise OSError('no such library')")
    assert re.match("repair torch.*no such library", remedy(PYTHONPATH=shell.folder))


def test_the_command_chooses_the_core_for_its_torch(doctor, shell, moved, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "tools/packaging")
    import release

    first = shutil.copytree(moved, shell.folder / "first")
    (first / "lib/simmer/build.json").write_text('{"torch": "2.99", "cuda": 12}')
    (first / "lib/simmer/probe").unlink()
    release.merge([first, moved], shell.folder / "merged")
    checks = doctor(command=shell.folder / "merged/bin/simmer")
    assert "for torch 2.99 (CUDA 12), 2." in facts(checks, "simmer")
    assert "was intercepted" in facts(checks, "test call")
    with pytest.raises(SystemExit, match="would share a core"):
        release.merge([moved, moved], shell.folder / "twice")


def test_a_python_without_torch(doctor, shell):
    run_build(sys.executable, "-m", "venv", "--without-pip", shell.folder / "empty")
    assert "has no torch" in facts(doctor(PATH=shell.folder / "empty/bin"), "python", "warning")
    assert "cannot run" in facts(doctor("--python", "absent", status=1), "python", "problem")


def test_another_torch_is_named_and_never_loaded(doctor, shell, simmer, build):
    other = shell.folder / "other"
    (other / "include/torch/headeronly").mkdir(parents=True)
    header = "#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 99\n"
    (other / "include/torch/headeronly/version.h").write_text(header)
    (other / "lib").mkdir()
    (other / "lib/libtorch_cpu.so").write_bytes((build / "lib/libnewer_torch.so").read_bytes())

    checks = doctor("--bundle", "any", status=1, LD_LIBRARY_PATH=other / "lib", SIMMER_BUDGET="3")
    assert f"{other} is torch 2.99" in facts(checks, "torch", "problem")
    assert "SIMMER_BUDGET=3" in facts(checks, "setting")
    assert str(shell.cache) in facts(checks, "cache")
    assert facts(checks, "bundle", "problem")
    error = shell.run(simmer, "bench", status=1, LD_LIBRARY_PATH=other / "lib").stderr
    assert "is torch 2.99" in error


def test_caches_that_jobs_cannot_use(doctor, shell):
    shell.cache.write_text("a file, not a folder")
    problems = facts(doctor(status=1, SIMMER_CACHE_PATH=shell.folder / "gone"), "cache", "problem")
    assert "is not a folder" in problems
    assert "gone (read-only) does not exist" in problems
    assert not facts(doctor(SIMMER_MODE="frozen"), status="problem")


def test_a_cache_shows_what_serves_and_what_is_damaged(doctor, shell, record):
    shell.cache.mkdir()
    file = write_bundle(
        shell.cache / "a.jsonl", [record, other_case(record, 7) | {"torch": "2.0.0"}]
    )
    file.write_text("damaged\n" + file.read_text())
    checks = doctor()
    assert "holds 2 records" in facts(checks, "cache")
    assert "50% usable here" in facts(checks, "cache")
    assert "a.jsonl" in facts(checks, "cache", "warning")


def test_a_bundle_is_held_to_its_threshold(doctor, shell, record):
    stale = [other_case(record, 7) | {"torch": "2.0.0"}, other_gpu(other_case(record, 9))]
    # A case loses nothing by also having a record for another GPU.
    bundle = write_bundle(
        shell.folder / "bundle", [record, other_gpu(record), other_case(record, 8), *stale]
    )
    checks = doctor("--bundle", bundle, status=1)
    assert "50% usable here: 2 of 4 cases; that is below 90%" in facts(checks, "bundle", "problem")
    assert "torch 2.0.0" in facts(checks, "bundle", "warning")
    assert "NVIDIA A1" in facts(checks, "bundle", "warning")
    doctor("--bundle", bundle, "--min-share", "50")


def test_what_only_a_job_can_check_does_not_count_against_a_bundle(doctor, shell, record):
    added = record | {"op": "gla"}
    mixed = doctor("--bundle", write_bundle(shell.folder / "mixed", [record, added]))
    assert "100% usable here: 1 of 1 case, and unchecked for 1 case" in facts(mixed, "bundle")
    alone = doctor("--bundle", write_bundle(shell.folder / "alone", [added]))
    assert "is unchecked for 1 case" in facts(alone, "bundle")
    stale = write_bundle(shell.folder / "stale", [added | {"torch": "2.0.0"}])
    assert "0% usable" in facts(doctor("--bundle", stale, status=1), "bundle", "problem")


@pytest.mark.parametrize("text", [None, "", "no bundle\n"])
def test_a_file_that_is_no_bundle_fails_at_any_threshold(doctor, shell, text):
    if text is not None:
        (shell.folder / "file").write_text(text)
    assert "file" in facts(
        doctor("--bundle", "file", "--min-share=0", status=1), "bundle", "problem"
    )


def test_bad_options(shell, simmer):
    for share in ("101", "-1", "nan", "half"):
        shell.run(simmer, "doctor", "--bundle", "any", f"--min-share={share}", status=2)
    shell.run(simmer, "doctor", "--min-share=50", status=2)
    shell.run(simmer, "doctor", "--bundle", "", status=2)
