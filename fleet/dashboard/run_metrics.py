"""Which runs and fields get metrics. Arguments and field names can be anything, so both are cut."""

import shlex

from fleet.dashboard.run_history import Arguments, RunHistory
from fleet.dashboard.runs import in_detail
from fleet.names import fingerprint
from fleet.runs.report import RunStatus, shown_args

ARGUMENT_SETS = 10
FIELDS = 50
_LABEL_CHARACTERS = 100


def measured(history: RunHistory, spider: str) -> list[RunStatus]:
    """For each of the latest sets of arguments, the last run that ended and the one running."""

    def latest(arguments: dict[str, Arguments]) -> list[str]:
        by_label: dict[str, str] = {}
        for run_id, args in arguments.items():
            by_label.setdefault(args_label(shown_args(history.snapshot.fleet, args)), run_id)
            if len(by_label) == ARGUMENT_SETS:
                break
        return list(by_label.values())

    running = {r.id: r.args for r in reversed(history.going(spider)) if r.outcome == "running"}
    ended = [run for run in history.get(latest(history.arguments(spider))) if not run.is_going]
    return in_detail(history, [*ended, *history.get(latest(running))])


def args_label(args: Arguments) -> str:
    text = " ".join(f"{name}={shlex.quote(value)}" for name, value in sorted(args.items()))
    return short(text)


def coverage(run: RunStatus) -> list[tuple[str, float]]:
    """Those that are checked come first, then the least nested. One that has vanished is 0."""
    checked = {c.name.removeprefix("filled.") for c in run.checks if c.name.startswith("filled.")}
    names = {*run.fields, *run.previous_fields, *checked} if run.fields else set()
    first = sorted(names, key=lambda name: (name not in checked, name.count("."), name))
    return [(short(name), run.fields.get(name, 0)) for name in first[:FIELDS]]


def short(text: str) -> str:
    """Texts that differ stay different. Half of a surrogate pair could not be sent."""
    text = text.encode(errors="backslashreplace").decode()
    if len(text) <= _LABEL_CHARACTERS:
        return text
    return f"{text[:_LABEL_CHARACTERS]}…{fingerprint(text)[:8]}"
