"""Where Simmer cannot run, it says so once and the job goes on."""

import json
import re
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


def load_shim(shell, installation, torch, cuda):
    """Beside a stand-in for torch, whose CUDA half names this runtime."""
    library = shutil.copy(installation / "lib" / torch, shell.folder)
    cuda_half = shell.folder / "libc10_cuda.so"
    cuda_half.unlink(missing_ok=True)
    if cuda is not None:
        cuda_half.write_bytes(b"\0libc10.so\0%s\0libc.so.6\0" % cuda)
    job = (
        "import ctypes, sys; [ctypes.CDLL(library) for library in sys.argv[1:]]; "
        "print(open('/proc/self/maps').read())"
    )
    return shell.run(sys.executable, "-c", job, library, installation / "lib/libsimmer.so")


def test_the_same_version_with_another_cuda(shell, build):
    own = json.loads((build / "lib/simmer/build.json").read_text())["cuda"]
    for major, runtime, named_as in (
        (0, None, "CPU only"),
        (12, b"libcudart.so.12", "CUDA 12"),
        (13, b"libcudart-d0da41ae.so.13", "CUDA 13"),
        (-1, b"", "an unknown CUDA"),
    ):
        if major != own:
            result = load_shim(shell, build, "libsame_torch.so", runtime)
            assert f"({named_as}); install Simmer from source" in result.stderr
            assert "libsimmer_core" not in result.stdout


def test_the_shim_chooses_among_cores(shell, moved):
    for name in ("2.99-cu12", "2.99-cu13", "2.98-cpu", "2.100-cu13", "2.99-cpu.old"):
        (moved / f"lib-torch{name}").mkdir()
        shutil.copy(moved / "lib/libother_core.so", moved / f"lib-torch{name}/libsimmer_core.so")
    for major in (12, 13):
        result = load_shim(shell, moved, "libnewer_torch.so", b"libcudart.so.%d" % major)
        assert result.stderr == ""
        assert "started" in result.stdout.splitlines()
        cores = set(re.findall(r"([^/]*)/libsimmer_core", result.stdout))
        assert cores == {f"lib-torch2.99-cu{major}"}

    result = load_shim(shell, moved, "libnewer_torch.so", None)
    assert "libsimmer_core" not in result.stdout
    others = "2.98 (CPU only), 2.99 (CUDA 12), 2.99 (CUDA 13), 2.100 (CUDA 13)"
    assert f"), {others}, but this process has 2.99 (CPU only)" in result.stderr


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
