"""What a command's result has besides its fields, and its JSON, the same wherever it is shown."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, Protocol, Self

from fleet.errors import Exit, FleetError, StoreError

# A problem stops a crawl or endangers it now. A warning may, later. A note needs no action.
Severity = Literal["problem", "warning", "note"]


@dataclass(frozen=True)
class Finding:
    """Something that a check, or the supervisor, has noticed. `check` is its code."""

    severity: Severity
    check: str
    subject: str
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.cause} {self.fix}".rstrip()


def as_warnings(findings: Iterable[Finding]) -> list[str]:
    return [str(finding) for finding in findings if finding.severity != "note"]


class Data:
    def to_dict(self) -> dict[str, Any]:
        """What --json prints."""
        return dict(json.loads(to_json(self)))


class Result(Data):
    @property
    def exit(self) -> Exit:
        """The status with which the command line would exit."""
        return Exit.OK

    def check(self) -> Self:
        """Raise a FleetError unless the command wholly succeeded."""
        if self.exit is Exit.OK:
            return self
        errors = list(self._errors())
        steps = dict.fromkeys(error.next_step for error in errors if error.next_step)
        kind = StoreError if any(isinstance(error, StoreError) for error in errors) else FleetError
        failure = kind(
            "\n".join(error.cause for error in errors),
            " ".join(steps) or "`fleet doctor` checks the hosts and Redis.",
        )
        failure.exit = self.exit
        raise failure

    def _errors(self) -> Iterator[FleetError]:
        """Why `exit` is not 0."""
        yield from ()


class HostResult(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def error(self) -> FleetError | None: ...


class ResultOnHosts(Result):
    """A host that fails does not undo the work on the others, so its error is in its row."""

    hosts: Sequence[HostResult]

    def _errors(self) -> Iterator[FleetError]:
        for host in self.hosts:
            if host.error:
                yield FleetError(f"{host.name}: {host.error.cause}", host.error.next_step)


def values_of(kind: Any, source: object) -> dict[str, Any]:
    """What `source` has in the fields of a dataclass that it shares with another."""
    return {field.name: getattr(source, field.name) for field in fields(kind)}


def to_json(result: object, indent: int | None = None) -> str:
    return json.dumps(result, default=_as_json, indent=indent)


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        # As in the constructor, so that what a result is about comes before its inherited totals.
        in_order = sorted(fields(value), key=lambda field: bool(field.kw_only))
        return {field.name: getattr(value, field.name) for field in in_order}
    return str(value)
