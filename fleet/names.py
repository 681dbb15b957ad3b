"""The names of releases, of their uploads, and of jobs.

    release   1798200000-3f9a1c27be                epoch seconds, and a hash of the project's files
    version   1798200000-3f9a1c27be-5d0e7a91b4c6   on a host, with hashes of secrets and worker code
    job       1798200000-3f9a1c27be-c81f02d4       as Scrapyd doesn't tell a job's version

The last part of a job's name begins with "probe" for a probe, and with "run" and the run's id for
a worker of a run. Scrapyd's listing alone then tells them from a crawl's workers.

Scrapyd takes the last name in sort order for the latest. Epoch seconds sort rightly as text, and
also against the plain epoch seconds that `scrapyd-deploy` uses.
"""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping

from fleet.errors import UsageError

_RELEASE = re.compile(r"(\d{10}-[0-9a-f]{10})(-[0-9a-z]+)?")
_TRIAL = "0" * 10
_RUN_JOB = re.compile(r"\d{10}-[0-9a-f]{10}-run([0-9a-f]{8})[0-9a-f]{8}")
_LISTED_MATCHES = 5


def new_release_name(digest: str, now: float, earlier: Iterable[str]) -> str:
    """A name that sorts after the earlier ones, even within one second."""
    epochs = [int(name[:10]) for name in earlier if release_of(name)]
    return f"{max(int(now), max(epochs, default=0) + 1)}-{digest}"


def new_trial_name() -> str:
    """Like a release's, but it sorts before them all, so Scrapyd never takes it for the latest."""
    return f"{_TRIAL}-{secrets.token_hex(5)}"


def is_trial(name: str) -> bool:
    return name.startswith(f"{_TRIAL}-")


def release_of(name: str) -> str | None:
    """The release in a version's or a job's name. None if fleet did not make that name."""
    match = _RELEASE.fullmatch(name)
    return match[1] if match else None


def new_job_id(version: str, *, probe: bool = False, run: str | None = None) -> str:
    kind = "probe" if probe else f"run{run}" if run else ""
    return f"{release_of(version)}-{kind}{secrets.token_hex(4)}"


def new_run_id() -> str:
    return secrets.token_hex(4)


def run_of(job_id: str) -> str | None:
    match = _RUN_JOB.fullmatch(job_id)
    return match[1] if match else None


def selector(spider: str, run: str | None) -> str:
    """What names a crawl on the command line."""
    return f"--run {run}" if run else spider


def is_probe(job_id: str) -> bool:
    return release_of(job_id) is not None and "-probe" in job_id


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def series_name(spider: str, args_as_written: Mapping[str, str]) -> str:
    return fingerprint([spider, args_as_written])[:16]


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
        listed = ", ".join(matches[:_LISTED_MATCHES]) + ", ..." * (len(matches) > _LISTED_MATCHES)
        raise UsageError(
            f"{len(matches)} jobs end with '{typed}': {listed}.", "Give more of the id."
        )
    return matches[0]
