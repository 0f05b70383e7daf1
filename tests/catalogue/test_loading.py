"""An op is loaded on first use, and its name yields to any other op's."""

import importlib.util
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from shell import TORCH

ROOT = Path(__file__).parents[2]
PRELUDE = """
import pickle, sys, torch, simmer
def loaded():
    return [name for name in sys.modules if name.startswith("simmer.ops.") and name.count(".") > 2]
q = torch.randn(1, 3, 1, 4)
values = q, q, q, -q.abs()
def first(_, q, k, v, g):
    from simmer.ops import gla
    return gla(q, k, v, g)
"""


@pytest.fixture
def run(shell, build):
    def run(script, folder=".", **settings):
        path = shell.folder / "script.py"
        path.write_text(
            f"import sys; sys.path.insert(0, {str(folder)!r})" + PRELUDE + textwrap.dedent(script)
        )
        defaults = {"SIMMER_DEVICES": "cpu", "PYTHONPATH": build / "lib/simmer/python"}
        result = shell.fork(sys.executable, path, imports=TORCH, **defaults | settings)
        assert "simmer:" not in result.stderr

    return run


def test_no_op_is_loaded_until_a_compiled_function_asks_for_it(run):
    run("""
        assert not loaded()
        def step(q, k, v, g):
            return simmer.ops.gla(q, k, v, g=g, scale=0.5)
        found = torch.compile(step, backend="eager", fullgraph=True, dynamic=True)(*values)
        assert "simmer.ops.linear_attention.gla" in loaded()
        assert "simmer.ops.linear_attention.gated_delta_rule" not in loaded()
        torch.testing.assert_close(found, step(*values))
    """)


@pytest.mark.parametrize(
    "first_use",
    [
        pytest.param(
            "torch.jit.trace(lambda x: simmer.ops.gla(x, x, x, -x.abs()), q)(q)",
            marks=pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="no TorchScript"),
        ),
        "torch.export.export(type('M', (torch.nn.Module,), {'forward': first})(), values)",
        "from simmer.ops import *; gla, rms_norm",
        "simmer.force(gla='stock').__enter__()",
        "simmer.force(ops_gla='stock').__enter__()",
        "assert 'fla' in [each.name for each in simmer.implementations('gla')]",
        "simmer.implementation('gla', name='mine')(lambda *arguments: None)",
        "pickle.loads(b'csimmer.ops.linear_attention.gla\\ngla\\n.')(*values)",
    ],
)
def test_ways_to_the_first_use(run, first_use):
    run(f"{first_use}\nassert 'simmer.ops.linear_attention.gla' in loaded()")


def test_the_environment_can_force_an_op_that_is_not_loaded(run):
    script = """
        @simmer.implementation("gla")
        def mine(q, k, v, g, state, scale):
            return v + 1, torch.zeros(1, 1, 4, 4)
        assert torch.equal(simmer.ops.gla(*values)[0], q + 1)
    """
    run(script, SIMMER_FORCE="gla=mine,gated_delta_rule=stock")


@pytest.mark.parametrize("first", ["", "simmer.ops.gla"])
def test_a_users_op_keeps_its_name(run, first):
    run(f"""
        {first}
        @simmer.op
        def gla(x):
            return x + 1
        @simmer.implementation("gla")
        def mine(x):
            return x + 2
        assert simmer.ops.gla.name == "ops_gla"
        assert [each.name for each in simmer.implementations("gla")] == ["mine"]
        assert "fla" in [each.name for each in simmer.implementations("ops_gla")]
        with simmer.force(gla="mine"):
            assert torch.equal(gla(q), q + 2)
            assert simmer.ops.gla(*values)[0].shape == q.shape
    """)


