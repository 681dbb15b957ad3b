"""An entry of `[tool.poetry.dependencies]`, as pip would have it."""

import re
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

_KEYS = {"version", "extras", "markers", "optional"}
_CONSTRAINT = re.compile(r"(?=\S)(\^|~(?!=)|[<>=!~]=?|)\s*([^\s,]+)")


def for_pip(name: str, entry: Any) -> str | None:
    """None if it takes more than a version, extras and markers, such as a path or a git URL."""
    table = {"version": entry} if isinstance(entry, str) else entry
    if not (isinstance(table, dict) and table.keys() <= _KEYS):
        return None
    constraints = _CONSTRAINT.findall(str(table.get("version", "*")))
    try:
        versions = ",".join(_specifier(*each) for each in constraints if each[1] != "*")
        extras = ",".join(table.get("extras", ()))
        markers = f"; {table['markers']}" if "markers" in table else ""
        return str(Requirement(f"{name}[{extras}]{versions}{markers}"))
    except (TypeError, ValueError):
        return None


def _specifier(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{operator if operator.strip('=') else '=='}{version}"
    parts = list(Version(version).release)
    if operator == "~":
        fixed = min(1, len(parts) - 1)
    else:
        fixed = next((index for index, part in enumerate(parts) if part), len(parts) - 1)
    limit = [*parts[:fixed], parts[fixed] + 1]
    return f">={version},<{'.'.join(map(str, limit))}"
