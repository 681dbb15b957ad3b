"""A run's outputs: naming them, checking them before the run is queued, and opening them again."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.dates import with_dates_of
from fleet.errors import UsageError
from fleet.inventory.variables import with_home
from fleet.listener import Listener
from fleet.names import fingerprint
from fleet.outputs.address import Address
from fleet.outputs.destination import Destination, expanded
from fleet.outputs.exporter import Export, Exporter
from fleet.outputs.formats import destination_at, destination_of
from fleet.outputs.s3 import is_s3, s3_url, service_of
from fleet.placeholders import Times, dates_in, filled
from fleet.redaction import is_secret
from fleet.runs.record import like, schedule_of
from fleet.store.project.changes import Reader
from fleet.store.project.replay import TRIPWIRE
from fleet.store.project.runs import Changes, Output, Run
from fleet.store.project.spiders import KEEP_ITEMS, OUTPUT, Keys, with_dates
from fleet.store.trail import TRACKING, Comparison, Tracking

AnyOutput = TypeVar("AnyOutput", bound=Output)

_VARIABLE = re.compile(r"\$\{\w+\}")
# Only a drive's colon could lead elsewhere, so other systems keep times such as 02:30.
_UNFIT_FOR_A_NAME = re.compile(rf"[/\\\x00-\x1f{':' * (os.name == 'nt')}]|^\.*$")
_SCRAPY_PARAMETER = re.compile(r"%\(\w+\)\d*[sd]")
_IN_BRACES = re.compile(r"\{([^{}]*)\}")
_SHELL_DATE = re.compile(r"(?<!\d)2\d{3}\W?[01]\d\W?[0-3]\d(?:[-T_ ]?\d\d(?:\W?\d\d){1,2})?(?!\d)")
_SQLITE_URL = re.compile(r"sqlite:///([^?]+)")


def with_output(fleet: Context, run: Run, typed: Output | None, times: Times, folder: Path) -> Run:
    """With the name that `typed` comes to, and the settings that have workers keep its items."""
    if typed is None:
        return run
    run, output, has_date = _named(fleet, run, typed, times, folder)
    settings = run.settings | {KEEP_ITEMS: "True", OUTPUT: destination_at(output).row_format.dump()}
    if has_date and _continues_file(fleet, run, output):
        output = replace(output, append=True)
    return replace(run, output=output, settings=settings)


def with_changes(
    fleet: Context, run: Run, typed: Changes | None, times: Times, folder: Path
) -> Run:
    """After `with_output`. Given both, --table and --overwrite go to the one that they suit."""
    if typed is None:
        return run
    with naming_flag(typed):
        run, changes, has_date = _named(fleet, run, typed, times, folder)
    changes, output = replace(changes, is_daily=has_date or "{date}" in typed.to), run.output
    is_table = destination_at(changes).is_shared
    if output and destination_at(output).is_shared:
        table = f"{output.table or run.spider}_changes" if is_table else None
        changes = replace(changes, table=table)
        output = replace(output, overwrite=output.overwrite and is_table)
    elif is_table:
        changes = replace(changes, table=changes.table or f"{run.spider}_changes")
        changes = replace(changes, overwrite=changes.overwrite and not output)
        output = output and replace(output, table=None)
    place, fields = _place_of(fleet, run, typed, folder), output.fields if output else []
    changes = replace(changes, reader=Reader(place, schedule_of(run), fields))
    return with_tracking(fleet, replace(run, output=output, changes=changes))


def _place_of(fleet: Context, run: Run, typed: Changes, folder: Path) -> str:
    """The same for names that differ only in the run or the time, even if a shell wrote that."""
    values = dict.fromkeys(_IN_BRACES.findall(typed.to), "_") | {"spider": run.spider}
    to = resolved(typed.to, values, folder, fleet.inventory.file)
    to = Address.parse(to).name if has_password(to) else to
    return fingerprint([_SHELL_DATE.sub("_", to), typed.table])[:16]


def with_tracking(fleet: Context, run: Run) -> Run:
    """With the settings that have workers note what its changes are made of."""
    spider = fleet.inventory.spider(run.spider)
    if not spider.unique:
        raise UsageError(
            f"--changes needs `unique`, to tell which items of {run.spider} are the same.",
            f'Name the field under [spiders.{run.spider}], as in unique = "url".',
        )
    dates = dates_in({**spider.args, **run.args_as_written}.values())
    comparison = Comparison(list(spider.unique), list(spider.ignore_changes))
    tracking = Tracking(comparison, run.seeded_from, any(each[1] != "{" for each in dates))
    return replace(run, settings=run.settings | dict([(TRACKING, tracking.dump()), TRIPWIRE]))


def _named(
    fleet: Context, run: Run, typed: AnyOutput, times: Times, folder: Path
) -> tuple[Run, AnyOutput, bool]:
    """The run with any dates that the name needs, the output, and whether the name has a date."""
    args = {n: with_dates(v, run.dates) for n, v in fleet.inventory.spider(run.spider).args.items()}
    args = {name: value for name, value in (args | run.args).items() if not is_secret(name, value)}
    # An argument wins over a built-in name, so that `--each date=...` names its files.
    texts = [typed.to, typed.table or ""]
    texts = [with_dates(text, {f"{{{name}}}": "" for name in args}) for text in texts]
    # A lasting crawl that is resumed has older dates than its new output.
    named = with_dates_of(fleet, run.spider, replace(run, dates={}, dated_at=None), texts, times)
    moment = datetime.fromtimestamp(times.now, times.zone)
    values = {"spider": run.spider, "run": run.id, "date": f"{moment:%Y-%m-%d}"}
    values |= {"time": f"{moment:%H-%M-%S}"} | {p[1:-1]: v for p, v in named.dates.items()} | args
    table = typed.table and filled(typed.table, values, lambda _, value: value)
    to = resolved(typed.to, values, folder, fleet.inventory.file)
    service = service_of(to, fleet.inventory) if is_s3(to) else None
    output = replace(typed, to=to, table=table, service=service)
    run = replace(run, dates=named.dates | run.dates, dated_at=run.dated_at or named.dated_at)
    return run, output, bool(dates_in(texts[:1]))


def _continues_file(fleet: Context, run: Run, output: Output) -> bool:
    """Whether the day's file has items that this run won't fetch, as they are before its date."""
    if output.overwrite or not (run.last_successes and destination_at(output).is_staged):
        return False
    good = fleet.store.series.good_runs(like(run)).latest[:1]
    return any(
        last.output.append or last.last_successes != run.last_successes
        for last in fleet.store.runs.get(each.id for each in good).values()
        if last.output and last.output.written == output.to
    )


def resolved(template: str, values: Mapping[str, str], folder: Path, inventory: Path) -> str:
    """A file's whole path or an S3 URL, or a database's URL whose variables are left for later."""

    def name(text: str) -> str:
        if parameter := _SCRAPY_PARAMETER.search(text):
            raise UsageError(
                f"Only Scrapy's own feeds fill in {parameter[0]}.",
                "Write {spider}, {date}, {time}, {run} or the name of an argument, in braces.",
            )
        return expanded(filled(text, values, _as_part_of_a_name), inventory)

    def path(text: str) -> str:
        return os.path.realpath(folder / name(str(with_home(text))))

    if is_s3(expanded(template, inventory) if template.startswith("$") else template):
        return s3_url(name(template))
    if sqlite := _SQLITE_URL.fullmatch(template):
        return f"sqlite:///{path(sqlite[1])}"
    if "://" in template:
        return filled(template, values, lambda _, value: quote(value, safe=""))
    if "://" in expanded(template, inventory):  # The whole URL is in a variable.
        return template
    return path(template)


def _as_part_of_a_name(name: str, value: str) -> str:
    parts = value.split("/") if "/" in name else [value]  # As in {date:%Y/%m}, for folders.
    if any(map(_UNFIT_FOR_A_NAME.search, parts)):
        raise UsageError(
            f"{{{name}}} would be {value!r}, which can't be part of a file's name.",
            "It must not be empty or only dots, or have a slash. {run} names any run.",
        )
    return value.replace("${", "$${")


@contextmanager
def naming_flag(output: Output) -> Iterator[None]:
    """A destination does not know which flag has named it."""
    try:
        yield
    except UsageError as error:
        if isinstance(output, Changes) and error.cause.startswith("-o "):
            raise UsageError(f"--changes{error.cause[2:]}", error.next_step) from None
        raise


def has_password(to: str) -> bool:
    """Whether the URL spells one out, rather than naming the variable that holds it."""
    is_database = "://" in to and not (to.startswith("$") or is_s3(to))
    passwords = Address.parse(to).passwords if is_database else ()
    return not all(_VARIABLE.fullmatch(password) for password in passwords)


def without_password(run: Run) -> Run:
    def stored(output: AnyOutput | None) -> AnyOutput | None:
        if output and has_password(output.to):
            return replace(output, to=Address.parse(output.to).name, needs_password=True)
        return output

    return replace(run, output=stored(run.output), changes=stored(run.changes))


def by_output(runs: Iterable[Run]) -> list[Run]:
    return [each for run in runs for each in run.by_output]


def destinations_of(fleet: Context, run: Run) -> list[Destination]:
    return list(filter(None, (destination_of(each, fleet.inventory) for each in run.by_output)))


def check_outputs(fleet: Context, planned: Sequence[Run], *, attended: bool) -> None:
    """Refuse now what could not be written later. It creates a database's table."""
    refuse_clashes(planned, ())
    quiet, tried = replace(fleet, listener=Listener()), set()
    for run in by_output(planned):
        if not (to := destination_of(run, fleet.inventory)):
            continue
        output = to.output
        if not attended and has_password(output.to):
            raise UsageError(
                "The output's URL has a password, which must not be stored in Redis.",
                "Write it as ${PASSWORD}, and set that variable for the supervisor.",
            )
        overwrite, nothing = output.overwrite, fleet.store.crawl(run.crawl, Keys()).refused_items()
        copy = replace(export_of(run, to), drain=False, append=not overwrite, overwrite=overwrite)
        with naming_flag(output):
            exporter = Exporter(quiet, copy, nothing)
        to.check(run, fleet.store.runs)
        if to.is_shared and (table := (output.to, output.table or run.spider)) not in tried:
            tried.add(table)
            exporter.export()


