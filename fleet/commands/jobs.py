"""`jobs` and `logs`: Scrapyd's processes, and what they wrote."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from fleet.arguments import LogArguments
from fleet.context import Context
from fleet.errors import Exit, FleetError, UsageError
from fleet.jobs.history import JobSummary, describe_jobs, read_history
from fleet.jobs.log_reader import Filter, LogRecord
from fleet.jobs.logs import ErrorGroup, Query, Selection, group_errors
from fleet.jobs.logs import follow as follow_logs
from fleet.jobs.logs import tail as tail_logs
from fleet.results import Result, ResultOnHosts
from fleet.runs.lookup import find_run

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    name: str
    reachable: bool
    error: FleetError | None


@dataclass(frozen=True)
class Jobs(ResultOnHosts):
    jobs: list[JobSummary]
    older: int
    hosts: list[Source]
    redis: Source

    @property
    def exit(self) -> Exit:
        return Exit.across_hosts(source.reachable for source in (*self.hosts, self.redis))

    def _errors(self) -> Iterator[FleetError]:
        yield from filter(None, [self.redis.error, *super()._errors()])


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


class Logs(Result, Generic[T]):
    """Entries are read as this is iterated, so `exit` is final only after that."""

    def __init__(self, selection: Selection, entries: Iterator[T]) -> None:
        self._selection, self._entries = selection, entries

    def __iter__(self) -> Iterator[T]:
        return self._entries

    @property
    def exit(self) -> Exit:
        return self._selection.exit

    def _errors(self) -> Iterator[FleetError]:
        unread = ", ".join(self._selection.errors) or "any job"
        yield FleetError(f"The logs of {unread} could not be read.", "See `fleet jobs`.")


def read_logs(
    fleet: Context, spider: str | None, given: LogArguments, *, errors: bool
) -> Logs[LogRecord] | Logs[ErrorGroup]:
    if errors and given["follow"]:
        raise UsageError("--errors can't be followed.", "Use `fleet logs -f --level error`.")
    wanted = Filter.parse(given["level"] or ("ERROR" if errors else None), given["grep"])
    run = None if given["run"] is None else find_run(fleet, spider, given["run"])
    spider, bound = run.spider if run else spider, given["scan_mb"] * 1_000_000
    selection = Selection(fleet, Query(spider, given["job"], given["all"], wanted, bound, run))
    if errors:
        return Logs(selection, _error_groups(selection, given["lines"]))
    return Logs(selection, _records(selection, given["lines"], follow=given["follow"]))


def _records(selection: Selection, count: int, *, follow: bool) -> Iterator[LogRecord]:
    records, wanted = tail_logs(selection, count, to_follow=follow), selection.query.wanted
    yield from records
    if follow:
        yield from follow_logs(selection)
    elif count and not records and (wanted.level or wanted.pattern):
        selection.tell_none_found("Nothing matches")


def _error_groups(selection: Selection, count: int) -> Iterator[ErrorGroup]:
    groups = group_errors(selection)
    yield from groups[:count]
    if left := len(groups[count:]):
        kinds = "kind" if left == 1 else "kinds"
        selection.fleet.listener.tell(f"{left:,} rarer {kinds} of error not shown (see -n).")
    elif not groups:
        selection.tell_none_found("No errors")
