"""`pip install` of a git URL, a wheel and an sdist. One build serves all of these tests."""

import json
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from installing import (
    CHECKOUT,
    assert_tunes_a_job,
    make_repository,
    other_python,
    run_build,
)
from reusing_compiler import logged, take_notes
from shell import PRODUCT_OUTPUT, PYTHON_PRODUCT
from torch_paths import TORCH_PACKAGE

TORCH_VERSION = ".".join(torch.__version__.split(".")[:2])
IMPORTING = ("-c", "import runpy, sys, simmer; runpy.run_path(sys.argv[1])")

needs_removable_torch = pytest.mark.skipif(
    not (TORCH_PACKAGE / "include/ATen").exists(),
    reason="conda keeps torch's libraries outside its package, where Simmer still finds them",
)


class Environment:
    """A virtual environment. Links to another one's packages save downloading torch."""

    def __init__(self, folder, packages, python=sys.executable):
        run_build(python, "-m", "venv", folder)
        self.python, self.simmer = folder / "bin/python", folder / "bin/simmer"
        (self.packages,) = folder.glob("lib/python*/site-packages")
        self.take_packages_of(packages)

    def take_packages_of(self, folder):
        for link in filter(Path.is_symlink, self.packages.iterdir()):
            link.unlink()
        own = ("simmer", "_simmer", "__pycache__", "pip", "setuptools")
        for entry in folder.iterdir() if folder else ():
            if not entry.name.startswith(own) and not (self.packages / entry.name).exists():
                (self.packages / entry.name).symlink_to(entry)

    def pip_install(self, *arguments, **variables):
        # --no-deps, or a wrong requirement would make pip delete files behind the links.
        command = (self.python, "-m", "pip", "install", "--no-deps", *arguments)
        run_build(*command, **variables)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pip")


@pytest.fixture(scope="module")
def from_git(folder, build):
    commit = make_repository(folder / "repository")
    environment = Environment(folder / "first/.venv", TORCH_PACKAGE.parent)
    # pip keeps the wheel that it builds from a fixed commit.
    url = f"git+file://{folder}/repository@{commit}"
    environment.pip_install(
        f"--cache-dir={folder}/cache", url, **take_notes(build, folder / "notes")
    )
    shutil.rmtree(folder / "repository")
    return environment


@pytest.fixture(scope="module")
def wheel(folder, from_git):
    (file,) = (folder / "cache/wheels").rglob("simmer-*.whl")
    return file


@pytest.fixture(scope="module")
def second(folder, wheel):
    environment = Environment(folder / "second one", TORCH_PACKAGE.parent)
    environment.pip_install("--no-index", wheel)
    return environment


@pytest.fixture(scope="module")
def swapped(folder, wheel):
    """The wheel beside the other torch, which loads only in its own version of Python."""
    python = other_python()
    query = "import importlib.util as u; print(u.find_spec('torch').origin)"
    packages = Path(run_build(python, "-c", query).strip()).parents[1]
    environment = Environment(folder / "swapped", packages, python)
    environment.pip_install("--no-index", wheel)
    return environment


@pytest.fixture
def from_wheel(from_git, second):
    """Meanwhile, the torch that the wheel was built with is gone."""
    from_git.take_packages_of(None)
    yield second
    for environment in (from_git, second):
        environment.take_packages_of(TORCH_PACKAGE.parent)


def test_a_git_url_gives_the_command_and_the_package(shell, from_git):
    assert_tunes_a_job(shell, from_git.simmer, "run", "--", from_git.python)
    assert json.loads(shell.run(from_git.simmer, "cache", "list", "--json").stdout)
    shutil.rmtree(shell.cache)
    assert_tunes_a_job(shell, from_git.python, *IMPORTING)


def test_a_wheel_gives_the_command_and_the_package(shell, from_wheel):
    assert_tunes_a_job(shell, from_wheel.simmer, "run", "--", from_wheel.python)
    shutil.rmtree(shell.cache)
    assert_tunes_a_job(shell, from_wheel.python, *IMPORTING)


@pytest.mark.usefixtures("wheel")
def test_a_wheel_is_optimised(folder):
    ours = [entry for entry in logged(folder / "notes") if entry["name"].startswith("simmer")]
    targets = {entry["name"].partition(".")[0].removeprefix("simmer_") for entry in ours}
    assert targets >= {"references", "kernels", "model", "cache", "tuner", "runtime", "helper"}
    assert [entry["name"] for entry in ours if "-O2" not in entry["options"]] == []


def test_a_wheel_serves_a_python_that_it_is_not_installed_in(shell, from_wheel):
    job = (sys.executable, "-c", f"import torch; {PYTHON_PRODUCT}")
    assert shell.run(from_wheel.simmer, "run", "--", *job).stdout == PRODUCT_OUTPUT
    assert shell.intercepted_calls() == [1]


def test_a_wheel_names_its_torch(shell, wheel, from_wheel):
    assert f"+torch{TORCH_VERSION}." in wheel.name
    assert "-py3-none-linux_" in wheel.name
    query = "import importlib.metadata as m; print(*m.requires('simmer'))"
    assert shell.run(from_wheel.python, "-c", query).stdout == f"torch=={TORCH_VERSION}.*\n"


