"""Whether a package is installed at a supported version, without importing it."""

import importlib.metadata
import operator
import re

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_BOUND = rf"({'|'.join(_COMPARISONS)})(\d+(?:\.\d+)*)"


def _release(version: str) -> tuple[int, ...]:
    """The leading numbers, without trailing zeros: 0.6.0rc1 counts as 0.6."""
    digits = re.match(r"[\d.]*", version)
    numbers = [int(part) for part in (digits[0] if digits else "").split(".") if part]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    return tuple(numbers)


def check(requirement: str) -> tuple[str, str]:
    """Return the installed version, and why it will not do, which is empty if it will."""
    text = requirement.replace(" ", "")
    match = re.fullmatch(rf"(\w[\w.-]*)({_BOUND}(,{_BOUND})*)?", text)
    if match is None:
        raise ValueError(f"requires={requirement!r} is not valid; expected as in 'name>=1.2,<2'")
    try:
        version = importlib.metadata.version(match[1])
    except importlib.metadata.PackageNotFoundError:
        return "", f"it needs {text}, which is not installed"
    for sign, bound in re.findall(_BOUND, text):
        if not _COMPARISONS[sign](_release(version), _release(bound)):
            return version, f"it needs {text}, and {version} is installed"
    return version, ""
