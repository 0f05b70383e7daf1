"""The losses against their formulas. test_catalogue.py runs this."""

import math

import pytest
import torch
from comparing import DEVICE, arguments, assert_near, assert_same, with_gradients
from torch.distributions import Categorical, kl_divergence
from torch.nn import functional

from simmer import ops
from simmer.ops.losses import _divergences


@pytest.mark.filterwarnings("ignore:reduction")
@pytest.mark.parametrize("reduction", ["mean", "sum", "batchmean", "none"])
def test_kl_div_and_tvd_reduce_as_torch_does(reduction):
    def torchs(x, target, reduction, log_target, _eps):
        return functional.kl_div(x, target, reduction=reduction, log_target=log_target)

    def half_of_l1(p, q, reduction):
        if reduction == "batchmean":
            return functional.l1_loss(p, q, reduction="sum") / 2 / len(p)
        return functional.l1_loss(p, q, reduction=reduction) / 2

    assert_same(ops.kl_div, torchs, f"reduction={reduction}")
    assert_same(ops.kl_div, torchs, f"reduction={reduction} log_target=true")
    assert_same(ops.tvd, half_of_l1, f"reduction={reduction}")


def test_a_certain_target_gives_the_cross_entropy():
    x, *_ = arguments(ops.kl_div)
    target = functional.one_hot(torch.arange(len(x)), x.shape[1]).to(x)
    assert_near([ops.kl_div(x, target, "batchmean")], [-x.diagonal().mean()], 1e-9)


def divergence(log_p, log_q, beta):
    def kl(a, b):
        return (a * (a / b).log()).sum(-1).mean()

    p, q = log_p.exp(), log_q.exp()
    if beta in (0, 1):
        return kl(p, q) if beta else kl(q, p)
    m = (1 - beta) * p + beta * q
    return (1 - beta) * kl(p, m) + beta * kl(q, m)


@pytest.mark.parametrize("beta", [0.0, 0.3, 1.0])
def test_the_jensen_shannon_divergences(beta):
    def of_heads(student, teacher, student_weight, teacher_weight, beta, temperature):
        logits = student @ student_weight.T, teacher @ teacher_weight.T
        return divergence(*[(each / temperature).log_softmax(-1) for each in logits], beta)

    assert_same(ops.jsd, divergence, f"beta={beta}")
    assert_same(ops.linear_jsd, of_heads, f"beta={beta} temperature=1.7")


def test_jsd_survives_probabilities_that_underflow():
    log_p = torch.tensor([[0.0, -500, -500]], device=DEVICE, requires_grad=True)
    loss, gradient = with_gradients(ops.jsd, [log_p, log_p.detach().roll(1)])
    assert loss.item() == pytest.approx(math.log(2))
    assert gradient.isfinite().all()


def test_linear_kl_div():
    def formula(x, target_x, weight, target_weight, _reduction):
        target = Categorical(logits=target_x @ target_weight.T)
        return kl_divergence(target, Categorical(logits=x @ weight.T)).mean()

    assert_same(ops.linear_kl_div, formula)


def test_gradients_from_the_forward_pass_are_scaled_once_and_unrounded():
    x = torch.ones(256, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    known = torch.arange(256).to(x)
    loss = _divergences.with_gradients(torch.zeros((), device=DEVICE), [known.clone()], x) / 3
    for _ in range(2):
        (found,) = torch.autograd.grad(loss, x, retain_graph=True)
        assert torch.equal(found, (known.float() / 3).bfloat16())


def logp_of(logits, ids, temperature):
    return Categorical(logits=logits[:, :-1] / temperature).log_prob(ids[:, 1 - logits.shape[1] :])


def kept(values, mask):
    return values if mask is None else values * mask


def penalty(logp, ref_logp):
    ratio = ref_logp.exp() / logp.exp()
    return ratio - ratio.log() - 1


@pytest.mark.parametrize("case", [0, 1])
def test_selective_log_softmax(case):
    def formula(logits, ids, temperature, mask):
        return kept(logp_of(logits, ids, temperature), mask)

    assert_same(ops.selective_log_softmax, formula, case)


@pytest.mark.parametrize("case", [0, 1])
def test_grpo_is_the_policy_gradient(case):
    def formula(logits, ref_logp, ids, advantages, beta, mask):
        logp = logp_of(logits, ids, 1)
        gain = advantages[:, None] * (1 + logp - logp.detach())
        return kept(beta * penalty(logp, ref_logp) - gain, mask)

    assert_same(ops.grpo, formula, case)


@pytest.mark.parametrize("case", [0, 1])
def test_grpo_offpolicy(case):
    def formula(logits, old_logp, ref_logp, ids, advantages, mask, temperature, beta, low, high):
        logp, advantage = logp_of(logits, ids, temperature), advantages[:, None]
        ratio = logp.exp() / old_logp.exp()
        # Only a move in the advantage's direction is bounded.
        bounded = torch.where(advantage > 0, ratio.clamp(max=1 + high), ratio.clamp(min=1 - low))
        assert 0 < kept(bounded != ratio, mask).sum() < ratio.numel()
        kl = penalty(logp, ref_logp) if beta else torch.zeros_like(logp)
        results = beta * kl - advantage * bounded, kl.detach(), (bounded != ratio).to(logp)
        return [kept(each, mask) for each in results]

    assert_same(ops.grpo_offpolicy, formula, case)


@pytest.mark.parametrize("name", ["selective_log_softmax", "grpo", "grpo_offpolicy"])
def test_masked_tokens_may_hold_anything(name):
    op = getattr(ops, name)
    values = arguments(op)
    expected = with_gradients(op, values)
    (mask,) = [each for each in values if getattr(each, "dtype", None) == torch.bool]
    assert not mask.all()
    for each in values:
        if torch.is_tensor(each) and each.dim() == 2 and each is not mask:
            each[:, -mask.shape[1] :][~mask] = math.nan if each.is_floating_point() else -100
    assert_near(with_gradients(op, values), expected, 0)


@pytest.mark.skipif(DEVICE != "cpu", reason="on a GPU, the assertion ends the process")
@pytest.mark.parametrize("token", [-100, 19])
def test_a_token_out_of_range_is_named(token):
    logits, ids, *_ = arguments(ops.selective_log_softmax)
    with pytest.raises(RuntimeError, match="selective_log_softmax: expected input_ids to be in"):
        ops.selective_log_softmax(logits, ids.fill_(token))
