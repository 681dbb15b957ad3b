"""Failures, each with its next step, and the exit statuses they lead to."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum
from typing import Any


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    PARTIAL = 3
    TIMEOUT = 4
    CHECK_FAILED = 5
    INTERRUPTED = 130

    @classmethod
    def across_hosts(cls, successes: Iterable[bool]) -> "Exit":
        outcomes = set(successes)
        if False not in outcomes:
            return cls.OK
        return cls.PARTIAL if True in outcomes else cls.FAILED


class FleetError(Exception):
    """Something went wrong: `cause` says what, and `next_step` what to do about it."""

    exit = Exit.FAILED

    def __init__(self, cause: str, next_step: str = "") -> None:
        super().__init__(f"{cause} {next_step}".strip())
        self.cause = cause
        self.next_step = next_step

    @property
    def details(self) -> dict[str, Any]:
        """Further fields for --json."""
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would call __init__ with the message, which subclasses don't take.
        return _blank_error, (type(self), *self.args), vars(self)


def _blank_error(kind: type[FleetError], *args: object) -> FleetError:
    return kind.__new__(kind, *args)


class UsageError(FleetError):
    """Bad usage, inventory or input. Raised only while nothing has been changed."""

    exit = Exit.USAGE


class StoreError(FleetError):
    """Redis could not be reached, or refused a command."""


class LockedError(FleetError):
    """Someone else is changing the project, or draining the same items."""


def suggest(typed: str, valid: Iterable[str]) -> str:
    """The next step after a misspelled name: the nearest valid one, or else the choices."""
    by_lowercase = {name.lower(): name for name in sorted(valid)}
    word = typed.lower()
    # A name that was cut short or added to beats one that is only roughly alike.
    related = [name for name in by_lowercase if name.startswith(word) or word.startswith(name)]
    for names, cutoff in ((by_lowercase, 0.8), (related, 0.55), (by_lowercase, 0.55)):
        if nearest := get_close_matches(word, names, n=1, cutoff=cutoff):
            return f"Did you mean '{by_lowercase[nearest[0]]}'?"
    if not by_lowercase:
        return "There are none to choose from."
    return f"Choose from: {', '.join(by_lowercase.values())}."
