"""The version, from the metadata that every kind of installation has beside this package."""

from importlib import metadata
from pathlib import Path

_found = metadata.distributions(name="simmer", path=[str(Path(__file__).resolve().parents[1])])
__version__: str = next((each.version for each in _found), "unknown")
