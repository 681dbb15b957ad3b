"""What a check finds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

# A problem stops a crawl or puts it in danger now. A warning may, later.
Severity = Literal["problem", "warning"]


@dataclass(frozen=True)
class Finding:
    severity: Severity
    check: str
    subject: str
    cause: str
    fix: str


Findings = Iterator[Finding]


def problem_if(is_serious: object) -> Severity:
    return "problem" if is_serious else "warning"
