"""Finds the ops of `simmer.ops` by their files, and loads each when it is first asked for."""

import functools
import importlib
import os
from pathlib import Path
from typing import Any

import torch

from simmer import _core

#: Before the name of an op whose own name belongs to another.
PREFIX = "ops_"


@functools.cache
def families() -> dict[str, str]:
    """The folder of each op."""
    files = Path(__file__).with_name("ops").glob("[!_]*/[!_]*.py")
    return {file.stem: file.parent.name for file in sorted(files)}


def _module_of(name: str) -> Any:
    return importlib.import_module(f"simmer.ops.{families()[name]}.{name}")


def load(name: str) -> Any:
    return getattr(_module_of(name), name)


def description_of(name: str) -> Any:
    """The op itself, or the NativeOp behind a function that calls the core."""
    return getattr(_module_of(name), "NATIVE", None) or load(name)


def is_taken(name: str) -> bool:
    """Whether the name means an op of ATen's, of the core's or of the user's."""
    if hasattr(torch.ops.aten, name):
        return True
    try:
        _core.call("describe", name, False)
    except (ValueError, RuntimeError):
        return False
    return True


def resolve(name: str) -> str:
    """The tuner's name for an op. The catalogue has the last claim to one without the prefix."""
    bare = name.removeprefix(PREFIX)
    if bare not in families() or is_taken(name):
        return name
    return str(getattr(load(bare), "name", name))


def load_forced() -> None:
    """So that SIMMER_FORCE's names are known even if the job never calls those ops."""
    for pair in os.environ.get("SIMMER_FORCE", "").split(","):
        if name := pair.partition("=")[0].strip(" \t\r\n\"'"):
            resolve(name)
