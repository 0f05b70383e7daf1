"""The benchmarks' statistics. They see only numbers, and count steps from 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean, median

# A smaller gain, as a share of stock's step, cannot be told from noise, so it has no arrival time.
MINIMUM_GAIN = 0.02
SMOOTHING_RADIUS = 2


def step_reaching_gain(
    step_ms: Sequence[float], stock_ms: float, final_ms: float, share: float = 0.9
) -> int | None:
    """The first step around which the median time shows `share` of the final gain over stock."""
    gain = stock_ms - final_ms
    if gain < MINIMUM_GAIN * stock_ms:
        return None
    for index in range(len(step_ms)):
        around = step_ms[max(0, index - SMOOTHING_RADIUS) : index + SMOOTHING_RADIUS + 1]
        if max(step_ms[index], median(around)) <= stock_ms - share * gain:
            return index + 1
    return None


@dataclass(frozen=True)
class Lag:
    ms: float
    step: int
    share_of_time: float


def worst_lag(step_ms: Sequence[float], stock_step_ms: Sequence[float]) -> Lag:
    """The furthest that a run ever fell behind stock, in total, since the end of its first step.

    The first step is left out. It mostly loads CUDA's libraries, and stock, which runs first,
    would pay for reading them from disk and so hand the others a lead.
    """
    worst = Lag(ms=0, step=1, share_of_time=0)
    totals = zip(accumulate(step_ms[1:]), accumulate(stock_step_ms[1:]), strict=True)
    for step, (total, stock_total) in enumerate(totals, start=2):
        if total - stock_total > worst.ms:
            worst = Lag(total - stock_total, step, (total - stock_total) / total)
    return worst


@dataclass(frozen=True)
class Deviation:
    rms: float
    maximum: float
    first_step: int | None


def deviation(losses: Sequence[float], stock_losses: Sequence[float]) -> Deviation:
    """How far two loss curves are apart. A loss that is not finite is infinitely far off."""
    gaps = [abs(loss - stock) for loss, stock in zip(losses, stock_losses, strict=True)]
    gaps = [gap if math.isfinite(gap) else math.inf for gap in gaps]
    return Deviation(
        rms=math.sqrt(fmean(gap * gap for gap in gaps)),
        maximum=max(gaps),
        first_step=next((step for step, gap in enumerate(gaps, start=1) if gap > 0), None),
    )
