"""Files that add ops and implementations to a job that does not import them."""

import importlib.util
import os
import sys
from pathlib import Path

from _simmer_autoload import warn
from simmer import _core


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Import a Python file, or load a shared library and call its simmer_plugin()."""
    file = Path(path).absolute()
    if not file.is_file():
        raise FileNotFoundError(f"the plug-in {file} does not exist")
    if file.suffix != ".py":
        if _core.is_present:
            _core.call("load_plugin", str(file))
        return
    # Under its own name if that is free, so that an import does not run it again.
    name = file.stem
    while name in sys.modules:
        name += "_"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # for its helpers
    spec.loader.exec_module(module)


def load_from_environment() -> None:
    """The Python files of SIMMER_PLUGINS; the core loads the others. A failure costs a warning."""
    paths = os.path.expandvars(os.environ.get("SIMMER_PLUGINS", "").strip(" \t\r\n\"'"))
    for path in map(str.strip, paths.split(":")):
        try:
            if path.endswith(".py"):
                load_plugin(Path(path).expanduser())
        except Exception as error:
            warn(f"SIMMER_PLUGINS: cannot load {path}: {error!r}")
