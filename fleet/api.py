"""The Python API: one method for each command, with its flags as keyword arguments."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, Unpack, cast, get_args, overload

from fleet.arguments import (
    PRIORITY,
    Count,
    Duration,
    F,
    File,
    HostArguments,
    InputArguments,
    ItemArguments,
    Limit,
    LogArguments,
    Moment,
    Names,
    OneOf,
    Pairs,
    RunArguments,
    Seconds,
    SeedArguments,
    Timeout,
    checked,
    pairs,
    run_changes,
    run_output,
    seconds_in,
    seed_input,
    texts,
    timestamp,
)
from fleet.commands.changes import read_changes
from fleet.commands.doctor import Diagnosis, doctor
from fleet.commands.failures import Failed, Retried, failed, retry
from fleet.commands.items import ItemOutput, read_items
from fleet.commands.jobs import Jobs, Logs, list_jobs, read_logs
from fleet.commands.pages import KeptPage, PageQuery, Pages, query_pages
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
from fleet.commands.runs import Ran, RunList, RunQuery, query_runs, repeat_broken, run
from fleet.commands.sites import MAX_SITES, Sites, Throttled, list_sites, throttle
from fleet.commands.start import Restarted, Started, StartedAndWaited, restart, start
from fleet.commands.status import Status, Waited, status, wait, wait_for_run, watch
from fleet.commands.stop import ALL_PARTS, Reset, ResetQuery, Stopped, reset, stop, stop_run
from fleet.commands.supervisor import ScheduleList, list_schedules
from fleet.commands.trials import Tried, TriedAll, try_all, try_spider
from fleet.context import Context
from fleet.control.loop import OnProgress
from fleet.control.rollout import RestartOptions
from fleet.control.start import StartOptions
from fleet.control.trial import MAX_TRIAL_PAGES, TRIAL_PAGES, TrialOptions
from fleet.crawls.seeding import Seeded
from fleet.egg import Egg
from fleet.errors import Exit, FleetError, UsageError
from fleet.inventory import find_inventory, load_inventory
from fleet.inventory.hosts import MAX_WORKERS, Workers
from fleet.inventory.supervision import MAX_RETRIES
from fleet.jobs.log_reader import LogRecord
from fleet.jobs.logs import ErrorGroup
from fleet.jobs.stopping import FORCE_SECONDS, STOP_SECONDS
from fleet.listener import Agreeing, Listener
from fleet.outputs.exporter import Exported
from fleet.runs.lookup import required
from fleet.runs.queue import RunOptions
from fleet.runs.replay import ReplayOptions
from fleet.seeds import read_seeds
from fleet.store.crawl.kept import ALL_PAGES, KEEP_PAGES
from fleet.store.crawl.lines import Sort
from fleet.store.project.trust import FULL


def _command(method: F) -> F:
    """Checks the arguments, makes FleetErrors of Redis's, and leaves Ctrl-C a KeyboardInterrupt."""

    @functools.wraps(method)
    def run(self: Context, *args: Any, **options: Any) -> Any:
        try:
            with self.explaining_redis():
                return method(self, *args, **options)
        except FleetError as error:
            if error.exit is Exit.INTERRUPTED:  # A caller's `except FleetError` must not hide it.
                raise KeyboardInterrupt from error
            raise

    return checked(cast(F, run))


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
        upgrade: bool = False,
        take_over: bool = False,
        **given: Unpack[HostArguments],
    ) -> Deployed:
        """Build the project once, upload it to every host, and make it the current release."""
        fleet = self._on_hosts(given)
        if not isinstance(egg, Egg):
            egg = self.package(egg=egg, include_dependencies=include_dependencies)
        return (preview_deploy if dry_run else deploy)(
            fleet, egg, take_over=take_over, upgrade=upgrade
        )

    @_command
    @_needs_secrets
    def start(
        self,
        spider: str,
        *,
        workers_per_host: Annotated[Workers | None, Count(0, MAX_WORKERS, "auto")] = None,
        args: Pairs = None,
        settings: Pairs = None,
        fresh: bool = False,
        close_when_done: bool = False,
        max_pages: Limit = None,
        wait: bool = False,
        timeout: Timeout = None,
        priority: Annotated[int | None, PRIORITY] = None,
        **given: Unpack[InputArguments],
    ) -> Started:
        """Add start URLs and start workers on every host."""
        if timeout is not None and not wait:
            raise UsageError("--timeout is how long --wait waits.", "Add --wait.")
        options = StartOptions(
            seeds=seed_input(given),
            priority=priority,
            workers_per_host=workers_per_host,
            args=None if args is None else pairs(args),
            settings=None if settings is None else pairs(settings),
            fresh=fresh,
            close_when_done=close_when_done,
            max_pages=max_pages,
        )
        started = start(self._on_hosts(given), spider, options)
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
        broken: bool = False,
        args: Pairs = None,
        settings: Pairs = None,
        each: Mapping[str, Iterable[object]] | None = None,
        workers: Annotated[int, Count(1, MAX_WORKERS)] = 1,
        max_pages: Limit = None,
        retries: Annotated[int, Count(0, MAX_RETRIES)] = 0,
        priority: Annotated[int, PRIORITY] = 0,
        time_limit: Duration | None = None,
        keep_pages: bool = False,
        full: bool = False,
        replay: str | None = None,
        fetch_missing: bool = False,
        pipelines: bool = False,
        output: File | None = None,
        changes: File | None = None,
        detach: bool = False,
        timeout: Timeout = None,
        on_progress: OnProgress | None = None,
        **given: Unpack[RunArguments],
    ) -> Ran:
        """Make a run of each spider for each combination of `each`, and wait for them all."""
        replayed = ReplayOptions.of(replay, fetch_missing=fetch_missing, pipelines=pipelines)
        has_runs = broken or (replayed and not replayed.is_last)
        if bool(names := texts(spiders)) == all and (all or not has_runs):
            raise UsageError("Either name the spiders to run, or give --all.")
        if detach and timeout is not None:
            raise UsageError("--timeout is how long to wait, and --detach does not.", "Drop one.")
        if broken and output is None and given["append"]:
            output = ""  # Each run's own.
        if full and replayed:
            raise UsageError("--full fetches every page, and a replay fetches none.", "Drop one.")
        flags = ({KEEP_PAGES: ALL_PAGES} if keep_pages else {}) | ({FULL: "True"} if full else {})
        options = RunOptions(
            spiders=names,
            args=pairs(args),
            settings=pairs(settings) | flags,
            each={name: texts(values) for name, values in (each or {}).items()},
            workers=workers,
            max_pages=max_pages,
            retries=retries,
            priority=priority,
            time_limit=seconds_in("time_limit", time_limit),
            output=run_output(output, given, has_changes=changes is not None),
            changes=run_changes(changes, given),
            seeds=seed_input(given),
            replay=replayed,
        )
        fleet, act = self._on_hosts(given), repeat_broken if broken else run
        return act(fleet, options, detach=detach, timeout=timeout, on_progress=on_progress)

    @_command
    def runs(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        accept: str | None = None,
        limit: Limit = None,
        broken: bool = False,
        since: Moment | None = None,
        schedule: str | None = None,
        dismiss: bool = False,
    ) -> RunList:
        """The runs, latest first, or the one named by `run`. `accept` publishes a rejected one."""
        start = None if since is None else timestamp(since, self.store.now())
        return query_runs(
            self, RunQuery(spider, run, limit, broken, start, schedule), accept, dismiss
        )

    @_command
    @_needs_secrets
    def try_(
        self,
        spider: str | None = None,
        *,
        all: bool = False,
        urls: Names = (),
        pages: Annotated[int, Count(1, MAX_TRIAL_PAGES)] = TRIAL_PAGES,
        args: Pairs = None,
        settings: Pairs = None,
        pipelines: bool = False,
        replay: str | None = None,
        fetch_missing: bool = False,
        **given: Unpack[HostArguments],
    ) -> Tried | TriedAll:
        """Run the working folder's code for a few pages on one host, and leave nothing behind."""
        options = TrialOptions(texts(urls), pages, pairs(args), pairs(settings), pipelines)
        replayed = ReplayOptions.of(
            replay, fetch_missing=fetch_missing, pipelines=pipelines, is_trial=True
        )
        if (spider is not None) == all:
            raise UsageError("Either name the spider to try, or give --all.")
        if spider is None:
            return try_all(self._on_hosts(given), self.package(), options, replayed)
        return try_spider(self._on_hosts(given), spider, self.package(), options, replayed)

    @_command
    def status(self, spider: str | None = None, **given: Unpack[HostArguments]) -> Status:
        """Hosts, workers, queues and items, of one spider or of all."""
        return status(self._on_hosts(given), spider)

    @_command
    def watch(
        self,
        spider: str | None = None,
        *,
        interval: Annotated[float, Seconds(0.1)] = 1,
        **given: Unpack[HostArguments],
    ) -> Iterator[Status]:
        """A status every `interval` seconds, without end."""
        return watch(self._on_hosts(given), spider, interval)

    @_command
    def wait(
        self,
        spider: str | None = None,
        *,
        timeout: Timeout = None,
        run: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> Waited:
        """Wait for a lasting crawl or for runs. The result's `outcome` says how that ended."""
        self.require_own_project()  # Waiting starts runs, and records verdicts.
        if run is not None:
            return wait_for_run(self, spider, run, timeout, on_progress)
        return wait(self, required(spider), timeout, on_progress)

    @_command
    def throttle(
        self,
        spider: str | None = None,
        rate: float | str | None = None,
        *,
        run: str | None = None,
        domain: str | None = None,
        reset: bool = False,
    ) -> Throttled:
        """Limit each site to `rate` requests a second. Without a rate, only return the limits."""
        typed = None if rate is None else str(rate)
        return throttle(self, spider, typed, domain, reset=reset, run=run)

    @_command
    def stop(
        self,
        spider: str | None = None,
        *,
        timeout: Timeout = None,
        job: str | None = None,
        run: str | None = None,
        force: bool = False,
        yes: bool = False,
        **given: Unpack[HostArguments],
    ) -> Stopped:
        """Stop one run, one spider's workers and runs, or all of them. A lasting crawl is kept."""
        if timeout is None:
            timeout = FORCE_SECONDS if force else STOP_SECONDS
        if run is not None and (job or given["hosts"] or given["groups"]):
            raise UsageError("--run stops a whole run.", "Leave out --job, --host and --group.")
        if run is not None:
            return stop_run(self, spider, run, timeout, force=force)
        return stop(self._on_hosts(given)._agreeing(yes), spider, timeout, job=job, force=force)

    @overload
    def seed(
        self, spider: str, *, dry_run: Literal[True], **given: Unpack[SeedArguments]
    ) -> SeedPreview: ...
    @overload
    def seed(
        self, spider: str, *, dry_run: Literal[False] = False, **given: Unpack[SeedArguments]
    ) -> Seeded: ...
    @overload
    def seed(
        self, spider: str, *, dry_run: bool, **given: Unpack[SeedArguments]
    ) -> Seeded | SeedPreview: ...
    @_command
    def seed(
        self, spider: str, *, dry_run: bool = False, **given: Unpack[SeedArguments]
    ) -> Seeded | SeedPreview:
        """Add start URLs, whether or not workers run. A dry run returns them instead."""
        fleet, seeds = self._on_hosts(given), seed_input(given)
        if dry_run:
            return SeedPreview(self, seeds)
        with read_seeds(seeds, self.listener) as spool:
            return seed(fleet, spider, spool, given)

    @overload
    def items(
        self,
        spider: str | None = None,
        *,
        output: ItemOutput,
        files: File | None = None,
        changes: ItemOutput | None = None,
        **given: Unpack[ItemArguments],
    ) -> Exported: ...
    @overload
    def items(
        self, spider: str | None = None, *, changes: ItemOutput, **given: Unpack[ItemArguments]
    ) -> Exported: ...
    @overload
    def items(
        self, spider: str | None = None, *, files: File, **given: Unpack[ItemArguments]
    ) -> Exported: ...
    @overload
    def items(
        self, spider: str | None = None, **given: Unpack[ItemArguments]
    ) -> Iterator[dict[str, Any]]: ...
    @_command
    def items(
        self,
        spider: str | None = None,
        *,
        output: ItemOutput | None = None,
        files: File | None = None,
        changes: ItemOutput | None = None,
        **given: Unpack[ItemArguments],
    ) -> Exported | Iterator[dict[str, Any]]:
        """Stream the items as dicts, or export them to `output`: a file or a database's URL.

        Downloaded files are moved to the folder `files`. Without an `output`, only they are.
        The same goes for the `changes` that a run has published.
        """
        fleet = self._agreeing(given["yes"])
        if changes is not None:
            return read_changes(fleet, spider, changes, output, files, given)
        return read_items(fleet, spider, output, files, given)

    @_command
    def jobs(
        self,
        spider: str | None = None,
        *,
        limit: Annotated[int, Count()] = 20,
        **given: Unpack[HostArguments],
    ) -> Jobs:
        """The pending and running jobs, and how the latest `limit` ended."""
        return list_jobs(self._on_hosts(given), spider, limit)

    @overload
    def logs(
        self, spider: str | None = None, *, errors: Literal[True], **given: Unpack[LogArguments]
    ) -> Logs[ErrorGroup]: ...
    @overload
    def logs(
        self,
        spider: str | None = None,
        *,
        errors: Literal[False] = False,
        **given: Unpack[LogArguments],
    ) -> Logs[LogRecord]: ...
    @overload
    def logs(
        self, spider: str | None = None, *, errors: bool, **given: Unpack[LogArguments]
    ) -> Logs[Any]: ...
    @_command
    def logs(
        self, spider: str | None = None, *, errors: bool = False, **given: Unpack[LogArguments]
    ) -> Logs[LogRecord] | Logs[ErrorGroup]:
        """The workers' log records merged by time, or with `errors` grouped by kind."""
        return read_logs(self._on_hosts(given), spider, given, errors=errors)

    @_command
    def failed(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        reason: str | None = None,
        limit: Annotated[int | None, Count()] = None,
    ) -> Failed:
        """The failed seeds and requests, by reason."""
        return failed(self, spider, reason, limit, run)

    @_command
    def pages(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        url: str | None = None,
        id: str | None = None,
        output: File | None = None,
        overwrite: bool = False,
        limit: Limit = None,
    ) -> Pages | KeptPage:
        """A run's kept pages, or the one with this `url` or `id`. `output` is a WARC file."""
        path = None if output is None else Path(output)
        return query_pages(self, PageQuery(spider, run, url, id, path, overwrite, limit))

    @_command
    def retry(
        self, spider: str | None = None, *, run: str | None = None, reason: str | None = None
    ) -> Retried:
        """Put failed seeds and requests back in the queue."""
        return retry(self, spider, reason, run)

    @_command
    def queue(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        limit: Annotated[int, Count(0, 1000)] = 10,
        sample: Annotated[int, Count(1, 10_000)] = 1000,
    ) -> QueueReport:
        """The next requests, the top domains and each key's memory."""
        return look_at_queue(self, spider, limit, sample, run)

    @_command
    def sites(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        limit: Annotated[int, Count(1, MAX_SITES)] = 50,
        sort: Annotated[Sort, OneOf(get_args(Sort))] = "queued",
    ) -> Sites:
        """What each site has queued, fetched and failed, for those with the most of `sort`."""
        return list_sites(self, spider, limit, sort, run)

    @_command
    def exclude(
        self,
        spider: str | None = None,
        *,
        run: str | None = None,
        domain: str | None = None,
        match: str | None = None,
        undo: bool = False,
    ) -> Excluded:
        """Drop matching requests, both queued and future. Without a rule, only return the rules."""
        return exclude(self, spider, domain, match, undo=undo, run=run)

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
        changes: bool = False,
        ignore_unreachable: bool = False,
        yes: bool = False,
    ) -> Reset:
        """Clear the parts that are named, or else everything but the items. It needs `yes`."""
        named = zip(ALL_PARTS, (seeds, queue, dupefilter, failed, items), strict=True)
        parts = [part for part, is_named in named if is_named]
        query = ResetQuery(spider, run, parts, all, changes, ignore_unreachable)
        return reset(self._agreeing(yes), query)

    @_command
    def releases(self, **given: Unpack[HostArguments]) -> ReleaseList:
        """The releases, newest first, and which hosts have each."""
        return list_releases(self._on_hosts(given))

    @_command
    @_needs_secrets
    def restart(
        self,
        spider: str,
        *,
        args: Pairs = None,
        settings: Pairs = None,
        batch: Limit = None,
        observe: Annotated[float, Seconds()] = 15,
        timeout: Annotated[float, Seconds()] = STOP_SECONDS,
        force: bool = False,
        all: bool = False,
        **given: Unpack[HostArguments],
    ) -> Restarted:
        """Move running workers to the current release, a few hosts at a time."""
        options = RestartOptions(pairs(args), pairs(settings), batch, observe, timeout, force, all)
        return restart(self._on_hosts(given), spider, options)

    @_command
    @_needs_secrets
    def rollback(self, release: str | None = None, **given: Unpack[HostArguments]) -> Deployed:
        """Make a release current, or else the one that the current one replaced."""
        return rollback(self._on_hosts(given), release)

    @_command
    def undeploy(self, *, yes: bool = False, **given: Unpack[HostArguments]) -> Undeployed:
        """Remove the project from hosts. It needs `yes`."""
        return undeploy(self._on_hosts(given)._agreeing(yes))

    @_command
    def schedules(self) -> ScheduleList:
        """When each schedule was last due, and is next due."""
        return list_schedules(self)

    @_command
    @_needs_secrets
    def doctor(
        self, spider: str | None = None, *, no_probe: bool = False, **given: Unpack[HostArguments]
    ) -> Diagnosis:
        """Check the hosts, Redis and the crawls."""
        return doctor(self._on_hosts(given), spider, probe=not no_probe)

    def _on_hosts(self, given: HostArguments) -> Self:
        return self.select(given["hosts"], given["groups"])

    def _agreeing(self, yes: bool) -> Self:
        return replace(self, listener=Agreeing(self.listener)) if yes else self
