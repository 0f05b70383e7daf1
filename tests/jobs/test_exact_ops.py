"""The ops whose results must equal stock's bit for bit, called as a job calls them."""

import pytest

ACTIVATIONS = ("gelu", "silu", "tanh", "sigmoid")
POINTWISE = (
    *("copy", "add", "sub", "mul", "div", "where", "masked_fill", "neg", "cat", "roll"),
    *("relu", "threshold_backward", *ACTIVATIONS, *(f"{name}_backward" for name in ACTIVATIONS)),
)
FOREACH = ("add", "add_list", "mul", "mul_by_tensor", "div", "lerp", "addcmul", "addcdiv", "sqrt")


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize(
    ("script", "ops", "implementation"),
    [
        ("pointwise.py", POINTWISE, "pointwise"),
        ("pooling.py", ("max_pool2d_backward", "avg_pool2d_backward"), "gather"),
        ("upsampling.py", ("upsample_nearest2d", "upsample_nearest2d_backward"), "nearest"),
        ("foreach.py", [f"foreach_{name}" for name in FOREACH], "batched"),
        ("whole_lists.py", ("fused_adam", "foreach_norm"), "lists"),
    ],
)
def test_every_call_gives_stocks_bits_strides_and_errors(job, script, ops, implementation):
    stock, _ = job(script, SIMMER_MODE="off")
    ours, _ = job(script, SIMMER_FORCE=",".join(f"{op}={implementation}" for op in ops))
    assert ours["outcomes"] == stock["outcomes"]
    assert ours["names_served"] == ours["names_to_serve"]
    assert ours["troubles"] == 0
