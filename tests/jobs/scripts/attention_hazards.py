"""Runs the named situation, in which some attention backend goes wrong if it is called as it is."""

import hashlib
import sys
from contextlib import nullcontext

import torch
import torch.nn.functional as F
from common import DEVICE, report
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

torch.manual_seed(0)
attend = F.scaled_dot_product_attention


def operands(*sizes, dtype=torch.bfloat16):
    return [torch.randn(sizes, device=DEVICE, dtype=dtype) for _ in range(3)]


def gradients(tensors, incoming, function=attend, **arguments):
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    function(*leaves, **arguments).backward(incoming)
    return [leaf.grad for leaf in leaves]


def check(tensors, incoming, function=attend, **arguments):
    found = gradients(tensors, incoming, function, **arguments)
    truths = gradients([tensor.double() for tensor in tensors], incoming.double(), **arguments)
    for one, truth in zip(found, truths, strict=True):
        assert (one - truth).norm() < 0.05 * truth.norm(), (one - truth).norm() / truth.norm()


def low_scores():
    mask = torch.ones(704, 704, dtype=torch.bool, device=DEVICE).tril()
    for width, attn_mask in ((36, None), (64, None), (64, mask)):
        tensors = query, key, _ = operands(2, 4, 704, width)
        if torch._fused_sdp_choice(*tensors, attn_mask) == SDPBackend.CUDNN_ATTENTION.value:
            continue  # stock has the fault itself
        query[..., 0], key[..., 0] = 120 * width**0.5, -1
        check(tensors, torch.randn_like(query), attn_mask=attn_mask)


def in_each_layout(gradient):
    wide = torch.cat([gradient, gradient], -1)
    shifted = torch.cat([gradient.new_zeros(1), gradient.transpose(1, 2).flatten()])[1:]
    yield gradient
    yield gradient.transpose(1, 2).contiguous().transpose(1, 2)
    yield wide[..., : gradient.size(-1)]
    yield gradient[:, :, :1].expand_as(gradient)
    yield gradient.mT.contiguous().mT
    yield shifted.view(gradient.transpose(1, 2).shape).transpose(1, 2)


def gradient_layouts():
    tensors = operands(2, 4, 256, 64, dtype=torch.half)
    for incoming in in_each_layout(torch.randn_like(tensors[0])):
        check(tensors, incoming, is_causal=True)


def beside_the_jobs_own_cudnn():
    def by_cudnn(*tensors):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return attend(*tensors)

    for tokens, functions in ((256, (attend, by_cudnn)), (384, (by_cudnn, attend))):
        tensors = operands(2, 4, tokens, 64, dtype=torch.half)
        layouts = in_each_layout(torch.randn_like(tensors[0]))
        incoming = {by_cudnn: next(layouts), attend: next(layouts)}
        for function in functions:
            check(tensors, incoming[function], function)


def offloading():
    def offloaded(*tensors, **arguments):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return attend(*tensors, **arguments)

    tensors = [tensor.transpose(1, 2) for tensor in operands(2, 77, 4, 64)]
    mask = torch.rand(2, 1, 77, 77, device=DEVICE) > 0.3
    check(tensors, torch.randn_like(tensors[0]), offloaded, attn_mask=mask)


def watched_checkpoints():
    """Stock serves a call that is watched, and here only one of the two runs is."""
    tensors = operands(2, 4, 128, 64)
    incoming = torch.randn_like(tensors[0])
    expected = torch.stack(gradients(tensors, incoming))
    for watch in torch.autograd.detect_anomaly, lambda: FlopCounterMode(display=False):
        for first, second in (watch, nullcontext), (nullcontext, watch):
            leaves = [tensor.detach().requires_grad_() for tensor in tensors]
            with first():
                result = checkpoint(attend, *leaves, use_reentrant=False)
            with second():
                result.backward(incoming)
            found = torch.stack([leaf.grad for leaf in leaves])
            assert (found - expected).norm() < 0.02 * expected.norm()


def another_flash():
    def refuse(*arguments, **keywords):
        raise NotImplementedError("the user's flash attention cannot take this call")

    library = torch.library.Library("aten", "IMPL", "CUDA")
    library.impl("_flash_attention_forward", refuse)
    tensors = operands(2, 4, 128, 64)
    if torch._fused_sdp_choice(*tensors) == SDPBackend.FLASH_ATTENTION.value:
        return "stock picks flash"
    attend(*tensors, dropout_p=0.125)
    check(tensors, torch.randn_like(tensors[0]))
    return "ran"


def dropout():
    """Digests of seeded results and generator states, with checkpoints checked on the way."""
    tensors = operands(2, 4, 50, 64)
    incoming = torch.randn_like(tensors[0])
    digests = []
    for rate in (0.1, 0.5):
        torch.manual_seed(1)
        result = attend(*tensors, dropout_p=rate)
        both = torch.cat([result.flatten().float(), torch.rand(8, device=DEVICE)])
        digests.append(hashlib.sha256(both.cpu().numpy()).hexdigest())

        def dropped(*leaves, rate=rate):
            return attend(*leaves, dropout_p=rate)

        torch.manual_seed(1)
        expected = torch.stack(gradients(tensors, incoming, dropped))
        for reentrant in (True, False):

            def recomputed(*leaves, reentrant=reentrant):
                return checkpoint(dropped, *leaves, use_reentrant=reentrant)

            torch.manual_seed(1)
            found = torch.stack(gradients(tensors, incoming, recomputed))
            assert (found - expected).norm() < 0.02 * expected.norm()
    return digests


report(outcome=globals()[sys.argv[2]]())
