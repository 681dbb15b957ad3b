"""Checks of the storage for pages and files."""

from fleet.findings.evidence import Evidence, Findings, problem
from fleet.results import Finding
from fleet.storage import name_of


def unusable(evidence: Evidence) -> Findings:
    """Storage can't be used from here or from a host, or is not shared. It is a problem."""
    for subject, cause in evidence.storage_errors.items():
        fix = "Check [storage]. Until then, no page is kept and files stay on the hosts."
        yield problem(cause, fix, subject)


def left_behind(evidence: Evidence) -> Findings:
    """Pages or files are still where `[storage] url` used to point."""
    for place, size in evidence.storage_elsewhere.items():
        cause = f"{max(size / 1e6, 0.1):,.1f} MB are still in {name_of(place)}."
        fix = "They go as their runs are pruned, if that place can be reached from here."
        yield Finding("note", "", "storage", cause, fix)
