"""Prints the convolutions of typical training jobs, as a case list for `simmer bench`."""

import random
from collections.abc import Iterator

from sampling import image, line, print_sample, tensor

# A few milliseconds on Hopper.
MOST_FLOPS = 4e11
MOST_ELEMENTS = 3e8
COLOURS = 3


class Job:
    """The choices that hold for all layers of one model."""

    def __init__(self, rng: random.Random, batches: list[int], has_bias: bool = False) -> None:
        self.dtype = rng.choice(["bf16"] * 3 + ["f16"] * 2 + ["f32"])
        self.batch = rng.choice(batches)
        self.channels_last = rng.random() < 0.3
        self.has_bias = has_bias

    def layer(
        self,
        side: int,
        channels: int,
        filters: int,
        kernel: int,
        *,
        stride: int = 1,
        dilation: int = 1,
        groups: int = 1,
    ) -> Iterator[str]:
        """Both passes. A kernel as large as its stride cuts patches; others keep the size."""
        padding = 0 if kernel == stride else dilation * (kernel // 2)
        result_side = (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        results = self.batch * filters * result_side**2
        if (
            2 * results * kernel**2 * channels / groups > MOST_FLOPS
            or results + self.batch * channels * side**2 > MOST_ELEMENTS
        ):
            return

        def operand(count: int, depth: int, extent: int) -> str:
            return image(self.dtype, count, depth, extent, extent, channels_last=self.channels_last)

        inputs = (operand(self.batch, channels, side), operand(filters, channels // groups, kernel))
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        attributes = {f"{name}_{way}": value for name, value in window.items() for way in "hw"}
        attributes |= {"groups": groups, "tf32": self.dtype == "f32"}
        bias = tensor(self.dtype, filters) if self.has_bias else "none"
        yield line("convolution", *inputs, bias, **attributes)
        # A bit each for the gradients of input, weight and bias. A picture needs none.
        wanted = (channels != COLOURS) + 2 + 4 * self.has_bias
        gradient = operand(self.batch, filters, result_side)
        yield line("convolution_backward", *inputs, gradient, wanted=wanted, **attributes)


def resnet(rng: random.Random) -> Iterator[str]:
    job, stage = Job(rng, [32, 64, 128, 256]), rng.randrange(4)
    side, width = 56 >> stage, 64 << stage
    yield from job.layer(224, COLOURS, 64, 7, stride=2)
    yield from job.layer(side, 4 * width, width, 1)
    yield from job.layer(side, width, width, 3, stride=rng.choice([1, 1, 2]))
    yield from job.layer(side, 2 * width, 2 * width, 3, groups=32)
    yield from job.layer(side, width, 4 * width, 1, stride=rng.choice([1, 1, 2]))


def mobile(rng: random.Random) -> Iterator[str]:
    job = Job(rng, [32, 64, 128, 256])
    side, width = rng.choice([(112, 16), (56, 24), (28, 40), (14, 80), (14, 112), (7, 192)])
    inner = width * rng.choice([3, 4, 6])
    yield from job.layer(224, COLOURS, rng.choice([16, 32]), 3, stride=2)
    yield from job.layer(side, width, inner, 1)
    for kernel in (3, 5):
        yield from job.layer(side, inner, inner, kernel, stride=rng.choice([1, 2]), groups=inner)
    yield from job.layer(side, inner, width, 1)


def convnext(rng: random.Random) -> Iterator[str]:
    job, stage = Job(rng, [32, 64, 128, 256], has_bias=True), rng.randrange(3)
    first = rng.choice([96, 128, 192])
    side, width = 56 >> stage, first << stage
    yield from job.layer(224, COLOURS, first, 4, stride=4)
    yield from job.layer(side, width, width, 7, groups=width)
    yield from job.layer(side, width, 2 * width, 2, stride=2)


def vit(rng: random.Random) -> Iterator[str]:
    side, patch = rng.choice([(224, 14), (224, 16), (224, 32), (336, 14), (384, 16), (518, 14)])
    job = Job(rng, [16, 32, 64, 128, 256], has_bias=rng.random() < 0.7)
    yield from job.layer(side, COLOURS, rng.choice([192, 384, 768, 1024]), patch, stride=patch)


def diffusion(rng: random.Random) -> Iterator[str]:
    job = Job(rng, [2, 4, 8, 16, 32], has_bias=True)
    side, width = rng.choice([(256, 128), (128, 256), (64, 320), (32, 640), (16, 1280), (8, 1280)])
    yield from job.layer(64, 4, 320, 3)
    yield from job.layer(64, 320, 4, 3)
    yield from job.layer(side, width, width, 3, stride=rng.choice([1, 1, 2]))
    yield from job.layer(side, 2 * width, width, 3)
    yield from job.layer(side, 2 * width, width, 1)


def segmentation(rng: random.Random) -> Iterator[str]:
    job, side = Job(rng, [2, 4, 8, 16], has_bias=rng.random() < 0.5), rng.choice([33, 65, 97, 128])
    yield from job.layer(side, rng.choice([512, 2048]), 256, 3, dilation=rng.choice([2, 6, 12]))
    yield from job.layer(2 * side, 304, 256, 3)
    yield from job.layer(2 * side, 256, rng.choice([19, 21, 150, 255]), 1)


if __name__ == "__main__":
    print_sample(__doc__, [resnet, mobile, convnext, vit, diffusion, segmentation], each=70)
