"""The Python API: one method for each command, with its flags as keyword arguments."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, Unpack, cast, get_args, overload

from fleet.arguments import (
    ItemOptions,
    LogOptions,
    Names,
    Pairs,
    Paths,
    SeedOptions,
    in_range,
    one_of,
    pairs,
    run_output,
    seed_input,
    texts,
)
from fleet.commands.failures import Failed, Retried, failed, retry
from fleet.commands.items import export, stream
from fleet.commands.jobs import Jobs, Logs, list_jobs, read_errors, read_records
from fleet.commands.queue import (
    Excluded,
    Forgotten,
    QueueReport,
    SeedPreview,
    exclude,
    forget,
    look_at_queue,
    seed,
)
from fleet.commands.releases import (
    Deployed,
    ReleaseList,
    Undeployed,
    deploy,
    list_releases,
    package,
    preview_deploy,
    rollback,
    undeploy,
)
from fleet.commands.runs import (
    Ran,
    RunList,
    Tried,
    accept_run,
    list_runs,
    run,
    show_run,
    try_spider,
)
from fleet.commands.sites import MAX_SITES, Sites, Throttled, list_sites, throttle
from fleet.commands.start import Restarted, Started, StartedAndWaited, restart, start
from fleet.commands.status import Status, Waited, status, wait, wait_for_run, watch
from fleet.commands.stop import (
    ALL_PARTS,
    DEFAULT_PARTS,
    Reset,
    Stopped,
    reset,
    reset_run,
    stop,
    stop_run,
)
from fleet.commands.supervisor import ScheduleList, list_schedules
from fleet.context import Context
from fleet.control.loop import OnProgress
from fleet.control.rollout import RestartOptions
from fleet.control.trial import MAX_TRIAL_PAGES, TRIAL_PAGES, TrialOptions
from fleet.crawls.seeding import Seeded
from fleet.crawls.starting import StartOptions
from fleet.doctor import Diagnosis, doctor
from fleet.egg import Egg
from fleet.errors import Exit, FleetError, UsageError
from fleet.inventory import find_inventory, load_inventory
from fleet.inventory.hosts import MAX_WORKERS, Workers
from fleet.inventory.supervision import MAX_RETRIES
from fleet.jobs.log_reader import LEVELS, Filter, LogRecord
from fleet.jobs.logs import ErrorGroup, Query, Selection
from fleet.jobs.stopping import FORCE_SECONDS, STOP_SECONDS
from fleet.listener import Agreeing, Listener
from fleet.outputs.batch import Batch
from fleet.outputs.exporter import Export, Exported
from fleet.runs.planning import RunOptions
from fleet.runs.record import find_run, required
from fleet.seeds import read_seeds
from fleet.store.crawl.frontier import MAX_PRIORITY
from fleet.store.crawl.lines import Sort

F = TypeVar("F", bound=Callable[..., Any])
File = str | os.PathLike[str]
Output = File | Callable[[Batch], None]


def _command(method: F) -> F:
    """Turns Redis's errors into FleetErrors, and leaves Ctrl-C a KeyboardInterrupt."""

    @functools.wraps(method)
    def run(self: Context, *args: Any, **options: Any) -> Any:
        try:
            with self.explaining_redis():
                return method(self, *args, **options)
        except FleetError as error:
            if error.exit is Exit.INTERRUPTED:  # A caller's `except FleetError` must not hide it.
                raise KeyboardInterrupt from error
            raise

    return cast(F, run)


def _needs_secrets(method: F) -> F:
    """Refuses before anything has changed, if this machine lacks what workers are given."""

    @functools.wraps(method)
    def run(self: Context, *args: Any, **options: Any) -> Any:
        self.inventory.require("workers")
        return method(self, *args, **options)

    return cast(F, run)


