"""The manual's snippets, the examples, and the table of ops."""

import importlib.util
import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch
from torch_paths import TORCH_DIR

ROOT = Path(__file__).parents[2]


def snippets(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)


def compile_cpp(shell, source, name, *options):
    (shell.folder / f"{name}.cpp").write_text(source)
    shell.run(
        *(os.environ.get("CXX", "c++"), "-std=c++20", "-DAT_PER_OPERATOR_HEADERS", f"{name}.cpp"),
        *(f"-I{ROOT}/runtime/include", f"-I{TORCH_DIR}/include", "-o", name, *options),
    )


def link_options(*others):
    torch_libraries = f"-L{TORCH_DIR}/lib", f"-Wl,-rpath,{TORCH_DIR}/lib", "-ltorch_cpu", "-lc10"
    return *others, *torch_libraries, "-Wl,--allow-shlib-undefined"


def test_the_python_snippets(python, tmp_path):
    (tmp_path / "manual.py").write_text("\n".join(snippets("python")))
    result = python("manual.py")
    assert "outer passed" in result.stdout
    assert result.stderr == ""


def test_the_cpp_program_runs_with_and_without_simmer(shell, simmer):
    compile_cpp(shell, snippets("cpp")[0], "program", *link_options())
    assert shell.run("./program").stdout == "0 tuned\n"
    assert shell.run(simmer, "run", "--", "./program").stdout != "0 tuned\n"
    assert "square" in shell.run(simmer, "cache", "list").stdout


def test_the_plugin_and_its_fingerprint(shell, simmer, python):
    compile_cpp(shell, snippets("cpp")[1], "plugin.o", "-c", "-fPIC")
    job = """
import torch, simmer
torch.mm(torch.ones(50, 1), torch.ones(1, 50))
simmer.wait_until_idle()
print(simmer.stats()["cases_tuned"], "outer" in [i.name for i in simmer.implementations("mm")])
"""
    compiler = os.environ.get("CXX", "c++")
    shell.environment["LD_LIBRARY_PATH"] = f"{shell.folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"

    def build_helper(value):
        source = f"int helper() {{ return {value}; }}"
        compile_cpp(shell, source, "libhelper.so", "-shared", "-fPIC")

    build_helper(1)
    needed = link_options("-Wl,--no-as-needed", "-L.", "-lhelper")
    shell.run(compiler, "-shared", "plugin.o", "-o", "plugin.so", *needed)
    assert python("-c", job, SIMMER_PLUGINS="plugin.so", fresh=True).stdout == "1 True\n"
    assert python("-c", job, SIMMER_PLUGINS="plugin.so").stdout == "0 True\n"
    build_helper(2)
    result = python("-c", job, SIMMER_PLUGINS="libhelper.so:missing.py:plugin.so")
    assert result.stdout == "1 True\n"
    assert "libhelper.so is no plug-in" in result.stderr
    assert "cannot load missing.py" in result.stderr

    command = simmer, "try", "mm", "plugin.so", "--json", "--dtype", "f32", "--device", "cpu"
    report = json.loads(shell.run(*command, SIMMER_PYTHON=sys.executable).stdout)
    assert (report["implementation"], report["passed"]) == ("outer", 2)

    (shell.folder / "cases").write_text(shell.run(simmer, "cache", "list").stdout)
    command = simmer, "bench", "--cases", "cases", "--list"
    assert "outer" not in shell.run(*command).stdout
    assert " outer" in shell.run(*command, SIMMER_PLUGINS="plugin.so").stdout


@pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="Triton is not installed")
def test_the_triton_example(python):
    output = python(ROOT / "examples/triton_op.py", SIMMER_DEVICES="cuda,cpu").stdout
    assert "triton: passed" in output
    assert "cases tuned: 0" not in output


def test_the_cuda_example(shell, build):
    if not (build / "bin/cuda_op").exists():
        pytest.skip("it is built only where CUDA 13's nvcc is installed")
    output = shell.run(build / "bin/cuda_op", SIMMER_DEVICES="cuda,cpu").stdout
    assert ("kernel: passed" if torch.cuda.is_available() else "stock: passed") in output


@pytest.mark.skipif(torch.version.cuda is None, reason="this build lacks the GPU's implementations")
def test_the_table_of_ops_is_current(python):
    python(ROOT / "tools/op_table.py", "--check")
