"""A plug-in of scikit-build-core that ties a wheel to the torch that it is built for."""

import re
import runpy
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch_finder import find_torch


def _own_version() -> str:
    (version,) = re.findall(r"project\(simmer VERSION (\S+)", Path("CMakeLists.txt").read_text())
    return str(version)


def _torch_and_cuda() -> tuple[str, str | None]:
    """Their minor versions, as in ("2.11", "13.0")."""
    facts = runpy.run_path(str(find_torch() / "version.py"))
    return ".".join(facts["__version__"].split(".")[:2]), facts["cuda"]


class Provider:
    """The hooks of the dynamic-metadata protocol."""

    _is_for_torch = True

    def build_state(self, state: str) -> None:
        if "editable" in state:
            sys.exit("Simmer has no editable install. In a checkout, use: tools/dev exec CMD...")
        self._is_for_torch = state != "sdist"

    def dynamic_metadata(
        self, settings: Mapping[str, Any], project: Mapping[str, Any]
    ) -> dict[str, Any]:
        if not self._is_for_torch:
            return {"version": _own_version(), "dependencies": []}
        torch, cuda = _torch_and_cuda()
        variant = "cpu" if cuda is None else f"cu{cuda.split('.')[0]}"
        # With the torch in the version, pip takes a rebuild for another torch as a new release.
        return {
            "version": f"{_own_version()}+torch{torch}.{variant}",
            "dependencies": [f"torch=={torch}.*"],
        }

    def dynamic_wheel(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}

    def get_requires_for_dynamic_metadata(self, settings: Mapping[str, Any]) -> list[str]:
        """The CUDA headers that torch's own dependencies lack, so that no toolkit is needed."""
        try:
            _, cuda = _torch_and_cuda()
        except SystemExit:  # an sdist needs no torch, and a wheel fails at its metadata
            return []
        if cuda is None or not cuda.startswith("13."):
            return []
        return [f"nvidia-cuda-crt=={cuda}.*", "nvidia-cuda-cccl==13.*"]
