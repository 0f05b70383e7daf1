"""An op is loaded on first use, and its name yields to any other op's."""

import sys
import textwrap

import pytest
from shell import TORCH

PRELUDE = """
import pickle, sys, torch, simmer
def loaded():
    return [name for name in sys.modules if name.startswith("simmer.ops.") and name.count(".") > 2]
q = torch.randn(1, 3, 1, 4)
values = q, q, q, -q.abs()
"""


@pytest.fixture
def run(shell, build):
    def run(script, **settings):
        path = shell.folder / "script.py"
        path.write_text(PRELUDE + textwrap.dedent(script))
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
        "from simmer.ops import gla",
        "from simmer.ops import *; gla, rms_norm",
        "simmer.force(gla='stock').__enter__()",
        "simmer.force(ops_gla='stock').__enter__()",
        "assert [each.name for each in simmer.implementations('gla')] == ['fla']",
        "assert 'gla' in {each.op for each in simmer.implementations()}",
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
        assert [each.name for each in simmer.implementations("ops_gla")] == ["fla"]
        with simmer.force(gla="mine"):
            assert torch.equal(gla(q), q + 2)
            assert simmer.ops.gla(*values)[0].shape == q.shape
    """)
