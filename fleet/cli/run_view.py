"""Runs as text: their tables, live and at their end, with their coverage and their checks."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from textwrap import fill, indent

from rich.cells import set_cell_size
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from fleet.cli.terminal import Terminal
from fleet.cli.text import (
    WIDE,
    Cell,
    Lines,
    counted,
    duration,
    note,
    number,
    plain,
    size,
    table,
    warning,
)
from fleet.egg.contents import some_of
from fleet.runs.report import RunStatus, counted_changes, grouped_by_reason, some_labels
from fleet.runs.verdict import figure, percent
from fleet.store.project.runs import Check

OUTCOME_STYLES = {
    "queued": "dim",
    "running": "green",
    "done": "cyan",
    "page limit": "cyan",
    "rejected": "bold red",
    "failed": "bold red",
    "stopped": "yellow",
}
# In place of a 0, which is easily missed among other figures.
NO_ITEMS = plain("NONE", "bold yellow")
# More than this many are summed up, and not listed.
MANY_RUNS = 15
_SUMMED_REASONS, _SUMMED_WARNINGS = 4, 2
_LOG_SECONDS = 30
# The live table's summary, its header and its rule, and the cursor's line.
_FRAME_LINES = 4
_LISTED = 10
# A shorter run's warnings can wait for its end.
_LONG_SECONDS = 15
# A fall of this much is picked out.
_NOTABLE = 0.1
_RESULTS = {True: ("passed", "green"), False: ("missed", "bold red"), None: ("not judged", "dim")}


def runs_table(runs: Sequence[RunStatus], width: int, *, history: bool = False) -> Table:
    """The `history` has when each began and how its items changed. Otherwise it has the hosts."""
    wide = width >= WIDE
    columns: dict[str, Callable[[RunStatus], Cell]] = {
        "Run": lambda run: run.id,
        "Spider": _Label,
        "Outcome": outcome,
        "Host": lambda run: run.hosts[0] if len(run.hosts) == 1 else _count_of_hosts(run),
        "Started": lambda run: started(run, "%b %d %H:%M" if wide else None),
        ">Time": lambda run: "" if run.seconds is None else duration(run.seconds),
        ">Pages": lambda run: _figure(run, run.pages),
        ">Same": lambda run: _figure(run, run.unchanged_pages) if run.builds_on else "",
        ">Saved": lambda run: size(run.saved_bytes) if run.builds_on else "",
        ">Items": lambda run: NO_ITEMS if run.is_empty else _figure(run, run.items),
        ">Change": change,
        ">+/~/-": change_counts,
        ">Failed": lambda run: _figure(run, run.failed),
    }
    left_out = ["Host"] * (not wide) if history else ["Started", ">Change"]
    if not any(map(change_counts, runs)):
        left_out.append(">+/~/-")
    elif not wide:
        left_out += [">Change", "Host"]
    if not (wide and history and any(run.builds_on for run in runs)):
        left_out += [">Same", ">Saved"]
    shown = {header: cell for header, cell in columns.items() if header not in left_out}
    rows = ([cell(run) for cell in shown.values()] for run in runs)
    return table(list(shown), rows, unwrapped=("Run", "Outcome", "Started"), compact=not wide)


def outcome(run: RunStatus) -> Text:
    again = f" #{run.attempts}" if run.attempts > 1 else ""
    if run.repaired_by and run.verdict in ("failed", "rejected"):
        return plain(f"repaired{again}", OUTCOME_STYLES["stopped"])
    if run.broken and run.verdict not in ("failed", "rejected"):
        return plain(f"lost data{again}", OUTCOME_STYLES["failed"])
    return plain(run.verdict + again, OUTCOME_STYLES[run.verdict])


def started(run: RunStatus, form: str | None = None) -> str:
    """Without a `form`, the time of day if it was today, and otherwise the date."""
    if run.started_at is None:
        return ""
    began = time.localtime(run.started_at)
    return time.strftime(form or ("%H:%M" if began[:3] == time.localtime()[:3] else "%b %d"), began)


def change(run: RunStatus) -> str:
    if not run.items_change:
        return "" if run.items_change is None else "0"
    return "+-"[run.items_change < 0] + number(abs(run.items_change), compact=True)


def change_counts(run: RunStatus) -> str:
    if not (run.changes and run.changes.is_published):
        return ""
    counts = {"+": run.changes.added, "~": run.changes.changed, "-": run.changes.removed}
    return " ".join(sign + number(count, compact=True) for sign, count in counts.items())


def changes_of(run: RunStatus) -> Iterator[str]:
    """What it has published, and why that may be less than one would think."""
    if not ((changes := run.changes) and changes.is_published):
        return
    yield f"{counted_changes([changes])}, in {changes.output}."
    if changes.late:
        yield "A later run had published its changes first, so this one can't change or remove."
    if changes.unconfirmed:
        missed = counted(changes.unconfirmed, "earlier item")
        yield f"{missed} not found, and not removed: the run did not see all pages."


def tally(runs: Sequence[RunStatus]) -> str:
    counts = Counter(run.verdict for run in runs)
    return ", ".join(f"{counts[name]:,} {name}" for name in OUTCOME_STYLES if name in counts)


def broken_list(runs: Sequence[RunStatus], width: int) -> Lines:
    """Every one, under its reason. In a large group, only the first has a row."""
    for group in grouped_by_reason(runs):
        is_large = len(group) > _LISTED
        by_words: dict[str | None, list[RunStatus]] = defaultdict(list)
        for run in group:
            by_words[run.reason].append(run)
        for part in [group] if is_large else by_words.values():
            count = f"{len(part):,} runs: " * (len(part) > 1)
            yield plain(f"{count}{part[0].reason}", "red")
            for run in part[:1] if is_large else part:
                when = f"  {started(run, '%b %d %H:%M')}".rstrip()
                yield plain(f"  {run.id}  {run.label}  ") + outcome(run) + note(when)
            if is_large:
                others = ", ".join(sorted(run.label for run in part[1:]))
                yield plain(indent(fill(f"and {others}", width - 2, break_on_hyphens=False), "  "))
    yield Text()


def broken_summary(runs: Sequence[RunStatus], width: int, most: int) -> Iterator[Text]:
    """Two lines for each of the `most` common reasons, and one for the rest."""
    groups = grouped_by_reason(runs)
    for group in groups[:most]:
        yield plain(f"Broken: {some_labels(group, width - len('Broken: '))}", "bold red")
        yield plain(f"  {_cut(group[0].reason or '', width - 2)}", "red")
    if others := sum(map(len, groups[most:])):
        yield plain(f"{others:,} more broke for other reasons.", "red")


def _summary(runs: Sequence[RunStatus], width: int) -> Lines:
    """With what `ended_runs` adds, it fits a screen of 24 lines."""
    yield from broken_summary(runs, width, _SUMMED_REASONS)
    unwritten = [r for r in runs if r.owes_output and not (r.is_going or r.broken)]
    lists = {
        "Not written": unwritten,
        "No items": [run for run in runs if run.is_empty],
        "Some pages failed": [run for run in runs if run.is_done and run.failed],
    }
    for title, having in lists.items():
        if having:
            yield warning(f"{title}: {some_labels(having, width - len(title) - 2)}")
    warned = Counter(finding.check for run in runs for finding in run.findings)
    for code, _ in warned.most_common(_SUMMED_WARNINGS):
        having = [run for run in runs if any(f.check == code for f in run.findings)]
        first = next(finding for finding in having[0].findings if finding.check == code)
        whose = f"{counted(len(having), 'run')}, such as {having[0].id}"
        yield warning(_cut(f"{whose}: {first}", width))
    if any(run.broken for run in runs):
        yield "`fleet runs --broken` lists what broke, and `fleet run --broken` repeats it."
    if warned or unwritten:
        yield "`fleet runs --run ID` says more of any run."


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def ended_runs(runs: Sequence[RunStatus], width: int) -> Lines:
    is_many = len(runs) > MANY_RUNS
    if is_many:
        yield from _summary(runs, width)
    else:
        yield runs_table(runs, width)
        yield from notes(runs)
    listed = 1 if is_many else _LISTED
    written = [run for run in runs if run.is_written and run.output and not run.rejected]
    written = [run for run in written if run.items is not None]
    for run in written if len(written) <= listed else ():
        keyed = f", keeping one record for each {run.key}" if run.key else ""
        yield f"Wrote {counted((run.items or 0) - run.refused, 'item')} to {run.output}{keyed}."
    if len(written) > listed:
        items = sum((run.items or 0) - run.refused for run in written)
        yield f"Wrote {counted(items, 'item')} of {len(written):,} runs. --json lists each output."
    published = [run.changes for run in runs if run.changes and run.changes.is_published]
    for run in runs if len(published) <= listed else ():
        if told := " ".join(changes_of(run)):
            yield f"Changes: {told}"
    if len(published) > listed:
        yield f"Changes of {len(published):,} runs: {counted_changes(published)}."
    if building := [run for run in runs if run.builds_on and run.pages]:
        yield f"Unchanged: {savings(building)}."
        if sites := sorted({site for run in building for site in run.distrusted}):
            yield f"Not trusted, and so fetched in full: {some_of(sites)}."
    yield from repeats(sum(run.repeated for run in runs))
    if kept := [run for run in runs if run.kept_items and not (run.is_going or run.changes)]:
        which = kept[0].id if len(kept) == 1 else "ID"
        yield f"The items are in Redis. Export them with `fleet items --run {which} -o FILE`."
    feeds = [feed for run in runs for feed in run.feeds]
    yield from (f"Its feed is on {feed}" for feed in feeds if len(feeds) <= listed)
    yield from _files(runs, listed)
    if len(runs) > 1:
        yield f"{len(runs):,} runs: {tally(runs)}."


def savings(runs: Sequence[RunStatus]) -> str:
    unchanged, pages = sum(run.unchanged_pages for run in runs), sum(run.pages or 0 for run in runs)
    saved = size(sum(run.saved_bytes for run in runs))
    return f"{unchanged:,} of {counted(pages, 'page')}, with {saved} saved"


def _files(runs: Sequence[RunStatus], listed: int) -> Iterator[str]:
    if folders := sorted({folder for run in runs if not run.files_left for folder in run.files_in}):
        yield f"Downloaded files are in {some_of(folders)}."
    waiting = {run.id: run.files_left for run in runs if run.files_left and not run.files_in}
    if waiting:
        files = counted(sum(left.count for left in waiting.values()), "downloaded file")
        which = next(iter(waiting)) if len(waiting) == 1 else "ID"
        yield f"Get {files} with `fleet items --run {which} --files DIR`."
    yield from (left.where for left in waiting.values() if len(waiting) <= listed)


def notes(runs: Sequence[RunStatus]) -> Iterator[Text]:
    """What went wrong, and each warning once for all the runs that have it."""
    problems = [problem for run in runs if (problem := run.problem)]
    for problem in problems[:_LISTED]:
        yield plain(problem.cause, "red")
        if problem.next_step:
            yield plain(f"  {problem.next_step}")
    if more := len(problems[_LISTED:]):
        yield plain(f"{more:,} more did not end well. `fleet runs --run ID` says why.", "red")
    by_text: dict[str, list[RunStatus]] = defaultdict(list)
    for run in runs:
        is_judged = run.is_done or run.rejected
        failures = [f"Some pages failed. See `fleet failed --run {run.id}`."] * bool(run.failed)
        remarks = filter(None, [run.detail, *failures]) if is_judged else ()
        for text in (*remarks, *run.warnings):
            by_text[text].append(run)
    for text, having in list(by_text.items())[:_LISTED]:
        who = having[0].label if len(having) == 1 else f"{len(having):,} runs"
        yield warning(f"{who}: {text}")
    if len(by_text) > _LISTED:
        yield warning("`fleet runs --run ID` has each run's further warnings.")


def live_warnings(runs: Sequence[RunStatus]) -> Iterator[Text]:
    for run in runs:
        yield from (warning(f"{run.id}: {text}") for text in run.warnings if run.is_going)


class RunProgress:
    """A live table on a terminal. Anything else gets a line when a run begins or ends.

    Of many runs, only those that break get a line, and now and then one says how all of them stand.
    """

    def __init__(self, terminal: Terminal) -> None:
        self._terminal = terminal
        self._told: dict[str, tuple[str, int]] = {}
        self._warned: dict[str, set[str]] = defaultdict(set)
        self._next_line = 0.0

    def __call__(self, runs: list[RunStatus]) -> None:
        console = self._terminal.err
        self._warn(runs)
        if console.is_terminal:
            self._terminal.show_live(live_view(runs, console.width - 2, console.height))
            return
        is_many = len(runs) > MANY_RUNS
        for run in [run for run in runs if run.broken] if is_many else runs:
            if run.outcome != "queued" and self._told.get(run.id) != (run.outcome, run.attempts):
                self._told[run.id] = run.outcome, run.attempts
                where = f" on {', '.join(run.hosts)}" * (run.outcome == "running")
                why = f" {run.reason}" * is_many
                self._terminal.tell(f"Run {run.id} of {run.label}: {run.verdict}{where}.{why}")
        if is_many and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LOG_SECONDS
            running = [run for run in runs if run.outcome == "running"]
            which = f" Running: {some_labels(running, WIDE)}." if running else ""
            self._terminal.tell(f"{len(runs):,} runs: {tally(runs)}.{which}")

    def _warn(self, runs: list[RunStatus]) -> None:
        """Once for each spider and code, as the figures keep changing, and for only so many."""
        for run in (run for run in runs if run.is_going and (run.seconds or 0) > _LONG_SECONDS):
            # The command has announced each rest as it began.
            for finding in (finding for finding in run.findings if finding.check != "resting"):
                spiders = self._warned[finding.check]
                if run.spider not in spiders and len(spiders) < _LISTED:
                    spiders.add(run.spider)
                    self._terminal.warn(f"{run.spider}: {finding}")


def live_view(runs: Sequence[RunStatus], width: int, height: int) -> Group:
    """If not all fit, what broke gets up to half of the room, and what is running the rest."""
    room = max(1, height - _FRAME_LINES)
    if len(runs) <= room:
        return Group(plain(tally(runs)), runs_table(runs, width))
    broke = list(broken_summary(runs, width, room // 4))
    going = sorted((run for run in runs if run.is_going), key=lambda run: run.outcome == "queued")
    return Group(plain(tally(runs)), runs_table(going[: room - len(broke)], width), *broke)


class _Label:
    """One that is too long loses the start of its arguments, as like runs differ at the end."""

    def __init__(self, run: RunStatus) -> None:
        self._spider = plain(run.spider) + note(" (replay)" * bool(run.replay_of))
        self._args = note(" ".join(run.label.removeprefix(run.spider).splitlines()))

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, self._spider.cell_len + self._args.cell_len)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        args, room = self._args, options.max_width - self._spider.cell_len
        if args and args.cell_len > room:
            end = set_cell_size(args.plain[::-1], max(0, room - 2))[::-1]
            args = note(f" …{end}")
        yield Text.assemble(self._spider, args, no_wrap=True, overflow="ellipsis")


def _count_of_hosts(run: RunStatus) -> str:
    return counted(len(run.hosts), "host") if run.hosts else ""


def _figure(run: RunStatus, value: int | None) -> Cell:
    return "" if run.started_at is None else value


def coverage(
    fields: Mapping[str, float], previous: str | None, before: Mapping[str, float]
) -> Lines:
    def row(name: str) -> list[Cell]:
        share = fields.get(name, 0)
        now = plain(percent(share), "bold red" if before.get(name, 0) - share >= _NOTABLE else "")
        return [name, now, *([percent(before.get(name, 0))] if before else [])]

    if fields:
        headers = ["Field", ">Filled", *([f">In run {previous}"] if before else [])]
        yield from (Text(), table(headers, map(row, sorted({*fields, *before}))))


def repeats(dropped: int | None) -> Lines:
    if dropped:
        yield f"`unique` dropped {counted(dropped, 'repeated item')}."


def check_results(checks: Sequence[Check]) -> Lines:
    def row(check: Check) -> list[Cell]:
        figures = figure(check, check.expected), figure(check, check.got)
        return [check.name, plain(*_RESULTS[check.passed]), *figures]

    if checks:
        yield from (Text(), table(("Check", "Result", ">Expected", ">Got"), map(row, checks)))