def test_a_users_op_may_have_the_name_of_one_of_the_cores(run):
    script = """
        @simmer.op
        def gather(x):
            return x + 1
        @simmer.implementation("gather")
        def mine(x):
            return x + 2
        assert torch.equal(gather(q), q + 2)
        assert torch.equal(gather(q, implementation="stock"), q + 1)
        assert [each.name for each in simmer.implementations("gather")] == ["mine"]
        assert simmer.validate(gather, q)[0].op == "user_gather"
        assert "mine" not in [each.name for each in simmer.implementations("simmer::gather")]

        simmer.op(name="cross_entropy_loss")(lambda x: x)
        logits, target = torch.randn(256, 1024), torch.arange(256)
        loss = simmer.ops.cross_entropy(logits, target, implementation="fused_cpu")
        torch.testing.assert_close(loss, torch.nn.functional.cross_entropy(logits, target))
    """
    run(script, SIMMER_FORCE="gather=mine")


def install(folder, name, version):
    """Only its record."""
    record = folder / f"{name.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def install_liger(folder, version, source):
    """A stand-in with one module, which must not be imported."""
    (folder / "liger_kernel/ops").mkdir(parents=True)
    (folder / "liger_kernel/__init__.py").write_text("raise SystemExit('it was imported')")
    (folder / "liger_kernel/ops/softmax.py").write_text(source)
    install(folder, "liger-kernel", version)


@pytest.mark.skipif(torch.version.cuda is None, reason="the backends need a torch with CUDA")
@pytest.mark.parametrize(
    ("version", "source", "reason"),
    [
        ("9.0", "def _softmax_forward(x, new=1): ...", ""),
        ("9.0", "def _softmax_forward(x, new): ...", "it takes (x, new), and Simmer passes (x)"),
        (
            "9.0",
            "def _softmax_forward(dim=0, x=None): ...",
            "it takes (dim, x), and Simmer passes (x)",
        ),
        ("9.0", "def other(x): ...", "does not define liger_kernel.ops.softmax._softmax_forward"),
        ("0.1", "def _softmax_forward(x): ...", "and 0.1 is installed"),
    ],
)
def test_other_versions_of_a_package(run, shell, version, source, reason):
    install_liger(shell.folder / "site", version, source)
    script = f"""
        liger = next(each for each in simmer.implementations("softmax") if each.name == "liger")
        assert liger.unavailable.endswith({reason!r}), liger
        assert bool(liger.unavailable) == {bool(reason)}, liger
        # Unlike a user's implementation, it makes Simmer look at no more calls.
        assert not simmer.benchmark(torch.softmax, torch.ones(512, 1024), -1)
    """
    run(script, shell.folder / "site")


@pytest.mark.skipif(torch.version.cuda is None, reason="the backends need a torch with CUDA")
def test_kernels_that_have_never_run_are_candidates_only_on_request(run, shell):
    install(shell.folder / "site", "quack-kernels", "0.6.5")
    script = """
        import pytest
        def reason(op):
            return next(e.unavailable for e in simmer.implementations(op) if e.name == "quack")
        for op in ("softmax", "rotary_embedding"):
            assert "simmer.allow('quack')" in reason(op)
        with pytest.raises(ValueError, match="got 'liger'; expected one of fla, flash_attn"):
            simmer.allow("quack", "liger")
        simmer.allow("flash_attn")
        assert reason("softmax")
        simmer.allow("quack")
        assert not any(map(reason, ("softmax", "rotary_embedding", "hadamard_transform")))
    """
    run(script, shell.folder / "site")


def test_the_benchmarks_model_learns(run):
    if not all(map(importlib.util.find_spec, ("timm", "transformers"))):
        pytest.skip("the benchmarks need timm and transformers")
    script = """
        from bench.catalogue_job import catalogue
        torch.manual_seed(0)
        job = catalogue(tiny=True)
        optimizer = torch.optim.AdamW(job.model.parameters(), lr=0.01)
        losses = []
        for _ in range(8):
            losses.append(job.loss(job.model, job.batch(0, "cpu")))
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
        assert all(each.grad is not None for each in job.model.parameters())
        assert losses[-1] < losses[0] - 1, losses
    """
    run(script, ROOT, SIMMER_MODE="off")
