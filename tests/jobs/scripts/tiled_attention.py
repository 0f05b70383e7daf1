"""Runs the named situations by stock and by Simmer's own attention, which must agree."""

import sys

import torch
import torch.nn.functional as F
from common import DEVICE, repeat, report
from torch.utils.checkpoint import checkpoint

import simmer

attend = F.scaled_dot_product_attention


def operands(tokens=200, width=64):
    made = torch.randn(3, 2, tokens, 4, width, device=DEVICE, dtype=torch.bfloat16)
    return [part.transpose(1, 2).requires_grad_() for part in made.unbind()]


def with_bias(tokens=200):
    """The heads lie innermost, as in T5, which sends stock to the math backend."""
    bias = torch.randn(1, tokens, tokens, 4, device=DEVICE, dtype=torch.bfloat16)
    return [*operands(tokens), bias.permute(0, 3, 1, 2).requires_grad_()]


def dropped(*tensors):
    return attend(*tensors, dropout_p=0.25)


def documents(tokens=512):
    position = torch.arange(tokens, device=DEVICE)
    mask = (position[:, None] // 150 == position // 150).tril()
    return mask.expand(2, 1, tokens, tokens).clone()


def results_of(function, tensors):
    result = function(*tensors)
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    return [result, *torch.autograd.grad(result, leaves, torch.randn_like(result))]


def dropout():
    return [found for tokens in (33, 200, 1030) for found in results_of(dropped, with_bias(tokens))]


def packed_documents():
    return results_of(attend, [*operands(512, 128), documents()])


def hidden_rows():
    mask = documents()
    mask[0, :, :70] = False
    return results_of(attend, [*operands(512, 128), mask])


def shared_bias():
    """No layer keeps a copy of it."""
    tensors = operands(1024)
    bias = torch.randn(1, 4, 1024, 1024, device=DEVICE, dtype=torch.bfloat16)
    before = torch.cuda.memory_allocated()
    result = attend(*tensors, bias)
    assert torch.cuda.memory_allocated() - before < bias.nbytes / 2
    return [result, *torch.autograd.grad(result, tensors, torch.randn_like(result))]


def checkpoints():
    found = []
    for reentrant in (True, False):
        for function, tensors in (
            (dropped, with_bias()),
            (attend, [*operands(512, 128), documents()]),
        ):
            checkpoint(function, *tensors, use_reentrant=reentrant).square().sum().backward()
            found += [tensor.grad for tensor in tensors if tensor.requires_grad]
    return found


def offloading():
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return [*results_of(dropped, with_bias()), *packed_documents(), *shared_bias()]


def changed_in_place():
    def changing(*leaves):
        copies = [leaf.clone() for leaf in leaves]
        result = dropped(*copies)
        for copy in copies:
            copy.add_(1)
        return result.mul_(2)

    return results_of(changing, with_bias())


def second_derivatives():
    def penalty(*leaves):
        slopes = torch.autograd.grad(dropped(*leaves).square().sum(), leaves, create_graph=True)
        return torch.cat([slope.flatten() for slope in slopes])

    return results_of(penalty, with_bias())


def no_second_derivative_of_a_fused_backend():
    tensors = operands(512, 128)
    result = attend(*tensors, documents())
    (slope,) = torch.autograd.grad(result, tensors[0], torch.randn_like(result), create_graph=True)
    try:
        slope.sum().backward()
    except RuntimeError as error:
        if "is not implemented" in str(error):
            return [slope]
        raise
    raise AssertionError("it has a second derivative")


def batched_gradients():
    tensors = with_bias()
    plain = operands(512, 128)
    found = []
    for leaves, result in (tensors, dropped(*tensors)), (plain, attend(*plain, documents())):
        # Stock's cuDNN is right only for the layout of the first gradient that it gets.
        incoming = result.new_empty_strided((2, *result.shape), (result.numel(), *result.stride()))
        incoming.normal_()
        found += torch.autograd.grad(result, leaves, incoming, is_grads_batched=True)
    return found


def captured():
    tensors = with_bias()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results_of(dropped, tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        torch.rand(8, device=DEVICE)
        results = results_of(dropped, tensors)
    found = []
    for _ in range(2):
        graph.replay()
        found += [result.clone() for result in results]
    return found


def inference():
    with torch.inference_mode():
        return [dropped(*with_bias()), attend(*operands(512, 128), documents())]


def outcome_of(situation, implementation):
    torch.manual_seed(0)
    before = simmer.stats()["replaced_calls"]
    with simmer.force(scaled_dot_product_attention=implementation):
        found = situation()
    return found, torch.cuda.get_rng_state(), simmer.stats()["replaced_calls"] - before


def check(situation):
    expected, stocks_state, _ = outcome_of(situation, "stock")
    found, state, replaced = outcome_of(situation, "tiled")
    assert replaced > 0
    assert torch.equal(state, stocks_state)
    for index, (one, stocks) in enumerate(zip(found, expected, strict=True)):
        error = (one.float() - stocks.float()).norm() / stocks.float().norm()
        assert error < 0.01, (situation.__name__, index, error)


def tune():
    """Trials run beside the job, which must draw what it would have drawn alone."""
    tensors = with_bias(1024)
    generator = torch.cuda.default_generators[0]
    advances = set()

    def step():
        before = generator.get_offset()
        dropped(*tensors).sum().backward()
        torch.cuda.synchronize()
        advances.add(generator.get_offset() - before)

    repeat(step, until=lambda _: "Tiled" in dropped(*tensors).grad_fn.name())
    assert len(advances) == 1, advances


if __name__ == "__main__":
    for name in sys.argv[2:]:
        tune() if name == "tune" else check(globals()[name])
    report()
