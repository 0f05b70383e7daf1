"""The ways to run a job that the benchmarks compare."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Variant:
    name: str
    # Simmer runs in the variants that name a cache, and those that name the same one share it.
    cache: str | None = None
    # A cold variant starts on an empty cache, and trains until tuning ends before it is measured.
    cold: bool = False
    # Has only a bundle exported from its cache, and no compiled kernel, as a fleet's node does.
    shipped: bool = False
    exact: bool = False
    compiled: bool = False
    fused: bool = False  # by simmer.fuse
    skipped_ops: tuple[str, ...] = ()  # whose work simmer.fuse leaves to chains and single ops
    liger: bool = False  # by Liger-Kernel's patch of the model
    tunable_op: bool = False
    cudnn_benchmark: bool = False
    cudnn_attention: bool = True
    # Reverses each batch. The mathematics stay the same, but sums over the batch round differently.
    reordered: bool = False
    # Moves each initial weight by its last bit, so that the forward pass rounds differently too.
    nudged: bool = False

    @property
    def keeps_the_model(self) -> bool:
        """Only then is the gain that Simmer measures the whole gain over stock."""
        return not (self.fused or self.compiled or self.liger)

    def cache_folder(self, caches: Path, job: str) -> Path | None:
        return caches / job / self.cache if self.cache else None


STOCK = Variant("stock")

# Without the swap of a norm or of an MLP, a layer gets no add_rms_norm either.
LAYER_SWAPS = {
    "norm": ("rms_norm",),
    "add-norm": ("add_rms_norm",),
    "rope": ("rope",),
    "activation": ("swiglu", "geglu", "bias_gelu"),
}
SWAPS = LAYER_SWAPS | {"loss": ("linear_cross_entropy", "cross_entropy")}


def fused_without(name: str, ops: tuple[str, ...]) -> Variant:
    return Variant(name, cache=name, cold=True, fused=True, skipped_ops=ops)


VARIANTS = {
    variant.name: variant
    for variant in (
        Variant("cold", cache="close", cold=True),
        Variant("warm", cache="close"),
        Variant("shipped", cache="close", shipped=True),
        Variant("exact", cache="exact", cold=True, exact=True),
        Variant("exact-warm", cache="exact", exact=True),
        Variant("compile", compiled=True),
        Variant("compile+simmer", cache="compile", cold=True, compiled=True),
        Variant("fuse", cache="fuse", cold=True, fused=True),
        Variant("fuse-warm", cache="fuse", fused=True),
        *(fused_without(f"fuse-no-{swap}", ops) for swap, ops in SWAPS.items()),
        fused_without("fuse-only-loss", sum(LAYER_SWAPS.values(), ())),
        Variant("liger", liger=True),
        Variant("tunableop", tunable_op=True),
        Variant("cudnn-benchmark", cudnn_benchmark=True),
        Variant("no-cudnn-attention", cudnn_attention=False),
        Variant("reordered", reordered=True),
        Variant("nudged", nudged=True),
        Variant("stock-again"),
    )
}
