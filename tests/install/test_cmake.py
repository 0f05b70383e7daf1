"""`cmake --install`, and the three ways in which a CMake project gets simmer::simmer."""

import shutil
import sys

import pytest
from installing import (
    CHECKOUT,
    HERE,
    assert_tunes_a_job,
    make_repository,
    other_python,
    run_build,
)
from reusing_compiler import take_notes
from shell import PRODUCT_OUTPUT, PYTHON_PRODUCT
from torch_paths import TORCH_DIR


@pytest.fixture(scope="module")
def installed(build, tmp_path_factory):
    if not (build / "cmake_install.cmake").exists():
        pytest.skip("installing needs the whole build tree, not only bin/ and lib/")
    folder = tmp_path_factory.mktemp("prefix")
    run_build("cmake", "--install", build, "--prefix", folder / "installed")
    return (folder / "installed").rename(folder / "moved here")


@pytest.fixture
def consumer(shell):
    """Returns a function that configures a user's project, and returns its build folder."""
    project = shutil.copytree(HERE / "consumer", shell.folder / "consumer")
    shutil.copy(CHECKOUT / "tests/process/programs/product.cpp", project)
    headers = sorted((CHECKOUT / "runtime/include/simmer").glob("*.h"))
    assert headers
    (project / "headers.cpp").write_text("".join(f"#include <simmer/{h.name}>\n" for h in headers))

    def configure(way, *options, **variables):
        given = (f"-DWAY={way}", f"-DTORCH_DIR={TORCH_DIR}", *options)
        run_build(
            "cmake", "-G", "Ninja", "-S", project, "-B", project / "build", *given, **variables
        )
        return project / "build"

    return configure


@pytest.fixture
def subproject_options(shell):
    make_repository(shell.folder / "repository")
    return f"-DREPOSITORY={shell.folder}/repository", f"-DSIMMER_TORCH_DIR={TORCH_DIR}"


def assert_builds_and_is_served(shell, folder):
    run_build("cmake", "--build", folder)
    result = shell.run(folder / "train")
    assert (result.stdout, result.stderr) == (PRODUCT_OUTPUT, "")


def test_an_installation_tunes_a_job(shell, installed):
    assert_tunes_a_job(shell, installed / "bin/simmer", "run", "--", sys.executable)


def test_an_installation_has_its_helper_and_nothing_of_the_build_tree(shell, build, installed):
    report = shell.run(installed / "bin/simmer", "doctor", "--python", sys.executable).stdout
    assert report.count("was intercepted") == 2
    assert (installed / "share/doc/simmer/LICENSE").exists()
    for name in ("lib/simmer/helper", "lib/simmer/probe", "lib/libsimmer_core.so"):
        assert f"{build}/lib" not in shell.run("readelf", "-d", installed / name).stdout
    assert (installed / "lib/simmer/helper").stat().st_mode & 0o777 == 0o755


def test_an_installation_stands_aside_for_another_torch(shell, installed):
    job = (other_python(), "-c", f"import torch; {PYTHON_PRODUCT}")
    result = shell.run(installed / "bin/simmer", "run", "--", *job)
    assert result.stdout == PRODUCT_OUTPUT
    assert result.stderr.count("simmer: built for torch") == 1
    assert shell.intercepted_calls() == []


def test_find_package(shell, consumer, installed):
    assert_builds_and_is_served(shell, consumer("find_package", f"-DCMAKE_PREFIX_PATH={installed}"))
    assert shell.intercepted_calls() == [1]


def test_a_subproject_is_optimised_and_leaves_its_parent_alone(consumer, subproject_options):
    for way in ("FetchContent", "add_subdirectory"):
        folder = consumer(way, *subproject_options)
        commands = run_build("ninja", "-C", folder, "-t", "commands").splitlines()
        ours = [line for line in commands if "simmer_runtime.dir" in line and " -c " in line]
        (theirs,) = (line for line in commands if line.endswith("consumer/headers.cpp"))
        (link,) = (line for line in commands if " -o train " in line)
        assert {"-O2" in line for line in ours} == {True}
        assert "simmer-src/runtime/include" in theirs
        assert not any(flag in theirs for flag in ("-O2", "-Wall", "-fvisibility"))
        assert "simmer-build/lib/libsimmer.so" in link
        assert not any("_test.dir" in line or "tools/costs" in line for line in commands)
        assert "CMAKE_BUILD_TYPE:STRING=\n" in (folder / "CMakeCache.txt").read_text()


def test_fetch_content_and_add_subdirectory(shell, build, consumer, subproject_options):
    reuse = take_notes(build, shell.folder / "notes")
    for way in ("FetchContent", "add_subdirectory"):
        folder = consumer(way, *subproject_options, **reuse)
        assert_builds_and_is_served(shell, folder)
        (folder / "train").unlink()
    assert shell.intercepted_calls() == [1, 1]
