"""Read the workers' logs: merged by time, followed, or grouped by error."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from fleet.errors import Exit, FleetError
from fleet.jobs.log_reader import LogRecord
from fleet.jobs.logs import ErrorGroup, Selection, group_errors
from fleet.jobs.logs import follow as follow_logs
from fleet.jobs.logs import tail as tail_logs
from fleet.results import Result

T = TypeVar("T")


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


def read_records(selection: Selection, count: int, *, follow: bool) -> Iterator[LogRecord]:
    records, wanted = tail_logs(selection, count, to_follow=follow), selection.query.wanted
    yield from records
    if follow:
        yield from follow_logs(selection)
    elif count and not records and (wanted.level or wanted.pattern):
        selection.tell_none_found("Nothing matches")


def read_errors(selection: Selection, count: int) -> Iterator[ErrorGroup]:
    groups = group_errors(selection)
    yield from groups[:count]
    if left := len(groups[count:]):
        kinds = "kind" if left == 1 else "kinds"
        selection.fleet.operator.tell(f"{left:,} rarer {kinds} of error not shown (see -n).")
    elif not groups:
        selection.tell_none_found("No errors")
