"""Which of PyTorch's OpInfo entries lead to which implementation."""

from dataclasses import dataclass, field

F = "nn.functional."


@dataclass(frozen=True)
class Suite:
    """One process's worth. No op's stock calls another op of its suite, so a count is its own."""

    device: str
    implementation: str
    # By Simmer's op, the entries that call it. An op named *_backward is reached by their gradient.
    entries: dict[str, tuple[str, ...]]
    # Entries that call several of the ops, and so prove the reach of none.
    composites: tuple[str, ...] = ()
    exact: bool = field(default=False, kw_only=True)

    @property
    def name(self):
        return f"{self.device}-{next(iter(self.entries))}-{self.implementation}"

    @property
    def forcing(self):
        return ",".join(f"{op}={self.implementation}" for op in self.entries)


def both_passes(op, *entries):
    return {op: entries, f"{op}_backward": entries}


def namesakes(*ops):
    return {op: (op,) for op in ops}


PRODUCTS = namesakes("mm", "addmm", "bmm", "baddbmm")
OF_PRODUCTS = ("addmm.decomposed", "addbmm", "matmul", "einsum", F + "linear", F + "bilinear")
LAYER_NORM = both_passes("layer_norm", "native_layer_norm", F + "layer_norm")
BATCH_NORM = both_passes(
    "batch_norm",
    *("native_batch_norm", "_native_batch_norm_legit", F + "instance_norm"),
    *(F + "batch_norm", F + "batch_norm.without_cudnn"),
)
LOSS = {"cross_entropy_loss": (F + "cross_entropy",)}
SOFTMAX = both_passes("softmax", "softmax", "softmax.with_dtype") | both_passes(
    "log_softmax", "log_softmax", "log_softmax.with_dtype"
)
ATTENTION = {"scaled_dot_product_attention": (F + "scaled_dot_product_attention",)}
POINTWISE = (
    {"copy": ("clone", "contiguous", "to", "half", "bfloat16", "float")},
    namesakes("add", "neg"),
    namesakes("sub", "roll") | {"cat": ("cat", "stack")},
    namesakes("mul", "where"),
    {"div": ("div.no_rounding_mode",)} | namesakes("masked_fill"),
    {"relu": (F + "relu",), "threshold_backward": (F + "relu",)}
    | both_passes("gelu", F + "gelu")
    | both_passes("silu", F + "silu")
    | both_passes("tanh", "tanh")
    | both_passes("sigmoid", "sigmoid"),
)
POOLING = {"max_pool2d_backward": (F + "max_pool2d",), "avg_pool2d_backward": (F + "avg_pool2d",)}

# The slowest come first.
SUITES = (
    Suite("cuda", "gather", POOLING, exact=True),
    *(Suite("cuda", "pointwise", entries, exact=True) for entries in POINTWISE),
    *(
        Suite("cuda", route, both_passes("convolution", F + "conv2d"))
        for route in ("channels_last", "padded", "product", "depthwise", "stencil")
    ),
    Suite("cuda", "rows", LAYER_NORM | both_passes("rms_norm", F + "rms_norm")),
    Suite("cuda", "groups", both_passes("group_norm", F + "group_norm")),
    *(Suite("cuda", name, BATCH_NORM) for name in ("planes", "columns")),
    Suite("cuda", "tiled", SOFTMAX, ("_softmax_backward_data",)),
    Suite("cuda", "split", namesakes("sum", "mean")),
    Suite("cuda", "fused", LOSS),
    Suite("cuda", "sorted", {"embedding_backward": (F + "embedding",)}),
    *(Suite("cuda", backend, ATTENTION) for backend in ("cudnn", "flash", "efficient", "math")),
    *(Suite("cuda", name, PRODUCTS, OF_PRODUCTS) for name in ("cublaslt", "padded")),
    *(Suite("cpu", name, PRODUCTS, OF_PRODUCTS) for name in ("eigen", "eigen_tbb")),
    Suite("cpu", "serial", LAYER_NORM),
    Suite("cpu", "fused_cpu", LOSS),
)
