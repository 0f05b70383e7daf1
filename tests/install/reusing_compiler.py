"""A compiler launcher that takes an object from the checkout's build if it would come out the same.

It would if the options are the same apart from paths, and so is the text of each file that went
into it. So a test can build all of Simmer again, optimised, and compile only what differs. ccache
cannot: pip and FetchContent build in other folders, whose names are part of the precompiled header.

usage: reusing_compiler.py NOTES COMPILER ARGUMENT...
"""

import filecmp
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

SYSTEM_HEADERS = "/usr/include/"


class Command:
    def __init__(self, words):
        self.options, self.folders, paths = [os.path.realpath(words[0])], [], {}
        rest = iter(words[1:])
        for word in rest:
            if word == "-isystem" or word.startswith("-I"):
                folder = next(rest) if word == "-isystem" else word[2:]
                self.folders.append(os.path.normpath(folder) + "/")
            elif word in ("-c", "-o", "-include", "-MT", "-MF"):
                paths[word] = next(rest)
            elif word != "-MD":
                self.options.append(word)
        self.options.sort()
        self.folders.append(SYSTEM_HEADERS)
        self.source, self.output = Path(paths["-c"]), paths["-o"]
        # What CMake writes for a unit or a precompiled header only includes files by whole paths.
        self.lists = [paths["-include"]] if "-include" in paths else []
        self.lists += [self.source] if self.source.parent.name == "Unity" else []
        # The target and the source within it, wherever the build has put them.
        self.name = self.output.rpartition("CMakeFiles/")[2].replace("/", "-")

    def sources(self):
        texts = (Path(file).read_text() for file in self.lists)
        listed = [Path(name) for text in texts for name in re.findall(r'#include "(.*)"', text)]
        return [*listed, self.source]


def take_notes(build, notes):
    """Notes how each object of the build was made, and returns the variables for another build."""
    notes.mkdir()
    if (build / "build.ninja").exists():
        listing = subprocess.check_output(("ninja", "-C", build, "-t", "deps"), text=True)
        blocks = (block.splitlines() for block in listing.split("\n\n"))
        inputs = {lines[0].partition(":")[0]: lines[1:] for lines in blocks if lines}
        for entry in json.loads((build / "compile_commands.json").read_text()):
            words = shlex.split(entry["command"])
            made = Command(words)
            if made.output in inputs:
                files = [str(build / line.strip()) for line in inputs[made.output]]
                note = {"words": words, "object": str(build / made.output), "inputs": files}
                (notes / made.name).write_text(json.dumps(note))
    launcher = sys.executable, "-I", "-S", __file__, notes
    return {"CMAKE_CXX_COMPILER_LAUNCHER": ";".join(map(str, launcher))}


def logged(notes):
    """For each object that was asked for: its name, its options and whether it was reused."""
    return [json.loads(line) for line in (notes / "log").read_text().splitlines()]


def counterpart(file, made, wanted, source_folders):
    """The file that the wanted compilation would read in place of this one, if any."""
    folder, name = os.path.split(file)
    if folder in source_folders:
        return f"{source_folders[folder]}/{name}"
    holder = max(filter(file.startswith, made.folders), key=len, default=None)
    if holder is None:
        return file  # the compiler's own
    places = (folder + file.removeprefix(holder) for folder in wanted.folders)
    return next(filter(os.path.exists, places), None)


def reusable_object(notes, wanted):
    if not (notes / wanted.name).exists():
        return None
    note = json.loads((notes / wanted.name).read_text())
    made, product = Command(note["words"]), Path(note["object"])
    if made.options != wanted.options or not product.exists():
        return None
    ours, theirs = made.sources(), wanted.sources()
    if [file.name for file in ours] != [file.name for file in theirs]:
        return None
    folders = {str(one.parent): other.parent for one, other in zip(ours, theirs, strict=True)}
    lists, built = set(map(str, made.lists)), product.stat().st_mtime_ns
    for file in note["inputs"]:
        try:
            if Path(file).stat().st_mtime_ns > built:
                return None
            if file in lists or "/cmake_pch." in file:
                continue
            other = counterpart(file, made, wanted, folders)
            if other is None or not filecmp.cmp(file, other):
                return None
        except FileNotFoundError:
            return None
    return product


def main(notes, words):
    wanted = Command(words)
    product = reusable_object(notes, wanted)
    with (notes / "log").open("a") as log:
        entry = {"name": wanted.name, "options": wanted.options, "reused": product is not None}
        log.write(json.dumps(entry) + "\n")
    if product is None:
        os.execvp(words[0], words)
    shutil.copyfile(product, wanted.output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
