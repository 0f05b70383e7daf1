"""What the gated MLPs share."""

from torch import Tensor


def keep_unit_size(gate_weight: Tensor, up_weight: Tensor, down_weight: Tensor) -> None:
    """Scales generated weights by their fan-in, or three products would overflow in fp16."""
    for weight in (gate_weight, up_weight, down_weight):
        weight.div_(weight.shape[1] ** 0.5)
