"""List the jobs that run, and how the latest ones ended."""

from dataclasses import dataclass

from fleet.context import Context
from fleet.errors import Exit, FleetError
from fleet.jobs.history import JobSummary, describe_jobs, read_history
from fleet.results import Result


@dataclass(frozen=True)
class Source:
    name: str
    reachable: bool
    error: FleetError | None


@dataclass(frozen=True)
class Jobs(Result):
    jobs: list[JobSummary]
    older: int
    hosts: list[Source]
    redis: Source

    @property
    def exit(self) -> Exit:
        return Exit.across_hosts(source.reachable for source in (*self.hosts, self.redis))


def list_jobs(fleet: Context, spider: str | None, limit: int) -> Jobs:
    """All pending and running jobs, and then the `limit` that ended last."""
    history = read_history(fleet, spider)
    known = history.jobs_of(spider)
    live = sorted(
        (j for j in known if j.live), key=lambda j: (j.status.state, j.spider, j.host or "")
    )
    ended = sorted((j for j in known if not j.live), key=lambda j: -history.span(j)[1])
    redis_error = history.redis_error
    return Jobs(
        jobs=describe_jobs(fleet, history, live + ended[:limit]),
        older=len(ended[limit:]),
        hosts=[Source(name, error is None, error) for name, error in history.hosts.items()],
        redis=Source(fleet.inventory.redis.address, redis_error is None, redis_error),
    )
