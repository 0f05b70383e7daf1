"""Draws random numbers while Simmer tries an implementation that uses torch.compile."""

import functools
import sys
import time

import torch

import simmer

compilations = []


def backend(graph, _inputs):
    before = len(drawn)
    while len(drawn) < before + 3 and sys.argv[1] != "waiting":
        time.sleep(0.01)
    compilations.append(graph)
    return graph


@simmer.op
def twice(x):
    return x + x


@functools.cache
def compiled():
    return torch.compile(lambda x: 2 * x, backend=backend)


if sys.argv[1] == "importing":
    assert "torch._dynamo" not in sys.modules
else:
    compiled()
simmer.implementation(twice, name="compiled")(lambda x: compiled()(x))

x = torch.ones(1 << 20)
drawn = []
twice(x)
if sys.argv[1] == "waiting":
    simmer.wait_until_idle()
while simmer.stats()["cases_tuned"] == 0:
    twice(x)
    drawn.append(torch.rand((), dtype=torch.float64).item())
    time.sleep(0.01)
assert len(set(drawn)) == len(drawn)
print(len(compilations) > 0, simmer.stats()["rejected"])