def test_a_wheel_uses_its_own_tbb_and_the_torch_beside_it(shell, from_wheel):
    for name in ("lib/libsimmer_core.so", "lib/simmer/helper"):
        libraries = shell.run("ldd", from_wheel.packages / "simmer/_native" / name).stdout
        assert f"libtbb.so.12 => {from_wheel.packages}/simmer/" in libraries
    report = shell.run(from_wheel.simmer, "doctor").stdout
    assert str(from_wheel.python) in report
    assert report.count("was intercepted") == 2


def test_an_installed_package_alone_starts_nothing(shell, from_wheel):
    shell.run(from_wheel.python, "-c", f"import torch; {PYTHON_PRODUCT}")
    assert shell.intercepted_calls() == []


def test_the_script_leaves_no_trace_of_its_python(shell, from_wheel):
    run = (from_wheel.simmer, "run", "--")
    shell.run(*run, "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)
    shell.run(*run, "sh", "-c", "exit 7", status=7)
    assert "LC_CTYPE" not in shell.run("env", "-i", *run, "/usr/bin/env").stdout


@pytest.mark.usefixtures("from_wheel")
def test_swapping_torch(shell, swapped):
    for job in (
        (swapped.simmer, "run", "--", swapped.python, "-c", f"import torch; {PYTHON_PRODUCT}"),
        (swapped.python, "-c", f"import simmer, torch; {PYTHON_PRODUCT}"),
    ):
        result = shell.run(*job)
        assert result.stdout == PRODUCT_OUTPUT
        assert result.stderr.count(f"simmer: built for torch {TORCH_VERSION}") == 1
    assert shell.intercepted_calls() == []
    assert "build Simmer again" in shell.run(swapped.simmer, "doctor", status=1).stdout


@needs_removable_torch
@pytest.mark.usefixtures("from_wheel")
def test_a_subcommand_refuses_a_swapped_torch(shell, swapped):
    assert "build Simmer again" in shell.run(swapped.simmer, "bench", status=1).stderr


@needs_removable_torch
def test_removing_torch(shell, from_wheel):
    from_wheel.take_packages_of(None)
    report = shell.run(from_wheel.simmer, "doctor", status=1).stdout
    assert "finds no torch" in report
    assert "has no torch" in report
    assert shell.run(from_wheel.simmer, "cache", "list", "--json").stdout == "[]\n"


@pytest.fixture(scope="module")
def borrowing(folder):
    """It finds torch in another folder, as with `pip install --user` on a cluster."""
    environment = Environment(folder / "borrowing", None)
    (environment.packages / "borrowed.pth").write_text(str(TORCH_PACKAGE.parent))
    return environment


def test_a_release_needs_no_compiler_and_finds_a_borrowed_torch(
    shell, from_wheel, borrowing, monkeypatch
):
    monkeypatch.syspath_prepend(CHECKOUT / "tools/packaging")
    monkeypatch.setenv("CXX", "/bin/false")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    import release

    installation = from_wheel.packages / "simmer/_native"
    wheel = release.pack(borrowing.python, installation, shell.folder / "dist")
    assert "+" not in wheel.name
    borrowing.pip_install("--no-index", "--ignore-installed", wheel)
    query = "import importlib.metadata as m; print(m.requires('simmer'))"
    assert shell.run(borrowing.python, "-c", query).stdout == "None\n"
    assert shell.run(borrowing.simmer, "doctor").stdout.count("was intercepted") == 2
    assert "mm" in shell.run(borrowing.simmer, "bench", "--list").stdout


def test_pip_takes_the_sdist_from_an_index(shell, borrowing):
    source, index = shell.folder / "source", shell.folder / "index"
    make_repository(source)
    pip = (borrowing.python, "-m", "pip", "install")
    run_build(*pip, "--no-compile", "scikit-build-core>=1.1,<2")
    build = (
        "import os, sys, scikit_build_core.build as b; "
        "os.chdir(sys.argv[1]); b.build_sdist(sys.argv[2])"
    )
    run_build(borrowing.python, "-c", build, source, index)
    # pip compares the version in the file's name with that of the wheel that it would build.
    offline = ("--no-index", f"--find-links={index}", "--no-build-isolation")
    plan = run_build(*pip, *offline, "--dry-run", "--ignore-installed", "simmer")
    (sdist,) = index.iterdir()
    assert plan.splitlines()[-1] == f"Would install {sdist.name.removesuffix('.tar.gz')}"


def test_building_without_torch_says_what_to_do(shell):
    run_build(sys.executable, "-m", "venv", "--without-pip", shell.folder / "empty")
    finder = (shell.folder / "empty/bin/python", CHECKOUT / "tools/packaging/torch_finder.py")
    assert "Install torch first" in shell.run("env", "-i", *finder, status=1).stderr
    found = shell.run("env", "-i", f"SIMMER_PYTHON={sys.executable}", *finder).stdout
    assert found == f"{TORCH_PACKAGE}\n"