def refuse_clashes(new: Iterable[Run], going: Iterable[Run]) -> None:
    """Letter case is ignored, as many file systems ignore it."""
    writers = {file.casefold(): run for run in going for file in own_files(run)}
    own: set[str] = set()
    for run in new:
        files = own_files(run)
        if len(set(map(str.casefold, files))) < len(files):
            raise UsageError(f"-o and --changes both name {files[0]}.", "Give each its own.")
        for file in files:
            path = file.casefold()
            if path in own:
                raise UsageError(
                    f"Two runs would write {file}.",
                    "Put {spider}, {run} or the name of an argument, in braces, in its name.",
                )
            if other := writers.get(path):
                raise UsageError(
                    f"Run {other.id} of {other.spider} has yet to write {file}.",
                    f"Choose another name, or first run `fleet wait --run {other.id}`.",
                )
            own.add(path)


def own_files(run: Run) -> list[str]:
    """Those of its outputs that no other run may write at the same time."""
    outputs = filter(None, (run.output, run.changes))
    return [output.to for output in outputs if not destination_at(output).is_shared]


def export_of(run: Run, to: Destination) -> Export:
    fields, key, table = tuple(to.output.fields), to.output.key, to.output.table
    return Export(run.spider, to, fields=fields, key=key, table=table, drain=True, append=True)


