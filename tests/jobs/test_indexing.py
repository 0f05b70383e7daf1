"""The indexing ops, called as a job calls them."""

import pytest

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)

GATHERS = "index_select=direct,index=direct,gather=direct"


@pytest.mark.parametrize(
    ("scatters", "unserved"),
    [
        ("index_put=sorted,index_add=sorted,scatter_add=sorted", {"written rows"}),
        (
            "index_put=direct,index_add=sorted,scatter_add=lines",
            {"a small table", "messages", "accumulated rows"},
        ),
    ],
)
def test_every_call_gives_stocks_results_strides_and_errors(job, scatters, unserved):
    stock, _ = job("indexing.py", SIMMER_MODE="off")
    ours, _ = job("indexing.py", SIMMER_FORCE=f"{GATHERS},{scatters},chain=stock,copy=stock")
    assert ours["outcomes"] == stock["outcomes"]
    assert set(ours["names_served"]) == set(ours["names_to_serve"]) - unserved
    assert ours["troubles"] == 0


@pytest.mark.parametrize(
    ("op", "implementation", "index"),
    [
        ("index_select", "direct", -1),
        ("index", "direct", -513),
        ("index_add", "sorted", 2**32),
        ("index_put", "sorted", 512),
        ("scatter_add", "lines", 512),
    ],
)
def test_an_index_out_of_range_fails_an_assertion_on_the_device(job, op, implementation, index):
    report, log = job("bad_index.py", op, str(index), SIMMER_FORCE=f"{op}={implementation}")
    assert report["served"] == 1
    assert "device-side assert triggered" in report["error"]
    assert "index out of bounds" in log