class Fleet(Context):
    """A project on its hosts. No method prints or prompts, and each failure is a FleetError.

    As on the command line, a host that fails is part of the result. `result.check()` raises.
    """

    @classmethod
    def load(cls, inventory: File | None = None, *, listener: Listener | None = None) -> Self:
        """Read an inventory: this one, or FLEET_INVENTORY, or the nearest inventory.toml."""
        loaded = load_inventory(find_inventory(None if inventory is None else Path(inventory)))
        return cls(loaded, loaded.hosts, listener or Listener())

    def select(self, hosts: Names = None, groups: Names = None) -> Self:
        """The same fleet with only these of its hosts chosen, by name or by group."""
        if hosts is None and groups is None:
            return self
        names = texts(hosts), texts(groups)
        # An empty list, as a program may compute, must not come to mean every host.
        named = self.inventory.select(*names) if any(names) else ()
        if not (chosen := tuple(host for host in self.hosts if host in named)):
            raise UsageError("No host was chosen.", "Leave out hosts and groups to use them all.")
        return replace(self, hosts=chosen, are_hosts_named=self.are_hosts_named or bool(names[0]))

    @_needs_secrets
    def package(self, *, egg: File | None = None, include_dependencies: bool = False) -> Egg:
        """Build the egg that `deploy` would upload."""
        return package(self, Path(egg) if egg else None, include_dependencies=include_dependencies)

    @_command
    @_needs_secrets
    def deploy(
        self,
        *,
        dry_run: bool = False,
        egg: Egg | File | None = None,
        include_dependencies: bool = False,
        take_over: bool = False,
        hosts: Names = None,
        groups: Names = None,
    ) -> Deployed:
        """Build the project once, upload it to every host, and make it the current release."""
        fleet = self.select(hosts, groups)
        if not isinstance(egg, Egg):
            egg = self.package(egg=egg, include_dependencies=include_dependencies)
        return (preview_deploy if dry_run else deploy)(fleet, egg, take_over=take_over)

    @_command
    @_needs_secrets
    def start(
        self,
        spider: str,
        *,
        workers_per_host: Workers | None = None,
        args: Pairs = None,
        settings: Pairs = None,
        fresh: bool = False,
        close_when_done: bool = False,
        max_pages: int | None = None,
        wait: bool = False,
        timeout: float | None = None,
        priority: int | None = None,
        hosts: Names = None,
        groups: Names = None,
        urls: Names = (),
        files: Paths = (),
        format: str | None = None,
        encoding: str | None = None,
        column: str | int | None = None,
        meta: Pairs = None,
        meta_columns: Names = (),
        columns_to_meta: bool = False,
        raw: bool = False,
        skip_invalid: bool = False,
        scheme: str | None = None,
    ) -> Started:
        """Add start URLs and start workers on every host."""
        if workers_per_host != "auto":
            in_range(0, MAX_WORKERS, workers_per_host=workers_per_host)
        in_range(1, max_pages=max_pages)
        in_range(0, timeout=timeout, whole=False)
        in_range(-MAX_PRIORITY, MAX_PRIORITY, priority=priority)
        if timeout is not None and not wait:
            raise UsageError("--timeout is how long --wait waits.", "Add --wait.")
        given = seed_input(
            urls,
            files,
            format,
            encoding,
            column,
            meta,
            meta_columns,
            columns_to_meta,
            raw,
            skip_invalid,
            scheme=scheme,
        )
        options = StartOptions(
            **vars(given),
            priority=priority,
            workers_per_host=workers_per_host,
            args=pairs(args),
            settings=pairs(settings),
            fresh=fresh,
            close_when_done=close_when_done,
            max_pages=max_pages,
            keep_args=args is None,
            keep_settings=settings is None,
        )
        started = start(self.select(hosts, groups), spider, options)
        if not wait or started.exit is Exit.FAILED:
            return started
        return StartedAndWaited(**vars(started), wait=self.wait(spider, timeout=timeout))

    @_command
    @_needs_secrets
    def run(
        self,
        spiders: Names = (),
        *,
        all: bool = False,
        args: Pairs = None,
        settings: Pairs = None,
        each: Mapping[str, Iterable[object]] | None = None,
        workers: int = 1,
        max_pages: int | None = None,
        retries: int = 0,
        priority: int = 0,
        output: File | None = None,
        fields: Names = (),
        key: str | None = None,
        table: str | None = None,
        overwrite: bool = False,
        append: bool = False,
        detach: bool = False,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        hosts: Names = None,
        groups: Names = None,
        urls: Names = (),
        files: Paths = (),
        format: str | None = None,
        encoding: str | None = None,
        column: str | int | None = None,
        meta: Pairs = None,
        meta_columns: Names = (),
        columns_to_meta: bool = False,
        raw: bool = False,
        skip_invalid: bool = False,
        scheme: str | None = None,
    ) -> Ran:
        """Make a run of each spider for each combination of `each`, and wait for them all."""
        in_range(1, MAX_WORKERS, workers=workers)
        in_range(1, max_pages=max_pages)
        in_range(0, MAX_RETRIES, retries=retries)
        in_range(-MAX_PRIORITY, MAX_PRIORITY, priority=priority)
        in_range(0, timeout=timeout, whole=False)
        if bool(names := texts(spiders)) == all:
            raise UsageError("Name the spiders to run, or give --all, but not both.")
        if detach and timeout is not None:
            raise UsageError("--timeout is how long to wait, and --detach does not.", "Drop one.")
        how = (format, encoding, column, meta, meta_columns, columns_to_meta, raw, skip_invalid)
        options = RunOptions(
            spiders=names,
            args=pairs(args),
            settings=pairs(settings),
            each={name: texts(values) for name, values in (each or {}).items()},
            workers=workers,
            max_pages=max_pages,
            retries=retries,
            priority=priority,
            output=run_output(output, fields, key, table, overwrite=overwrite, append=append),
            seeds=seed_input(urls, files, *how, scheme=scheme),
        )
        fleet = self.select(hosts, groups)
        return run(fleet, options, detach=detach, timeout=timeout, on_progress=on_progress)

    @_command
    def runs(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        accept: str | None = None,
        limit: int | None = None,
    ) -> RunList:
        """The runs, latest first, or the one named by `run`. `accept` publishes a rejected one."""
        in_range(1, limit=limit)
        if accept is not None and run is not None:
            raise UsageError("--accept names the run itself.", "Leave --run out.")
        if accept is not None:
            return accept_run(self, spider, accept)
        return list_runs(self, spider, limit) if run is None else show_run(self, spider, run)

    @_command
    @_needs_secrets
    def try_(
        self,
        spider: str,
        *,
        urls: Names = (),
        pages: int = TRIAL_PAGES,
        args: Pairs = None,
        settings: Pairs = None,
        pipelines: bool = False,
        hosts: Names = None,
        groups: Names = None,
    ) -> Tried:
        """Run the working folder's code for a few pages on one host, and leave nothing behind."""
        in_range(1, MAX_TRIAL_PAGES, pages=pages)
        options = TrialOptions(texts(urls), pages, pairs(args), pairs(settings), pipelines)
        return try_spider(self.select(hosts, groups), spider, self.package(), options)

    @_command
    def status(
        self, spider: str | None = None, *, hosts: Names = None, groups: Names = None
    ) -> Status:
        """Hosts, workers, queues and items, of one spider or of all."""
        return status(self.select(hosts, groups), spider)

    def watch(
        self,
        spider: str | None = None,
        *,
        interval: float = 1,
        hosts: Names = None,
        groups: Names = None,
    ) -> Iterator[Status]:
        """A status every `interval` seconds, without end."""
        in_range(0.1, interval=interval, whole=False)
        return watch(self.select(hosts, groups), spider, interval)

    @_command
    def wait(
        self,
        spider: str | None = None,
        *,
        timeout: float | None = None,
        run: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> Waited:
        """Wait until the crawl or the run is done. The result's `outcome` says whether it is."""
        in_range(0, timeout=timeout, whole=False)
        self.require_own_project()  # Waiting starts runs, and records verdicts.
        if run is not None:
            return wait_for_run(self, spider, run, timeout, on_progress)
        return wait(self, required(spider), timeout)

    @_command
    def throttle(
        self,
        spider: str,
        rate: float | str | None = None,
        *,
        domain: str | None = None,
        reset: bool = False,
    ) -> Throttled:
        """Limit each site to `rate` requests a second. Without a rate, only return the limits."""
        return throttle(self, spider, None if rate is None else str(rate), domain, reset=reset)

    @_command
    def stop(
        self,
        spider: str | None = None,
        *,
        timeout: float | None = None,
        job: str | None = None,
        run: str | None = None,
        force: bool = False,
        yes: bool = False,
        hosts: Names = None,
        groups: Names = None,
    ) -> Stopped:
        """Stop one run, one spider's workers and runs, or all of them. A crawl is kept."""
        in_range(0, timeout=timeout, whole=False)
        if timeout is None:
            timeout = FORCE_SECONDS if force else STOP_SECONDS
        if run is not None and (job or hosts or groups):
            raise UsageError("--run stops a whole run.", "Leave out --job, --host and --group.")
        if run is not None:
            return stop_run(self, spider, run, timeout, force=force)
        return stop(
            self.select(hosts, groups)._agreeing(yes), spider, timeout, job=job, force=force
        )

    @overload
    def seed(
        self, spider: str, *, dry_run: Literal[True], **options: Unpack[SeedOptions]
    ) -> SeedPreview: ...
    @overload
    def seed(
        self, spider: str, *, dry_run: Literal[False] = False, **options: Unpack[SeedOptions]
    ) -> Seeded: ...
    @overload
    def seed(
        self, spider: str, *, dry_run: bool, **options: Unpack[SeedOptions]
    ) -> Seeded | SeedPreview: ...
    @_command
    def seed(
        self,
        spider: str,
        *,
        args: Pairs = None,
        priority: int | None = None,
        offset: int = 0,
        dry_run: bool = False,
        hosts: Names = None,
        groups: Names = None,
        urls: Names = (),
        files: Paths = (),
        format: str | None = None,
        encoding: str | None = None,
        column: str | int | None = None,
        meta: Pairs = None,
        meta_columns: Names = (),
        columns_to_meta: bool = False,
        raw: bool = False,
        skip_invalid: bool = False,
        scheme: str | None = None,
    ) -> Seeded | SeedPreview:
        """Add start URLs, whether or not workers run. A dry run returns them instead."""
        in_range(-MAX_PRIORITY, MAX_PRIORITY, priority=priority)
        in_range(0, offset=offset)
        fleet = self.select(hosts, groups)
        given = seed_input(
            urls,
            files,
            format,
            encoding,
            column,
            meta,
            meta_columns,
            columns_to_meta,
            raw,
            skip_invalid,
            scheme=scheme,
        )
        if dry_run:
            return SeedPreview(self, given)
        with read_seeds(given, self.operator) as spool:
            return seed(fleet, spider, spool, args=pairs(args), priority=priority, offset=offset)

    @overload
    def items(
        self, spider: str | None = None, *, output: Output, **options: Unpack[ItemOptions]
    ) -> Exported: ...
    @overload
    def items(
        self, spider: str | None = None, **options: Unpack[ItemOptions]
    ) -> Iterator[dict[str, Any]]: ...
    @_command
    def items(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        output: Output | None = None,
        limit: int | None = None,
        latest: int | None = None,
        drain: bool = False,
        follow: bool = False,
        fields: Names = (),
        key: str | None = None,
        table: str | None = None,
        overwrite: bool = False,
        append: bool = False,
        refused: bool = False,
        yes: bool = False,
    ) -> Exported | Iterator[dict[str, Any]]:
        """Stream the items as dicts, or export them to `output`: a file or a database's URL."""
        in_range(1, limit=limit, latest=latest)
        to = output if callable(output) else os.fspath(output or "")
        fields = tuple(dict.fromkeys(texts(fields)))
        found = None if run is None else find_run(self, spider, run)
        spider = found.spider if found else required(spider)
        request = Export(
            spider, to, latest, limit, fields, key, table, drain, follow, overwrite, append, refused
        )
        return (stream if output is None else export)(self._agreeing(yes), request, found)

    @_command
    def jobs(
        self,
        spider: str | None = None,
        *,
        limit: int = 20,
        hosts: Names = None,
        groups: Names = None,
    ) -> Jobs:
        """The pending and running jobs, and how the latest `limit` ended."""
        in_range(0, limit=limit)
        return list_jobs(self.select(hosts, groups), spider, limit)

    @overload
    def logs(
        self, spider: str | None = None, *, errors: Literal[True], **options: Unpack[LogOptions]
    ) -> Logs[ErrorGroup]: ...
    @overload
    def logs(
        self,
        spider: str | None = None,
        *,
        errors: Literal[False] = False,
        **options: Unpack[LogOptions],
    ) -> Logs[LogRecord]: ...
    @overload
    def logs(
        self, spider: str | None = None, *, errors: bool, **options: Unpack[LogOptions]
    ) -> Logs[Any]: ...
    @_command
    def logs(
        self,
        spider: str | None = None,
        *,
        lines: int = 50,
        follow: bool = False,
        level: str | None = None,
        grep: str | None = None,
        job: str | None = None,
        run: str | None = None,
        all: bool = False,
        errors: bool = False,
        scan_mb: int = 16,
        hosts: Names = None,
        groups: Names = None,
    ) -> Logs[LogRecord] | Logs[ErrorGroup]:
        """The workers' log records merged by time, or with `errors` grouped by kind."""
        level = str(level).upper() if level else "ERROR" if errors else None
        one_of(LEVELS, level=level)
        in_range(0, lines=lines)
        in_range(1, scan_mb=scan_mb)
        if errors and follow:
            raise UsageError("--errors can't be followed.", "Use `fleet logs -f --level error`.")
        wanted = Filter.parse(level, grep)
        found = None if run is None else find_run(self, spider, run)
        spider = found.spider if found else spider
        query = Query(spider, job, all, wanted, scan_mb * 1_000_000, found)
        selection = Selection(self.select(hosts, groups), query)
        if errors:
            return Logs(selection, read_errors(selection, lines))
        return Logs(selection, read_records(selection, lines, follow=follow))

    @_command
    def failed(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        reason: str | None = None,
        limit: int | None = None,
    ) -> Failed:
        """The failed seeds and requests, by reason."""
        in_range(0, limit=limit)
        return failed(self, spider, reason, limit, run)

    @_command
    def retry(
        self, spider: str | None = None, *, run: str | None = None, reason: str | None = None
    ) -> Retried:
        """Put failed seeds and requests back in the queue."""
        return retry(self, spider, reason, run)

    @_command
    def queue(self, spider: str, *, limit: int = 10, sample: int = 1000) -> QueueReport:
        """The next requests, the top domains and each key's memory."""
        in_range(0, 1000, limit=limit)
        in_range(1, 10_000, sample=sample)
        return look_at_queue(self, spider, limit, sample)

    @_command
    def sites(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        limit: int = 50,
        sort: Sort = "queued",
    ) -> Sites:
        """What each site has queued, fetched and failed, for those with the most of `sort`."""
        in_range(1, MAX_SITES, limit=limit)
        one_of(get_args(Sort), sort=sort)
        return list_sites(self, spider, limit, sort, run)

    @_command
    def exclude(
        self,
        spider: str,
        *,
        domain: str | None = None,
        match: str | None = None,
        undo: bool = False,
    ) -> Excluded:
        """Drop matching requests, both queued and future. Without a rule, only return the rules."""
        return exclude(self, spider, domain, match, undo=undo)

    @_command
    def forget(self, spider: str, urls: Names) -> Forgotten:
        """Remove URLs from the dupefilter, so that they can be crawled again."""
        return forget(self, spider, texts(urls))

    @_command
    def reset(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        seeds: bool = False,
        queue: bool = False,
        dupefilter: bool = False,
        failed: bool = False,
        items: bool = False,
        all: bool = False,
        ignore_unreachable: bool = False,
        yes: bool = False,
    ) -> Reset:
        """Clear the parts that are named, or else everything but the items. It needs `yes`."""
        named = zip(ALL_PARTS, (seeds, queue, dupefilter, failed, items), strict=True)
        if run is not None and (seeds or queue or dupefilter or failed or items):
            raise UsageError("--run discards a whole run.", "Name no part.")
        if run is not None:
            return reset_run(self._agreeing(yes), spider, run)
        spider = required(spider)
        parts = [part for part, is_named in named if is_named or all] or DEFAULT_PARTS
        return reset(self._agreeing(yes), spider, parts, ignore_unreachable=ignore_unreachable)

    @_command
    def releases(self, *, hosts: Names = None, groups: Names = None) -> ReleaseList:
        """The releases, newest first, and which hosts have each."""
        return list_releases(self.select(hosts, groups))

    @_command
    @_needs_secrets
    def restart(
        self,
        spider: str,
        *,
        args: Pairs = None,
        settings: Pairs = None,
        batch: int | None = None,
        observe: float = RestartOptions.observe,
        timeout: float = STOP_SECONDS,
        force: bool = False,
        all: bool = False,
        hosts: Names = None,
        groups: Names = None,
    ) -> Restarted:
        """Move running workers to the current release, a few hosts at a time."""
        in_range(1, batch=batch)
        in_range(0, observe=observe, timeout=timeout, whole=False)
        options = RestartOptions(pairs(args), pairs(settings), batch, observe, timeout, force, all)
        return restart(self.select(hosts, groups), spider, options)

    @_command
    @_needs_secrets
    def rollback(
        self, release: str | None = None, *, hosts: Names = None, groups: Names = None
    ) -> Deployed:
        """Make a release current, or else the one that the current one replaced."""
        return rollback(self.select(hosts, groups), release)

    @_command
    def undeploy(
        self, *, yes: bool = False, hosts: Names = None, groups: Names = None
    ) -> Undeployed:
        """Remove the project from hosts. It needs `yes`."""
        return undeploy(self.select(hosts, groups)._agreeing(yes))

    @_command
    def schedules(self) -> ScheduleList:
        """When each schedule was last due, and is next due."""
        return list_schedules(self)

    @_command
    @_needs_secrets
    def doctor(
        self,
        spider: str | None = None,
        *,
        no_probe: bool = False,
        hosts: Names = None,
        groups: Names = None,
    ) -> Diagnosis:
        """Check the hosts, Redis and the crawls."""
        return doctor(self.select(hosts, groups), spider, probe=not no_probe)

    def _agreeing(self, yes: bool) -> Self:
        return replace(self, operator=Agreeing(self.operator)) if yes else self
