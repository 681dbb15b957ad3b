"""Finding the job that an operator means."""

import re
from collections.abc import Iterable

from fleet.errors import UsageError

_SHOWN = 5


def short_id(job: str) -> str:
    """Scrapyd's own ids are UUIDs that end in the host's MAC address, so their start tells."""
    return job[:8] if re.fullmatch(r"[0-9a-f]{32}", job) else job[-8:]


def match_job(typed: str, ids: Iterable[str]) -> str:
    """The id that is `typed`, or the only one that ends with it or is shown as it."""
    fitting = (job for job in ids if job.endswith(typed) or short_id(job) == typed)
    matches = sorted(set(fitting)) if typed else []
    if typed in matches:
        return typed
    if not matches:
        raise UsageError(f"There is no job '{typed}'.", "`fleet jobs` lists them.")
    if len(matches) > 1:
        listed = ", ".join(matches[:_SHOWN]) + ", ..." * (len(matches) > _SHOWN)
        raise UsageError(
            f"{len(matches)} jobs end with '{typed}': {listed}.", "Give more of the id."
        )
    return matches[0]
