import json
import shutil
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
SCRIPTS = HERE / "scripts"


def test_ops_and_scopes(python, device):
    checks = sorted((HERE / "inside").glob("check_*.py"))
    options = "-q", "--noconftest", "-p", "no:cacheprovider"
    python("-m", "pytest", *options, *checks, SIMMER_DEVICES=device)


def test_a_winner_is_reused_until_its_helper_is_edited(python, device, tmp_path):
    shutil.copy(SCRIPTS / "cached.py", tmp_path)

    def run(helper, **variables):
        (tmp_path / "helpers.py").write_text(helper)
        variables |= {"SIMMER_DEVICES": device, "PYTHONDONTWRITEBYTECODE": "1"}
        result = python("cached.py", device, **variables)
        assert result.stderr == ""
        stats = json.loads(result.stdout)
        return stats["cases_from_cache"], stats["threads"]

    right = "def doubled(x): return 2 * x\n"
    from_cache, threads = run(right, fresh=True)
    assert (from_cache, threads[-1]) == (0, "job")
    # A stored winner, too, has its first run away from the job.
    assert run("unrelated = 1\n" + right)[1] == ["worker", "job"]
    assert run(right, SIMMER_MODE="frozen")[1] == ["job", "job"]
    assert "job" not in run("def doubled(x): return 3 * x\n")[1]
    assert run(right, SIMMER_FORCE="twice=quick")[1] == ["job", "job"]
    assert run(right, SIMMER_MODE="off") == (0, [])


@pytest.mark.parametrize("manner", ["busy", "blocked"])
def test_an_endless_compilation_holds_up_neither_job_nor_exit(python, shell, device, manner):
    variables = {"SIMMER_DEVICES": device, "SIMMER_BUDGET": "100", "fresh": True}
    assert python(SCRIPTS / "compiling.py", device, manner, status=7, **variables).stderr == ""
    assert not any("rejected" in file.read_text() for file in shell.cache.rglob("*.jsonl"))


@pytest.mark.parametrize(
    ("job", "outcome"), [("running", "False 1"), ("importing", "False 1"), ("waiting", "True 0")]
)
def test_torch_compile_never_rewinds_the_jobs_random_numbers(python, job, outcome):
    script = SCRIPTS / "compiled_implementation.py"
    result = python(script, job, fresh=job == "importing", SIMMER_BUDGET="100")
    assert result.stdout.strip() == outcome


def test_an_op_runs_its_reference_where_simmer_stands_aside(shell, moved):
    (moved / "lib/libsimmer_core.so").unlink()
    script = """
import pytest, torch, simmer
twice = simmer.op(name="twice")(lambda x: x + x)
simmer.implementation(twice, name="wrong")(lambda x: x)
assert simmer.implementations() == [] and simmer.wait_until_idle()
with pytest.raises(RuntimeError, match="not running"):
    twice(torch.ones(1), implementation="wrong")
print(int(twice(torch.ones(1), implementation="stock")))
"""
    result = shell.run(sys.executable, "-c", script, PYTHONPATH=moved / "lib/simmer/python")
    assert result.stdout == "2\n"
    assert "without Simmer" in result.stderr


FINGERPRINTS = """
import importlib, sys
from pathlib import Path
from simmer._fingerprint import fingerprint

FILES = {
    "kernel.py": '''
import functools, torch, shop, helper
BLOCK = 64
def unrelated(): return "a"
class Function(torch.autograd.Function):
    @staticmethod
    def backward(ctx, g): return g * 5
@functools.cache
def cached(): return 6
def kernel(x, by=7):
    import lazy
    return helper.scale(x) * BLOCK * cached() * shop.price * Function.apply(x)
def early(x): return late(x)
EARLY = __import__("simmer._fingerprint")._fingerprint.fingerprint(early)
def late(x): return x * 11
''',
    "helper.py": "def inner(): return 8\\ndef scale(x): return x * inner()\\nother = 'b'",
    "lazy.py": "import lazier",
    "lazier.py": "depth = 9",
    "site-packages/shop.py": "price = 1",
    "site-packages/shop-1.dist-info/METADATA": "Name: shop\\nVersion: 1.10",
}
sys.path[:0] = [".", "site-packages"]

def after(old, new):
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace(old, new))
        sys.modules.pop(Path(name).stem, None)
    importlib.invalidate_caches()
    sys.modules["simmer._fingerprint"]._version_of.cache_clear()
    module = importlib.import_module("kernel")
    return fingerprint(module.kernel), module.EARLY

first = after("", "")
for old, new in ('"a"', '"c"'), ("'b'", "'d'"), ("BLOCK = ", "\\n\\nBLOCK = "):
    assert after(old, new)[0] == first[0], old
for old in "64", "* 5", "return 6", "=7", "return 8", "= 9", "1.10":
    assert after(old, old + "0")[0] != first[0], old
assert after("* 11", "* 12")[1] != first[1]

Path("large").mkdir()
for i in range(2000):
    Path(f"large/part{i}.py").write_text("import large")
importlib.invalidate_caches()
chain = None
for _ in range(2000):
    chain = [chain]
def deep():
    import large
    return chain
before = fingerprint(deep)
Path("large/part1999.py").write_text("")
assert fingerprint(deep) != before
"""


def test_a_fingerprint_follows_what_a_function_uses_and_nothing_else(python):
    python("-c", FINGERPRINTS, PYTHONDONTWRITEBYTECODE="1")
