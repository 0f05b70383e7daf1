"""Builds the release wheel, which has a core for each of several versions of torch.

`tools/dev wheel` runs this. All that it fetches and builds stays in one folder for the next time.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from torch_finder import header_packages, torch_of, versions_of

CHECKOUT = Path(__file__).resolve().parents[2]
PLATFORM = "manylinux_2_28_x86_64"
#: The last release of each minor version. PyPI has 2.9 and 2.10 for CUDA 12, and the rest for 13.
TORCHES = ("2.9.1", "2.10.0", "2.11.0", "2.12.1", "2.13.0", "2.14.1", "2.15.0", "2.16.0")

_CONDA_PACKAGES = {
    "gcc": (
        "gxx_impl_linux-64=12.4",
        "sysroot_linux-64=2.28",
        "cli11=2.7.2",
        "eigen=3.4.0",
        "libzlib",
        "nlohmann_json=3.12.0",
    ),
    "gcc8": ("--no-deps", "libstdcxx-ng=8.5"),
}
_PIP_PACKAGES = ("auditwheel", "patchelf", "tbb-devel")
#: The job has these from its torch.
_BORROWED = ("libc10*", "libtorch*", "libcudart.so.*", "libcublasLt.so.*", "libnvrtc.so.*")
#: What is made for one torch, within lib/, and what the helper expects beside itself.
_CORE_FILES = (
    "libsimmer_core.so",
    "simmer/build.json",
    "simmer/compiled_ops.py",
    "simmer/helper",
    "simmer/probe",
)


def run(*command: str | Path, **variables: str) -> None:
    if subprocess.call(command, env=os.environ | variables) != 0:
        sys.exit(f"tools/dev: this failed: {' '.join(map(str, command))}")


def pip_install(python: Path, *arguments: str | Path) -> None:
    run(python, "-m", "pip", "install", "--quiet", "--no-compile", *arguments)


def fetch_toolchain(folder: Path) -> None:
    """Install what cmake/Manylinux.cmake describes."""
    script = folder / "link/libstdc++.so"
    if script.exists():
        return
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        sys.exit("tools/dev: a release needs micromamba, mamba or conda, to fetch its compiler")
    for name, packages in _CONDA_PACKAGES.items():
        channel = ("--override-channels", "--channel", "conda-forge")
        run(conda, "create", "--yes", "--quiet", "--prefix", folder / name, *channel, *packages)
    run(sys.executable, "-m", "venv", folder / "venv")
    pip_install(folder / "venv/bin/python", *_PIP_PACKAGES)

    # This compiler would put its own folder on every run path.
    (specs,) = folder.glob("gcc/lib/gcc/*/*.*.*/specs")
    specs.write_text(re.sub(r"%\{!static:-rpath [^}]*\}", "", specs.read_text()))
    script.parent.mkdir(exist_ok=True)
    script.write_text(f'GROUP("{folder}/gcc8/lib/libstdc++.so.6" "{specs.parent}/libstdc++.a")\n')


def fetch_torch(wanted: str, folder: Path) -> Path:
    """Return the package of a torch, which is given as a requirement or as a Python that has it."""
    python = Path(wanted)
    if not python.is_file():
        if not re.fullmatch(r"torch==[\w.+*]+", wanted):
            sys.exit(f"tools/dev: '{wanted}' is neither a Python nor like torch=={TORCHES[-1]}")
        python = folder / wanted.replace("==", "-") / "bin/python"
        if not python.exists():
            run(sys.executable, "-m", "venv", python.parents[1])
        pip_install(python, wanted)
    return torch_of(str(python), os.environ) or sys.exit(f"tools/dev: '{wanted}' has no torch")


def build(torch: Path, folder: Path, jobs: str) -> Path:
    """Build Simmer for a torch, and return the prefix that it is installed in."""
    version, cuda = versions_of(torch)
    tree = folder / f"torch{version}-{f'cu{cuda}' if cuda else 'cpu'}"
    toolchain, headers, prefix = folder / "toolchain", tree / "headers", tree / "prefix"
    if cuda and not headers.exists():
        pip_install(toolchain / "venv/bin/python", "--target", headers, *header_packages(cuda))
    options = {
        "CMAKE_TOOLCHAIN_FILE": CHECKOUT / "cmake/Manylinux.cmake",
        "SIMMER_TOOLCHAIN": toolchain,
        "SIMMER_TORCH_DIR": torch,
        "SIMMER_BUILD_PACKAGES": headers,
        "SIMMER_BUILD_TESTS": "OFF",
        "SIMMER_DOWNLOAD_LIBRARIES": "OFF",
    }
    defined = (f"-D{name}={value}" for name, value in options.items())
    run("cmake", "-S", CHECKOUT, "-B", tree, "-G", "Ninja", "-U", "SIMMER_*", *defined)
    run("cmake", "--build", tree, "--parallel", jobs, "--", "-k0")
    shutil.rmtree(prefix, ignore_errors=True)
    run("cmake", "--install", tree, "--prefix", prefix)
    return prefix


def core_folder(prefix: Path) -> str:
    """The name under which runtime/shim/shim.cpp looks for this installation's core."""
    kind = json.loads((prefix / "lib/simmer/build.json").read_text())
    return f"lib-torch{kind['torch']}-" + (f"cu{kind['cuda']}" if kind["cuda"] else "cpu")


def merge(prefixes: Sequence[Path], merged: Path) -> None:
    """Make one installation of the first, with the cores of the others beside its lib/."""
    names = [core_folder(prefix) for prefix in prefixes]
    if len(set(names)) < len(names):
        sys.exit(f"tools/dev: two of these torches would share a core: {', '.join(names)}")
    shutil.copytree(prefixes[0], merged)
    for prefix, name in zip(prefixes[1:], names[1:], strict=True):
        (merged / name / "simmer").mkdir(parents=True)
        for file in _CORE_FILES:
            shutil.copy(prefix / "lib" / file, merged / name / file)


def pack(python: Path, installation: Path, folder: Path) -> Path:
    """Return a wheel of an installation, in a folder of its own, without compiling anything."""
    pip = (python, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, CHECKOUT)
    run(*pip, SIMMER_PREBUILT=str(installation))
    (wheel,) = folder.glob("*.whl")
    return wheel


def audit(wheel: Path, tools: Path, output: Path) -> None:
    """Give the wheel its manylinux tag. That fails if it needs more than such a system has."""
    excluded = (f"--exclude={pattern}" for pattern in _BORROWED)
    options = (f"--plat={PLATFORM}", "--only-plat", f"--wheel-dir={output}", *excluded)
    run(tools / "auditwheel", "repair", *options, wheel, PATH=f"{tools}:{os.environ['PATH']}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/dev wheel", description=__doc__)
    parser.add_argument("torches", nargs="*", metavar="TORCH")
    torches = parser.parse_args().torches or [f"torch=={version}" for version in TORCHES]
    if os.uname().machine != "x86_64":
        sys.exit("tools/dev: a release is built on x86-64 only; elsewhere, use `pip wheel .`")
    folder = CHECKOUT / "build-wheel"
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))

    packages = [fetch_torch(wanted, folder / "venvs") for wanted in torches]
    fetch_toolchain(folder / "toolchain")
    prefixes = [build(torch, folder, jobs) for torch in packages]
    stage, tools = folder / "stage", folder / "toolchain/venv/bin"
    shutil.rmtree(stage, ignore_errors=True)
    merge(prefixes, stage / "merged")
    audit(pack(tools / "python", stage / "merged", stage / "wheel"), tools, CHECKOUT / "dist")


if __name__ == "__main__":
    main()
