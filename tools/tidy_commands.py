"""Write a build's compile commands for clang-tidy: tidy_commands.py BUILD FOLDER.

clang-tidy cannot read g++'s precompiled header. It can compile the same headers into a module of
its own, once, which halves the time that it takes.
"""

import json
import shlex
import sys
from pathlib import Path

TORCH_HEADERS = Path(__file__).resolve().parent.parent / "cmake" / "torch_headers.h"


def main(build: Path, folder: Path) -> None:
    module_map = folder / "torch.modulemap"
    if not module_map.exists():  # Writing it again would outdate the module.
        folder.mkdir(parents=True, exist_ok=True)
        module_map.write_text(f'module torch [system] {{ header "{TORCH_HEADERS}" export * }}\n')
    as_module = [
        str(TORCH_HEADERS),
        "-fmodules",
        "-fno-implicit-module-maps",
        "-fmodules-validate-system-headers",
        f"-fmodule-map-file={module_map}",
        f"-fmodules-cache-path={folder / 'modules'}",
    ]
    entries = json.loads((build / "compile_commands.json").read_text())
    for entry in entries:
        entry["arguments"] = [
            replacement
            for word in shlex.split(entry.pop("command"))
            for replacement in (as_module if word.endswith("/cmake_pch.hxx") else [word])
        ]
    (folder / "compile_commands.json").write_text(json.dumps(entries))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
