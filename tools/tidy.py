"""Run clang-tidy on the files, each by itself, or on all sources: tidy.py BUILD JOBS [FILE...].

Whatever its length, a source costs clang-tidy seconds for torch's headers. So a run on all sources
checks each of the build's units as a whole.
"""

import bisect
import json
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TORCH_HEADERS = ROOT / "cmake" / "torch_headers.h"
# In a unit, one source can live on another's includes, and use up its using-declarations. So this
# many of the latest to change are also parsed alone.
RECENT_SOURCES = 40
ALONE = "--checks=-*,misc-unused-alias-decls,misc-unused-using-decls"
# A macro makes readability-duplicate-include forget the includes of the source before.
BETWEEN_SOURCES = "\n#define SIMMER_NEXT_SOURCE\n#undef SIMMER_NEXT_SOURCE\n"


@dataclass
class Run:
    file: Path
    options: tuple[str, ...] = ()
    # For a unit: its sources, and the number of lines before each.
    sources: list[Path] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)

    def is_clean(self, folder: Path) -> bool:
        command = "clang-tidy", "--quiet", f"-p={folder}", f"--config-file={ROOT}/.clang-tidy"
        result = subprocess.run(
            (*command, *self.options, self.file), capture_output=True, text=True, check=False
        )
        text = result.stdout + result.stderr
        if self.sources:
            text = re.sub(rf"{re.escape(str(self.file))}:(\d+)", self.place_in_source, text)
        print(text, end="", flush=True)
        return result.returncode == 0

    def place_in_source(self, place: re.Match[str]) -> str:
        index = bisect.bisect_left(self.offsets, int(place[1])) - 1
        return f"{self.sources[index]}:{int(place[1]) - self.offsets[index]}"


def join_sources(sources: list[Path], file: Path) -> Run:
    """Copy them into one file, since some checks look at nothing that is included.

    The order is the reverse of the build's, in which a missing include may go unnoticed.
    """
    run, text = Run(file, sources=sources[::-1]), ""
    for source in run.sources:
        run.offsets.append(text.count("\n"))
        text += source.read_text() + BETWEEN_SOURCES
    file.write_text(text)
    return run


def torch_as_module(folder: Path) -> list[str]:
    """clang-tidy cannot read g++'s precompiled header, but can keep the same as a module."""
    module_map = folder / "torch.modulemap"
    if not module_map.exists():  # Writing it again would outdate the module.
        module_map.write_text(f'module torch [system] {{ header "{TORCH_HEADERS}" export * }}\n')
    return [
        str(TORCH_HEADERS),
        "-fmodules",
        "-fno-implicit-module-maps",
        "-fmodules-validate-system-headers",
        f"-fmodule-map-file={module_map}",
        f"-fmodules-cache-path={folder / 'modules'}",
    ]


def write_commands(build: Path, folder: Path) -> list[Run]:
    """Write a compile command for each unit and for each source, and return the units."""
    module, entries, units = torch_as_module(folder), [], []
    for index, entry in enumerate(json.loads((build / "compile_commands.json").read_text())):
        words = [
            replacement
            for word in shlex.split(entry["command"])
            if word != entry["file"]
            for replacement in (module if word.endswith("/cmake_pch.hxx") else [word])
        ]
        files = [Path(entry["file"])]
        if files[0].parent.name == "Unity":
            files = list(map(Path, re.findall(r'#include "(.*)"', files[0].read_text())))
            words += [f"-iquote{parent}" for parent in sorted({file.parent for file in files})]
            units.append(join_sources(files, folder / f"unit_{index}.cpp"))
            files.append(units[-1].file)
        entries += [
            {"directory": entry["directory"], "file": file, "arguments": [*words, "-xc++", file]}
            for file in files
        ]
    (folder / "compile_commands.json").write_text(json.dumps(entries, default=str))
    return units


def git_files(*arguments: str) -> list[Path]:
    names = subprocess.check_output(("git", "-C", ROOT, *arguments), text=True).splitlines()
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def runs_for_all(units: list[Run]) -> list[Run]:
    joined = {source for unit in units for source in unit.sources}
    sources = git_files("ls-files", "--cached", "--others", "--exclude-standard", "*.cpp")
    changed = git_files("ls-files", "--others", "--exclude-standard")
    changed += git_files("diff", "--name-only", "HEAD")
    changed += git_files("log", "--name-only", "--format=", "--max-count=100")
    recent = [source for source in dict.fromkeys(changed) if source in joined]
    return [
        *sorted(units, key=lambda unit: -unit.file.stat().st_size),
        *(Run(source) for source in sources if source not in joined),
        *(Run(source, (ALONE,)) for source in recent[:RECENT_SOURCES]),
    ]


def main(build: str, jobs: str, *files: str) -> int:
    folder = Path(build, "dev", "tidy").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    units = write_commands(Path(build), folder)
    runs = [Run(Path(file)) for file in files] or runs_for_all(units)
    with ThreadPoolExecutor(int(jobs)) as pool:
        verdicts = list(pool.map(lambda run: run.is_clean(folder), runs))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
