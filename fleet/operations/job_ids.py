"""Finding the job that an operator means."""

from collections.abc import Iterable

from fleet.errors import UsageError

_SHOWN = 5


def match_job(typed: str, ids: Iterable[str]) -> str:
    """The id that is `typed`, or the only one that ends with it: narrow tables show endings."""
    matches = sorted({job for job in ids if typed and job.endswith(typed)})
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
