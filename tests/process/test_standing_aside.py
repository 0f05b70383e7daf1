"""Where Simmer cannot run, it says so once and the job goes on."""

import json
import shutil
import sys

import pytest
from shell import PRODUCT_OUTPUT, PYTHON_PRODUCT


@pytest.mark.parametrize(
    ("library", "named_as"), [("libnewer_torch.so", "2.99"), ("libolder_torch.so", "an older")]
)
def test_another_torch_version(shell, build, library, named_as):
    job = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1]); ctypes.CDLL(sys.argv[2]).simmer_start(); "
        "print(open('/proc/self/maps').read())"
    )
    libraries = (build / "lib" / library, build / "lib/libsimmer.so")
    result = shell.run(sys.executable, "-c", job, *libraries)
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("simmer: built for torch ")
    assert f"has {named_as}" in warning
    assert "libsimmer_core" not in result.stdout


def test_the_same_version_with_another_cuda(shell, build):
    torch = shutil.copy(build / "lib/libsame_torch.so", shell.folder)
    job = (
        "import ctypes, sys; [ctypes.CDLL(library) for library in sys.argv[1:]]; "
        "print(open('/proc/self/maps').read())"
    )

    def warning(*libraries):
        result = shell.run(sys.executable, "-c", job, *libraries, build / "lib/libsimmer.so")
        assert "libsimmer_core" not in result.stdout
        return result.stderr

    is_for_cuda = json.loads((build / "lib/simmer/build.json").read_text())["cuda"] != 0
    if is_for_cuda:
        assert "has a CPU-only build" in warning(torch)
    (shell.folder / "libtorch_cuda.so").touch()
    expected = "has a build of it for CUDA 12" if is_for_cuda else "has a CUDA build"
    assert expected in warning(torch, build / "lib/libolder_cuda.so")


def test_a_core_that_does_not_load(shell, simmer, moved):
    (moved / "lib/libsimmer_core.so").write_text("damaged")
    job = f"""
import json, torch, simmer
with simmer.disabled():
    {PYTHON_PRODUCT}
assert "not active" in simmer.summary()
print(json.dumps(simmer.stats()))
"""
    result = shell.run(moved / "bin/simmer", "run", "--", sys.executable, "-c", job)
    product, stats = result.stdout.splitlines(keepends=True)
    assert product == PRODUCT_OUTPUT
    switched_off = shell.fork(simmer, "run", "--mode=off", "--", sys.executable, "-c", job)
    assert stats == switched_off.stdout.splitlines(keepends=True)[1]
    (warning,) = result.stderr.splitlines()
    assert warning.startswith("simmer: ")
    assert "libsimmer_core.so" in warning


def test_quiet_silences_the_warning(shell, build, moved):
    (moved / "lib/libsimmer_core.so").unlink()
    command = (moved / "bin/simmer", "run", "--", build / "bin/product_plain")
    result = shell.run(*command, SIMMER_LOG="quiet")
    assert (result.stdout, result.stderr) == (PRODUCT_OUTPUT, "")