def next_output(run: Run) -> Run:
    """One of its `by_output`. Its changes come only once its items are written."""
    return run.for_changes if run.owes_changes and not run.owes_items else run


def is_within_reach(run: Run, *, with_password: bool) -> bool:
    """Whether this process could finish its next output. Anyone can close one that is delivered."""
    if not (to := destination_of(next_output(run), None)):
        return True
    output = to.output
    is_delivered = output.step == to.sealed_step and not (to.is_staged and output.written)
    return is_delivered or (to.is_here and (with_password or not output.needs_password))


def is_withheld(run: Run) -> bool:
    to = destination_of(run, None)
    return (to is not None and to.withholds(run)) or bool(run.changes and run.is_rejected)


def is_superseded(fleet: Context, run: Run) -> bool:
    """Whether it was retried, and a later run's file now has the name that it would take."""
    if not (run.was_reopened and run.output and run.output.is_replaceable):
        return False
    runs = fleet.store.runs
    later = runs.get(runs.ids(since=run.created_at)).values()
    return any(r.id != run.id and r.output and r.output.written == run.output.to for r in later)


def refuse_namesakes(fleet: Context, run: Run) -> None:
    """Before anything is done to open its outputs again."""
    for to in destinations_of(fleet, run):
        to.refuse_namesake()


