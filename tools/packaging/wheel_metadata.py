"""A plug-in of scikit-build-core for what depends on the torch that a wheel is built for."""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch_finder import find_torch, header_packages, versions_of


def _own_version() -> str:
    (version,) = re.findall(r"project\(simmer VERSION (\S+)", Path("CMakeLists.txt").read_text())
    return str(version)


class Provider:
    """The hooks of the dynamic-metadata protocol."""

    _names_torch = True

    def build_state(self, state: str) -> None:
        if "editable" in state:
            sys.exit("Simmer has no editable install. In a checkout, use: tools/dev exec CMD...")
        # pip refuses a wheel whose version is not its sdist's, and may keep it for another torch.
        is_for_index = state == "sdist" or Path("PKG-INFO").exists()
        self._names_torch = not is_for_index and "SIMMER_PREBUILT" not in os.environ

    def dynamic_metadata(
        self, settings: Mapping[str, Any], project: Mapping[str, Any]
    ) -> dict[str, Any]:
        if not self._names_torch:
            return {"version": _own_version(), "dependencies": []}
        torch, cuda = versions_of(find_torch())
        variant = "cpu" if cuda is None else f"cu{cuda.split('.')[0]}"
        # With the torch in the version, pip takes a rebuild for another torch as a new release.
        return {
            "version": f"{_own_version()}+torch{torch}.{variant}",
            "dependencies": [f"torch=={torch}.*"],
        }

    def dynamic_wheel(self, settings: Mapping[str, Any]) -> dict[str, bool]:
        return {"dependencies": True}

    def get_requires_for_dynamic_metadata(self, settings: Mapping[str, Any]) -> list[str]:
        if "SIMMER_PREBUILT" in os.environ:
            return []
        try:
            return header_packages(versions_of(find_torch())[1])
        except SystemExit:  # an sdist needs no torch, and a wheel fails later
            return []
