"""A graph network on sampled neighbourhoods, in which every step has new sizes in every layer."""

import random
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from bench.jobs import Batch, Forward, Job, Recipe, data_generator

LAYERS = 3
CLASSES = 47
GROWTH = 4  # of the nodes, from one layer to the one before it
NEIGHBOURS = 10


class MeanAggregation(nn.Module):
    """GraphSAGE's layer. The nodes that it computes are the first of those that it reads."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.neighbours = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, nodes: Tensor, sources: Tensor, targets: Tensor) -> Tensor:
        kept = nodes[: len(targets) // NEIGHBOURS]
        sums = torch.zeros_like(kept).index_add_(0, targets, nodes.index_select(0, sources))
        mixed = self.own(kept) + self.neighbours(sums / NEIGHBOURS)
        return nn.functional.dropout(self.norm(mixed).relu(), 0.1, self.training)


class GraphSage(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(MeanAggregation(width) for _ in range(LAYERS))
        self.head = nn.Linear(width, CLASSES)

    def forward(self, nodes: Tensor, *edges: Tensor) -> Tensor:
        for layer, sources, targets in zip(self.layers, edges[::2], edges[1::2], strict=True):
            nodes = layer(nodes, sources, targets)
        logits: Tensor = self.head(nodes)
        return logits


@dataclass
class GraphJob(Job):
    model: nn.Module
    width: int
    seeds: int  # the nodes with a label, at least
    recipe = Recipe(autocast=None, clips=False)

    def batch(self, step: int, device: str) -> Batch:
        sizes = random.Random(step)
        counts = [
            round(self.seeds * GROWTH**depth * sizes.uniform(1, 2))
            for depth in range(LAYERS, -1, -1)
        ]
        generator = data_generator(step, device)

        def below(end: int, count: int) -> Tensor:
            return torch.randint(end, (count,), generator=generator, device=device)

        edges = (
            below(end, targets * NEIGHBOURS)
            for sources, targets in pairwise(counts)
            for end in (sources, targets)
        )
        nodes = torch.randn((counts[0], self.width), generator=generator, device=device)
        return (below(CLASSES, counts[-1]), nodes, *edges)

    def loss(self, forward: Forward, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(forward(*batch[1:]), batch[0])


def graph(tiny: bool) -> Job:
    width, seeds = (8, 2) if tiny else (256, 8192)
    return GraphJob(GraphSage(width), width, seeds)
