"""Which of PyTorch's OpInfo entries lead to which implementation, as the ops declare it."""

import json
import subprocess
import sys
from dataclasses import dataclass, field

F = "nn.functional."
#: By family, entries that call several of its ops, and so prove the reach of none.
COMPOSITES = {
    "matmul": ("addmm.decomposed", "addbmm", "matmul", "einsum", F + "linear", F + "bilinear"),
    "softmax": ("_softmax_backward_data",),
}
LISTING = """
import dataclasses, json, simmer
print(json.dumps([
    {"built": simmer._core.call("describe", each.op, False), **dataclasses.asdict(each)}
    for each in simmer.implementations()
]))
"""


@dataclass
class Suite:
    """One process's worth. No op's stock calls another op of its suite, so a count is its own."""

    device: str
    implementation: str
    exact: bool
    composites: tuple[str, ...]
    # By Simmer's op, the entries that call it. An op named *_backward is reached by their gradient.
    entries: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def name(self):
        return f"{self.device}-{next(iter(self.entries))}-{self.implementation}"

    @property
    def forcing(self):
        return ",".join(f"{op}={self.implementation}" for op in self.entries)


def declared_suites():
    """The slowest come first."""
    listing = subprocess.run([sys.executable, "-c", LISTING], capture_output=True, check=True)
    suites = {}
    for each in json.loads(listing.stdout):
        family, entries = each["built"]["family"], tuple(each["built"]["opinfo"])
        # Other packages' kernels have tests of their own.
        if not entries or each["name"] in ("fla", "liger", "quack"):
            continue
        # The elementwise ops call one another.
        group = entries if family == "pointwise" else family.removesuffix("_backward")
        new = Suite(each["device"], each["name"], each["exact"], COMPOSITES.get(family, ()))
        suites.setdefault((each["device"], each["name"], group), new).entries[each["op"]] = entries
    return sorted(suites.values(), key=lambda suite: not suite.exact)
