"""What a `start` asks of a crawl, and whether it begins a new one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from fleet.crawls.crawl import Crawl
from fleet.crawls.ownership import shares_frontier
from fleet.crawls.view import CrawlView
from fleet.errors import UsageError
from fleet.inventory.hosts import Workers
from fleet.inventory.settings import RESERVED_SETTINGS
from fleet.redaction import MASK, is_secret
from fleet.seeds import SeedInput
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DesiredState


@dataclass(frozen=True)
class StartOptions:
    """None for the workers, the arguments or the settings stands for those of the last start."""

    seeds: SeedInput
    priority: int | None
    workers_per_host: Workers | None
    args: Mapping[str, str] | None
    settings: Mapping[str, str] | None
    fresh: bool
    close_when_done: bool
    max_pages: int | None


def refuse_reserved_settings(settings: Mapping[str, str]) -> None:
    for name in settings.keys() & RESERVED_SETTINGS:
        raise UsageError(
            f"-s {name} is refused: fleet sets it from the inventory.", RESERVED_SETTINGS[name]
        )


def as_asked(view: CrawlView, options: StartOptions) -> CrawlView:
    """With the desired state that the options ask for. What they leave out stays as it was."""
    before, tell = view.desired, view.crawl.fleet.operator.tell
    if options.fresh and view.workers:
        raise UsageError(
            f"--fresh would clear the crawl under {len(view.workers)} running worker(s).",
            f"Run `fleet stop {view.name}` first.",
        )
    last = DesiredState() if options.fresh else before
    kept_args = last.args if options.args is None else {}
    kept_settings = last.settings if options.settings is None else {}
    hosts, count = [host.name for host in view.crawl.fleet.hosts], options.workers_per_host
    pools = {
        pool: sorted({*members, *before.pools.get(pool, ())})
        for pool, members in view.crawl.fleet.whole_pools.items()
    }
    last_counts: dict[str, Workers] = {**before.workers, **dict.fromkeys(before.auto_hosts, "auto")}
    counts = last_counts | ({} if count is None else dict.fromkeys([*hosts, *pools], count))
    desired = DesiredState(
        args=dict(options.args or kept_args),
        settings=dict(options.settings or kept_settings),
        workers=before.workers | {host: n for host, n in counts.items() if n != "auto"},
        started_hosts=sorted({*before.started_hosts, *hosts}),
        auto_hosts=sorted(host for host, n in counts.items() if n == "auto"),
        pools=before.pools | pools,
    )
    if view.workers and (desired.args, desired.settings) != (before.args, before.settings):
        running_with = _as_flags(before.args, before.settings) or "no -a or -s"
        raise UsageError(
            f"Workers are already running with {running_with}. All workers of a crawl share the "
            "same arguments and settings.",
            f"Change them with `fleet restart`, or after `fleet stop {view.name}`.",
        )
    if kept := _as_flags(kept_args, kept_settings):
        tell(f"Keeping {kept} from the last start.")
    if count is None and (same := {str(n) for host, n in counts.items() if host in hosts}):
        tell(f"Keeping -n {', '.join(sorted(same))} from the last start.")
    return replace(view, desired=desired)


def begins_anew(view: CrawlView, earlier: Run | None, *, has_seeds: bool) -> bool:
    """Whether this start follows a crawl that is over, of a project that keeps none.

    Scrapy-Redis would have cleared it as it closed. fleet leaves that until there is something new
    to crawl, so that the failures can still be listed and retried.
    """
    info, counts = view.info, view.counts
    if info is None or info.persists or view.workers or view.config.recrawl_after:
        return False
    if not (counts.finished or counts.all_pages):  # Its dupefilter is then someone else's work.
        return False
    if view.crawl.records.failures.are_being_retried() or shares_frontier(view):
        return False
    if counts.close_limit or view.state() == "done":
        return has_seeds or info.starts_once
    # Start URLs may have been added since it was done.
    was_done = earlier is not None and earlier.outcome == "done"
    return was_done and 0 < counts.remaining == counts.seeds


def rules_in_force(crawl: Crawl) -> Iterator[str]:
    """The rules and limits that were set by hand outlive even --fresh, and hold for every run."""
    if count := len(crawl.records.exclusions.rules()):
        yield f"{count:,} rule(s) set by `fleet exclude {crawl.name}` are still in force."
    if crawl.records.rate_limits.throttled():
        yield f"Limits set by `fleet throttle {crawl.name}` are still in force."


def _as_flags(args: Mapping[str, str], settings: Mapping[str, str]) -> str:
    return " ".join(
        f"{flag} {name}={MASK if is_secret(name, value) else value}"
        for flag, values in (("-a", args), ("-s", settings))
        for name, value in values.items()
    )
