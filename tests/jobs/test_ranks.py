"""What ranks compute alike on stock stays alike, although their caches name other winners."""

import pytest
from bundles import planted_products, text_of

DATA_PARALLEL = "muon", "adafactor", "hand_written_muon", "evaluation", "second_model"
DATA_PARALLEL += "checkpoints", "compressed_gradients", "fsdp2"
# These are slow to start, and on a CPU add no op that has a candidate.
ON_GPU = "adafactor_of_transformers", "compiled", "fsdp"
TENSOR_PARALLEL = "hand_written_split", "dtensor", "split_within_ddp", "split_after_ddp"


def data_parallel(device):
    return DATA_PARALLEL + (ON_GPU if device == "cuda" else ())


@pytest.fixture
def products(by_device, device, ranks, shell, simmer):
    """Records of the job's products with planted winners, got as the summary advises."""
    if device not in by_device:
        scenarios = *data_parallel(device), *TENSOR_PARALLEL
        ranks(2)("replicas.py", "torchrun", *scenarios, SIMMER_CACHE_DIR="met")
        shell.run(simmer, "warm", SIMMER_CACHE_DIR="met", SIMMER_DEVICES=device)
        by_device[device] = planted_products(shell, simmer, "met")
    return by_device[device]


@pytest.fixture
def unlike_caches(products, shell):
    on_stock = [record | {"winner": "stock", "speedup": 1} for record in products]
    (shell.folder / "bundle-0").write_text(text_of(products))
    (shell.folder / "bundle-1").write_text(text_of(on_stock))


def parted(outcomes):
    return [name for name, outcome in outcomes.items() if not outcome["alike"]]


@pytest.mark.usefixtures("unlike_caches")
def test_replicas_stay_alike_and_their_passes_keep_their_winners(ranks, device):
    outcomes, stderr = ranks(2)("replicas.py", "torchrun", *data_parallel(device), *TENSOR_PARALLEL)
    assert parted(outcomes) == []
    for name in data_parallel(device):
        assert min(outcomes[name]["forward"], outcomes[name]["backward"]) > 0, name
    if device == "cpu":  # which has no exact implementation
        assert not any(outcome["update"] for outcome in outcomes.values())
        assert not any(outcomes[name]["forward"] for name in TENSOR_PARALLEL)
    assert "simmer:" not in stderr


@pytest.mark.usefixtures("unlike_caches")
def test_passes_on_another_thread_follow_the_same_rule(ranks, device):
    outcomes, _ = ranks(2)("replicas.py", "torchrun", "thread", "exchange_in_thread")
    assert parted(outcomes) == []
    assert min(outcomes["thread"]["forward"], outcomes["thread"]["backward"]) > 0
    if device == "cpu":  # which has no exact implementation
        assert outcomes["exchange_in_thread"]["forward"] == 0


@pytest.mark.usefixtures("unlike_caches")
def test_ranks_without_a_launcher_stay_alike(job):
    outcomes, _ = job(
        "replicas.py", "spawn", "hand_written_split", fresh=True, GLOO_SOCKET_IFNAME="lo"
    )
    assert parted(outcomes) == []


def test_a_frozen_bundle_serves_what_ranks_compute_alike(products, ranks, shell):
    (shell.folder / "bundle").write_text(text_of(products))
    frozen = {"SIMMER_MODE": "frozen", "SIMMER_CACHE_PATH": "bundle"}
    outcomes, _ = ranks(2)("replicas.py", "torchrun", "muon", "hand_written_split", **frozen)
    assert parted(outcomes) == []
    assert min(outcomes["muon"]["update"], outcomes["hand_written_split"]["forward"]) > 0


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_checkpointed_attention_under_ddp_is_recomputed_by_its_backend(ranks):
    forcing = "scaled_dot_product_attention=efficient"
    replaced, stderr = ranks(2)("checkpointed_attention.py", SIMMER_FORCE=forcing)
    assert replaced == [1, 1, 1, 1]
    assert "simmer:" not in stderr


def test_the_summary_says_how_to_win_the_rest_back(job):
    _, stderr = job("train.py", RANK="0", WORLD_SIZE="2", SIMMER_LOG="info")
    (line,) = [line for line in stderr.splitlines() if "other ranks may compute the same" in line]
    assert "mm" in line
    assert "SIMMER_MODE=frozen" in line


def test_a_frozen_rank_stops_where_it_would_leave_its_bundle(job, shell):
    job("crashing.py", "5", "raise")
    frozen = {"SIMMER_MODE": "frozen", "SIMMER_CACHE_PATH": shell.cache, "WORLD_SIZE": "2"}
    _, stderr = job("crashing.py", "5", "raise", status=1, **frozen)
    assert "must follow its bundle, but killer cannot serve tripled" in stderr