def attach_output(fleet: Context, run: Run) -> None:
    """Store the output of a run that `start` has recorded without one."""
    if to := destination_of(run, fleet.inventory):
        to.reserve()
        fleet.store.runs.update(run.id, lambda latest: replace(latest, output=run.output))


def accepted_output(fleet: Context, run: Run) -> Output | None:
    """As it is to be once the run is accepted: ready to publish the rows that it withheld."""
    if not (to := destination_of(run, fleet.inventory)) or not to.withholds(run):
        return run.output
    output = to.output
    if to.is_staged and not output.written:  # It had no items, and FEED_STORE_EMPTY is off.
        return output
    if not to.is_staged and run.items and not Crawl.of_run(fleet, run).records.measure().items:
        fleet.listener.warn(f"Its items are no longer in Redis, so {output.to} gets no rows.")
        return output
    if output.needs_password:
        raise UsageError(
            f"The password for {output.to} was not stored, so run {run.id} can't be written there.",
            f"Write its items with `fleet items --run {run.id} -o URL`.",
        )
    if not to.reopen():
        raise UsageError(
            f"{output.written} is not here, or has been changed.",
            "Accept the run on the machine that wrote that file.",
        )
    if to.is_staged:
        return replace(to.sealed(replace(run, is_accepted=True), None), step=to.sealed_step)
    return replace(output, step="open")


def reopened_changes(fleet: Context, run: Run) -> Changes | None:
    """As they are to be once the run is accepted, or is queued again."""
    if not (changes := run.changes):
        return None
    if changes.needs_password:
        fleet.listener.warn(
            f"The password for {changes.to} was not stored, so the next run's changes will have "
            f"those of run {run.id}."
        )
        return changes
    changes = replace(changes, step="open", stamp=None, edition="", problem=None)
    destination_at(changes, run.for_changes.id, inventory=fleet.inventory).reserve()
    return changes


def resumed_output(fleet: Context, run: Run) -> Output | None:
    """As it is to be once the run is queued again: open for more items, or else given up."""
    if not (to := destination_of(run, fleet.inventory)):
        return None
    fleet.store.runs.note_stamp(run)
    if not to.output.needs_password and to.reopen():
        return replace(to.output, step="open", written=None, stamp=None)
    fleet.listener.warn(
        f"{to.output.to} has changed since, or can't be reached from here, so the new items stay "
        f"in Redis for `fleet items --run {run.id}`."
    )
    return None
