"""From a project's requirements to the packages for each kind of host, through uv.

`find_requirements` reads what the project asks for, `resolve` makes a `Lock` of that, and `fetch`
makes the archive of a lock's packages for one `Platform`.
"""

from fleet.packages.archive import fetch, provides
from fleet.packages.lock import Lock
from fleet.packages.platforms import Platform
from fleet.packages.requirements import Requirements, find_requirements
from fleet.packages.resolution import resolve

__all__ = ["Lock", "Platform", "Requirements", "fetch", "find_requirements", "provides", "resolve"]
