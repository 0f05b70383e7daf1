"""Run by test_python_api.py, in one process under `simmer run`."""

import html
import io
import os
import re
from pathlib import Path

import pytest
import torch
from planted import planted
from torch.utils.checkpoint import checkpoint

import simmer

DEVICE = os.environ["SIMMER_DEVICES"]
X = torch.linspace(0, 1, 4096, device=DEVICE)
STOCK = X * 0.1 * 3


@pytest.fixture(scope="module", autouse=True)
def _tuned():
    for x in X, X.clone().requires_grad_():
        planted(x)
    assert simmer.wait_until_idle()
    assert not torch.equal(planted(X), STOCK)


def replaced_by(function):
    before = simmer.stats()["replaced_calls"]
    function()
    return simmer.stats()["replaced_calls"] - before


def test_stock_serves_inside_the_scope_and_only_there():
    with simmer.disabled():
        assert torch.equal(planted(X), STOCK)
        with simmer.force(planted="once"):
            assert not torch.equal(planted(X), STOCK)
            assert torch.equal(simmer.disabled()(planted)(X), STOCK)
    with pytest.raises(ZeroDivisionError), simmer.disabled():
        _ = 1 / 0
    assert replaced_by(lambda: planted(X)) == 1


def test_the_backward_pass_follows_its_forward_pass():
    @simmer.implementation("mm", name="by_einsum")
    def by_einsum(a, b):
        return torch.einsum("ik,kj->ij", a, b).contiguous()

    a = torch.ones(64, 64, device=DEVICE, requires_grad=True)
    with simmer.force(mm="by_einsum"):
        served = a.mm(a).sum()
        with simmer.disabled():
            left = a.mm(a).sum()
    assert (replaced_by(left.backward), replaced_by(served.backward)) == (0, 2)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("around", ["checkpoint", "op", "backward"])
def test_a_checkpoint_is_recomputed_as_it_first_ran(around, reentrant):
    def under(name, function):
        return simmer.disabled()(function) if name == around else function

    seen = []

    def region(x):
        seen.append(under("op", planted)(x))
        return seen[-1].square().sum()

    x = X.clone().requires_grad_()
    loss = under("checkpoint", checkpoint)(region, x, use_reentrant=reentrant)
    under("backward", loss.backward)()
    first, second = seen
    assert torch.equal(first, second)
    assert torch.equal(first, STOCK) == (around != "backward")


@pytest.mark.skipif(DEVICE != "cuda", reason="chains exist only on a GPU")
def test_no_chain_reaches_into_the_scope_and_one_that_is_held_ends_rightly():
    x = torch.linspace(0, 1, 1 << 22, device=DEVICE)

    def chain(x):
        return ((x * 2 + 1).relu() * x).neg()

    with simmer.disabled():
        expected = chain(chain(x))
    while simmer.stats()["fused_calls"] == 0:
        chain(x).sum().item()
        assert simmer.wait_until_idle()
        assert simmer.stats()["may_fuse"]
    held = chain(x)
    before = simmer.stats()["fused_calls"]
    with simmer.disabled():
        for _ in range(20):
            assert torch.equal(chain(held), expected)
    chain(x)  # fused calls are counted at the next elementwise op
    assert simmer.stats()["fused_calls"] - before <= 10


def test_the_counters_are_flat_and_still_have_their_groups():
    stats = simmer.stats()
    assert stats["active"]
    assert {type(value) for value in stats.values()} == {bool, int, float}
    assert stats["served"]["measured"] == stats["served/measured"] > 0
    assert sum(stats["served"].values()) == stats["calls"]
    with pytest.raises(KeyError):
        stats["serve"]
    torch.save(stats, saved := io.BytesIO())
    assert torch.load(io.BytesIO(saved.getvalue()), weights_only=True) == stats
    page = (Path(__file__).parents[3] / "docs/reports.md").read_text()
    assert [name for name in stats if f"`{name}`" not in page] == []


def test_the_summary_is_shown_as_text():
    summary = simmer.summary()
    assert re.search(r"planted +\d+ of \d+ calls by once", summary)
    assert repr(summary) == summary


def test_explain_and_report_read_the_cache_that_is_in_use(monkeypatch, tmp_path):
    monkeypatch.setenv("SIMMER_CACHE_DIR", str(tmp_path))
    assert "once" in simmer.explain(planted, case="[4096]")
    with pytest.raises(RuntimeError, match="there is no op 'plant'"):
        simmer.explain("plant")
    with pytest.raises(ValueError, match="there is no op '--json'"):
        simmer.explain("--json")
    with pytest.raises(TypeError, match="expected an op or its name"):
        simmer.explain(3)

    report = simmer.report(tmp_path / "page.html")
    assert "planted" in report.html
    assert (tmp_path / "page.html").read_text(encoding="utf-8") == report.html
    frame = re.fullmatch(r'<iframe srcdoc="([^"<>]*)"[^<>]*></iframe>', report._repr_html_())
    assert html.unescape(frame[1]) == report.html
