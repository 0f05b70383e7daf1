"""Real normalisation layers under forced implementations, against stock."""

import torch

FORWARD = {
    "cpu": "layer_norm=serial",
    "cuda": "layer_norm=rows,rms_norm=rows,group_norm=groups,batch_norm={}",
}
# Two roundings apart, measured against the largest value, since the gradients are sums.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


def forcings(device):
    """Each pass is chosen by itself, so ours must work with stock's, either way round."""
    for batch_norm in ("planes", "columns") if device == "cuda" else ("",):
        forward = FORWARD[device].format(batch_norm)
        yield forward
        yield forward.replace("=", "_backward=")


def assert_alike(ours, stock, title):
    assert ours.stride() == stock.stride(), title
    tolerance = TOLERANCES.get(stock.dtype, 0) * stock.double().abs().max().item()
    torch.testing.assert_close(
        ours, stock, rtol=0, atol=tolerance, msg=lambda message: f"{title}: {message}"
    )


def test_layers_return_and_raise_what_stock_does(job, device, tmp_path):
    saved = tmp_path / "results.pt"
    stock, _ = job("norms.py", saved, SIMMER_MODE="off")
    expected = torch.load(saved)
    for forcing in forcings(device):
        ours, stderr = job("norms.py", saved, SIMMER_FORCE=forcing, SIMMER_MODE="frozen")
        assert (ours["errors"], ours["troubles"], stderr) == (stock["errors"], 0, "")
        assert ours["replaced_calls"] >= (16 if device == "cuda" else 7)
        for layer, pair in enumerate(zip(torch.load(saved), expected, strict=True)):
            for result, tensors in enumerate(zip(*pair, strict=True)):
                assert_alike(*tensors, f"{forcing}: layer {layer}, result {result}")
