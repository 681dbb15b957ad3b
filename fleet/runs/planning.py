"""The runs that one command asks for: one for each spider and combination of arguments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from itertools import product
from pathlib import Path

from fleet.context import Context
from fleet.crawls.starting import refuse_reserved_settings
from fleet.errors import UsageError
from fleet.names import fingerprint, new_run_id
from fleet.outputs.formats import destination_at
from fleet.runs.output import filled, placeholders, resolved
from fleet.seeds import SeedInput, Spool
from fleet.store.project.runs import Output, Run
from fleet.store.project.spiders import KEEP_ITEMS, OUTPUT

MAX_RUNS = 5000
# Keeps a batch in the order that it was asked for, and within one second.
_APART_SECONDS = 1e-5


@dataclass(frozen=True)
class Occasion:
    """When runs are asked for, and from where. A `schedule` asks for the same ones again."""

    time: float
    folder: Path
    zone: tzinfo | None = None
    schedule: str | None = None


@dataclass(frozen=True)
class RunOptions:
    """No `spiders` stands for all. `output` is as it was typed, with its placeholders."""

    spiders: Sequence[str]
    args: Mapping[str, str]
    settings: Mapping[str, str]
    each: Mapping[str, Sequence[str]]
    workers: int
    max_pages: int | None
    retries: int
    priority: int
    output: Output | None
    seeds: SeedInput


def plan_runs(fleet: Context, options: RunOptions, seeds: Spool, occasion: Occasion) -> list[Run]:
    """Nothing is stored or written."""
    refuse_reserved_settings(options.settings)
    spiders = list(dict.fromkeys(options.spiders)) or fleet.require_release().spiders
    for spider in spiders:
        fleet.release_with(spider)
    combinations = _combinations(options, len(spiders))
    whole = fleet.whole_pools  # By name, so that the run may use a host that joins one.
    names = (host.pool if host.pool in whole else host.name for host in fleet.hosts)
    hosts = list(dict.fromkeys(names)) if fleet.narrowed else []
    command = _command(options, hosts, seeds, occasion)
    # Not the files' content: a list that changes every night is still the same crawl.
    sources = sorted([*options.seeds.urls, *(Path(file).name for file in options.seeds.files)])
    seeded_from = fingerprint(sources)[:16] if sources else ""
    runs = (
        Run(
            id=new_run_id(),
            spider=spider,
            created_at=occasion.time + number * _APART_SECONDS,
            batch=occasion.time,
            command=command,
            args=args,
            settings=dict(options.settings),
            hosts=hosts,
            workers=options.workers,
            max_pages=options.max_pages,
            retries=options.retries,
            priority=options.priority,
            siblings=len(combinations) - 1,
            seeded_from=seeded_from,
        )
        for number, (spider, args) in enumerate(product(spiders, combinations))
    )
    alone = {spider: _why_alone(fleet, spider) for spider in spiders if options.workers > 1}
    runs = (
        replace(run, workers=1, why_alone=why) if (why := alone.get(run.spider)) else run
        for run in runs
    )
    return [with_output(fleet, run, options.output, occasion) for run in runs]


def _why_alone(fleet: Context, spider: str) -> str | None:
    if fleet.inventory.spider(spider).share:
        return None
    return fleet.store.spiders.why_alone(spider, fleet.release_with(spider).name)


def with_output(fleet: Context, run: Run, typed: Output | None, occasion: Occasion) -> Run:
    if typed is None:
        return run
    args = {**fleet.inventory.spider(run.spider).args, **run.args}
    values = placeholders(run, args, datetime.fromtimestamp(occasion.time, occasion.zone))
    table = typed.table and filled(typed.table, values, lambda _, value: value)
    to = resolved(typed.to, values, occasion.folder, fleet.inventory.file)
    output = replace(typed, to=to, table=table)
    rows = destination_at(output).row_format
    return replace(
        run, output=output, settings=run.settings | {KEEP_ITEMS: "True", OUTPUT: rows.dump()}
    )


def _combinations(options: RunOptions, spiders: int) -> list[dict[str, str]]:
    each = {name: list(dict.fromkeys(values)) for name, values in options.each.items()}
    for name, values in each.items():
        if name in options.args:
            raise UsageError(f"The argument {name} is in both -a and --each.", "Drop one.")
        if not values:
            raise UsageError(f"--each {name} has no values.", f"Write it as {name}=a,b,c.")
    if (count := spiders * math.prod(map(len, each.values()))) > MAX_RUNS:
        raise UsageError(
            f"That would be {count:,} runs, and one command makes at most {MAX_RUNS:,}.",
            "Split it, or have the spider take several values at once.",
        )
    return [
        {**options.args, **dict(zip(each, values, strict=True))}
        for values in product(*each.values())
    ]


def _command(options: RunOptions, hosts: list[str], seeds: Spool, occasion: Occasion) -> str:
    """Equal for two commands that would crawl and write the same."""
    if occasion.schedule:
        return f"schedule {occasion.schedule}"
    output = options.output and (options.output.dump(), str(occasion.folder))
    what = (options.spiders, options.args, options.settings, options.each, options.max_pages)
    return fingerprint([what, hosts, output, [batch.name for batch in seeds.batches]])[:16]
