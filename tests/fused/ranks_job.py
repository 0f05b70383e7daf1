"""Two ranks train under SIMMER_FUSE, each on its own batch. test_setting.py runs this."""

import functools
import sys

import torch
from tiny_models import CLOSE, EVERY_OP, batch, fused_ops_in, gradients_of, make, sharded
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import simmer

WRAPPERS = (
    (DistributedDataParallel, False),
    (sharded, False),
    (functools.partial(sharded, tail=["lm_head"]), False),
    # As accelerate shards a model whose head is tied.
    (functools.partial(sharded, tail=["model.norm", "model.embed_tokens", "lm_head"]), True),
)


def train(model, rank):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for length in (19 + rank, 4 + 15 * rank):  # the shortest is too short to defer its logits
        ids = batch(length)["input_ids"]
        optimizer.step()
        optimizer.zero_grad()
        for _ in range(2):
            model(ids, labels=ids).loss.backward()


def main(rank, store):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    for wrap, is_tied in WRAPPERS:
        models = [make(num_hidden_layers=1, tie_word_embeddings=is_tied) for _ in range(2)]
        simmer.fuse(models[0], skip=simmer._fuse.OPS)
        ops = [fused_ops_in(functools.partial(train, wrap(model), rank)) for model in models]
        assert ops == [set(), EVERY_OP], ops
        expected, found = map(gradients_of, models)
        torch.testing.assert_close(found, expected, **CLOSE)
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, (sys.argv[1],), nprocs=2, start_method="fork")
