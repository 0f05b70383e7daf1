"""`simmer bench --quick` takes one configuration of each Triton kernel."""

import runpy
from pathlib import Path

import pytest

TILES = Path(__file__).parents[2] / "tools/python/simmer/_bench/tiles.py"


@pytest.mark.parametrize(("largest", "tried"), [(128, [64]), (32, [64, 32]), (8, [64, 32, 128, 8])])
def test_the_first_tile_that_fits_is_taken(largest, tried, monkeypatch):
    triton = pytest.importorskip("triton", reason="this torch comes without Triton")
    tuner = triton.runtime.Autotuner
    for name in ("prune_configs", "_bench"):
        monkeypatch.setattr(tuner, name, getattr(tuner, name))  # to be restored
    runpy.run_path(str(TILES))["skip_tritons_tuning"]()
    launched = []

    def kernel():
        pass

    def run(tile, **_options):
        launched.append(tile)
        if tile > largest:
            raise triton.runtime.OutOfResources(tile, largest, "shared memory")

    kernel.run = run
    sizes = (8, 1), (32, 4), (64, 4), (128, 4)
    configurations = [triton.Config({"tile": tile}, num_warps=warps) for tile, warps in sizes]
    tuned = tuner(kernel, [], configurations, [], None, None, cache_results=True)
    tuned.run()
    assert launched == [*tried, tried[-1]]
    assert not tuned.cache_results
