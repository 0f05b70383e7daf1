"""Runs in a process of its own, since importing simmer hooks torch for good."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import simmer

DEVICE = os.environ["SIMMER_DEVICES"]
log = []


@simmer.op
def wave(x):
    log.append("stock")
    return x.sin()


def add_wave(name):
    # It saves more than the reference does, so that a checkpoint notices a switch.
    simmer.implementation(wave, name=name, supports=lambda x: x.dim() == 2)(
        lambda x: log.append(name) or x.sin() * torch.ones_like(x)
    )


add_wave("first")
add_wave("second")
simmer.implementation("mm", name="logged")(lambda a, b: log.append("mm") or a @ b)


@pytest.fixture
def x():
    with simmer.force(wave="stock", mm="stock"):  # so that no trial of these adds to the log
        log.clear()
        yield torch.randn(8, 8, device=DEVICE, requires_grad=True)


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_scopes_nest_and_end(x):
    with simmer.force(wave="first"):
        wave(x)
        with pytest.raises(KeyError), simmer.force(wave="second"), simmer.force(mm="logged"):
            raise KeyError(wave(x))
        wave(x, implementation="stock")
        on_another_thread(lambda: wave(x))
        wave(x)
    wave(x)
    simmer.force(wave="second")(wave)(x)
    assert log == ["first", "second", "stock", "stock", "first", "stock", "second"]


def test_one_that_cannot_serve_says_why(x):
    with pytest.raises(RuntimeError, match=r"'first' cannot serve wave f32\[8\].*predicate"):
        wave(x[0], implementation="first")
    with pytest.raises(RuntimeError, match="empty"):
        wave(x[:0], implementation="first")
    with pytest.raises(RuntimeError, match="out= or in-place"), simmer.force(mm="logged"):
        torch.mm(x.detach(), x.detach(), out=torch.empty_like(x))
    built_in = "eigen" if DEVICE == "cpu" else "cublaslt"
    with simmer.force(mm=built_in):
        torch.testing.assert_close(x @ x, x @ x.clone())
        with pytest.raises(RuntimeError, match="dtypes"):
            x.double() @ x.double()


def test_a_backward_pass_follows_its_forward_pass(x):
    with simmer.force(mm="logged"):
        forced = x @ x
    total = (forced @ x).sum()
    on_another_thread(total.backward)
    assert log == ["mm"] * 3


def test_a_scope_around_a_backward_pass_leaves_recomputation_alone(x):
    total = checkpoint(lambda x: wave(x @ x), x, use_reentrant=False).sum()
    with simmer.force(mm="logged", wave="first"):
        on_another_thread(total.backward)
    assert log == ["stock", "stock", "mm", "mm"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_is_recomputed_in_its_scope(x, reentrant):
    with simmer.force(wave="first", mm="logged"):
        total = checkpoint(lambda x: wave(x @ x).exp(), x, use_reentrant=reentrant).sum()
    with simmer.force(wave="second"):
        on_another_thread(total.backward)
    assert log == ["mm", "first", "mm", "first", "mm", "mm"]
    torch.testing.assert_close(x.grad, torch.autograd.grad((x @ x).sin().exp().sum(), x)[0])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_scope_inside_a_checkpoint_covers_no_more_when_recomputed(x, reentrant):
    def region(x):
        return wave(wave(x), implementation="second")

    with simmer.force(wave="first"):
        total = checkpoint(region, x, use_reentrant=reentrant).sum()
    total.backward()
    assert log == ["first", "second"] * 2
