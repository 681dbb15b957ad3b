"""Planning runs that repeat broken ones, with the same arguments, options, seeds and outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.crawl import Crawl
from fleet.crawls.dates import dated_run
from fleet.errors import FleetError, StoreError, UsageError
from fleet.names import fingerprint, new_run_id
from fleet.outputs.address import Address
from fleet.outputs.destination import expanded
from fleet.outputs.formats import destination_at
from fleet.placeholders import Times
from fleet.results import Finding, values_of
from fleet.runs.output import check_outputs, destinations_of, refuse_clashes, with_tracking
from fleet.runs.queue import APART_SECONDS, RunOptions, chosen_hosts, why_alone
from fleet.runs.record import has_seeds
from fleet.runs.report import label
from fleet.seeds import SeedInput
from fleet.store.project.runs import Changes, Output, Run
from fleet.store.project.spiders import Arguments

# The fields of a run that say what was asked for, and that a repeat has as they are.
_REQUEST = ("settings", "max_pages", "retries", "priority", "time_limit", "seeded_from")
_REQUEST_OF_OUTPUT = ("to", "fields", "key", "table", "overwrite", "append", "service")


def lent_output(fleet: Context, options: RunOptions) -> Output:
    """It can lend a URL's password, and `append`. Any other option would make it another run."""
    lent = options.output or Output("")
    if options.changes and not lent.to:
        lent = Output(**{name: getattr(options.changes, name) for name in _REQUEST_OF_OUTPUT})
    is_url = "://" in expanded(lent.to, fleet.inventory.file)
    is_lent = lent == Output(lent.to if is_url else "", append=lent.append)
    is_lent &= options.changes is None or options.changes.to == lent.to
    given = options.args, options.settings, options.each, options.max_pages, options.time_limit
    numbers = options.workers, options.retries, options.priority
    if (
        any(given)
        or options.replay
        or numbers != (1, 0, 0)
        or options.seeds != SeedInput()
        or not is_lent
    ):
        raise UsageError(
            "--broken repeats each run with the arguments, options and output that it had.",
            "Give only spiders, hosts, --append, --detach or --timeout, and -o only for a "
            "database's URL whose password was not stored.",
        )
    return lent


def plan_repeats(
    fleet: Context, broken: Sequence[Run], lent: Output, *, attended: bool
) -> tuple[list[Run], list[Finding]]:
    """Also says why any is left out, which holds up no other."""
    if lent.to and broken and not any(lacks_password(fleet, run, lent.to) for run in broken):
        raise UsageError(
            "No broken run needs a password for the database in -o.",
            "Leave it out, as each is repeated with the output that it had.",
        )
    now, going = fleet.store.now(), fleet.store.runs.going()
    command = f"broken {fingerprint(sorted(run.id for run in broken))[:16]}"
    counts, planned, left_out = Counter(run.spider for run in broken), list[Run](), []
    for old in sorted(broken, key=lambda run: run.created_at):
        try:
            run = _repeat_of(fleet, old, lent, now + len(planned) * APART_SECONDS)
            refuse_clashes([run], [*going, *planned])
            check_outputs(fleet, [run], attended=attended)
            for to in destinations_of(fleet, run):  # Its folder may be another machine's.
                to.reserve()
                to.release()
        except StoreError:
            raise
        except FleetError as error:
            cause = f"Run {old.id} of {label(old)} is not repeated. {error.cause}"
            cause = fleet.inventory.redact(cause)
            left_out.append(Finding("problem", "not-repeated", old.id, cause, error.next_step))
        else:
            siblings = max(old.siblings, counts[old.spider] - 1)
            planned.append(replace(run, command=command, batch=now, siblings=siblings))
    return planned, left_out


def _repeat_of(fleet: Context, old: Run, lent: Output, now: float) -> Run:
    if old.kind == "start":
        raise UsageError("It is a lasting crawl.", f"Use `fleet start {old.spider}`.")
    if old.seeded_from and not has_seeds(fleet.store, old):
        raise UsageError("Its start URLs are no longer in Redis.", "Give its own command again.")
    hosts = chosen_hosts(fleet) or old.hosts
    if hosts and not any(name in hosts for host in fleet.inventory.hosts for name in host.names):
        raise UsageError("Its hosts are no longer in the inventory.", "Name others with --host.")
    workers = old.asked_workers or old.workers
    alone = why_alone(fleet, old.spider) if workers > 1 else None
    run = Run(
        new_run_id(),
        old.spider,
        now,
        repeat_of=old.id,
        hosts=hosts,
        workers=1 if alone else workers,
        asked_workers=workers,
        why_alone=alone,
        output=_output(fleet, old, lent),
        changes=_changes(fleet, old, lent),
        own_limits=old.own_limits,
        own_exclusions=old.own_exclusions,
        **values_of(Arguments, old),
        **{name: getattr(old, name) for name in _REQUEST},
    )
    run = dated_run(fleet, run, Times(now))  # The fix may have been in the inventory's arguments.
    return with_tracking(fleet, run) if run.changes else run


def _output(fleet: Context, old: Run, lent: Output) -> Output | None:
    if old.output is None:
        return None
    output = Output(**{name: getattr(old.output, name) for name in _REQUEST_OF_OUTPUT})
    if not (output.key or output.append) and _has_left_rows(fleet, old, old.output):
        if not lent.append:
            raise UsageError(
                f"It has added rows to {output.to} without --key, and would add them again.",
                "Delete those rows if that matters, and add --append.",
            )
        output = replace(output, append=True)
    return replace(output, to=_whole_url(fleet, old.output, lent))


def _changes(fleet: Context, old: Run, lent: Output) -> Changes | None:
    if (changes := old.changes) is None:
        return None
    to, append = _whole_url(fleet, changes, lent), changes.append and not changes.is_continued
    return Changes(
        to,
        table=changes.table,
        overwrite=changes.overwrite,
        append=append,
        service=changes.service,
        reader=changes.reader,
        is_daily=changes.is_daily,
    )


def _whole_url(fleet: Context, output: Output, lent: Output) -> str:
    if not output.needs_password:
        return output.to
    if lent.to and output.to == _name_of(fleet, lent.to):
        return lent.to
    raise UsageError(
        f"The password for {output.to} was not stored.",
        "Add -o with that database's whole URL.",
    )


def _has_left_rows(fleet: Context, run: Run, output: Output) -> bool:
    if destination_at(output).is_staged or run.items == output.refused:
        return False
    return bool(output.written or Crawl.of_run(fleet, run).records.measure().drained)


def lacks_password(fleet: Context, run: Run, url: str) -> bool:
    """Whether the run writes to this URL's database, with a password that was not stored."""
    outputs, name = filter(None, (run.output, run.changes)), _name_of(fleet, url)
    return any(output.needs_password and output.to == name for output in outputs)


def _name_of(fleet: Context, url: str) -> str:
    return Address.parse(expanded(url, fleet.inventory.file)).name
