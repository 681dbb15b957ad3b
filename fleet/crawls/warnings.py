"""What an operator should know about a crawl, in the same words from every command."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from fleet.context import Context
from fleet.crawls.view import (
    MAX_RESTS,
    CrawlView,
    excluded_domains,
)
from fleet.errors import suggest
from fleet.inventory import Inventory
from fleet.jobs.snapshot import Snapshot
from fleet.jobs.workers import Worker
from fleet.specs import has_current_limits, version_prefix
from fleet.store.crawl.politeness import DELAYED, WHOLE_CRAWL
from fleet.store.project.releases import Release


def warn_of(fleet: Context, *warnings: Iterable[object], about: str = "") -> None:
    for group in warnings:
        for warning in group:
            fleet.operator.warn(f"{about}: {warning}" if about else str(warning))


def missing_guarantees(view: CrawlView, workers: list[Worker]) -> Iterator[str]:
    yield from view.info.warnings if view.info else ()
    plain = sum(not view.mode_of(worker).has_runtime for worker in workers)
    if plain and (view.mode.has_runtime or view.info is None):
        yield (
            f"{plain} worker(s) run without fleet's runtime. A crash loses their pages in flight, "
            "and fleet can't tell when the crawl is done."
        )


def pages_that_raised(view: CrawlView) -> Iterator[str]:
    """Without the runtime they are not listed as failures."""
    if (own := view.counts.by_workers_this_round).failed:
        verdict = "" if own.have_succeeded else "No page succeeded. "
        yield (
            f"{verdict}{own.failed:,} of {own.pages:,} page(s) raised an error in a callback or a "
            f"pipeline. `fleet logs {view.name} --errors` shows why."
        )


def limited_by_delay(view: CrawlView) -> Iterator[str]:
    """A shared run, once most of its requests have had to wait for the delay."""
    counts = view.counts
    if counts.counters.get(DELAYED, 0) > max(counts.pages * 2 / 3, 2):
        yield (
            "The project's download delay sets the pace of the whole run, so more workers don't "
            f"make it faster. To go faster, set rate_limit under [spiders.{view.name}], which "
            "takes the place of DOWNLOAD_DELAY."
        )


def outdated_limits(view: CrawlView, workers: list[Worker]) -> Iterator[str]:
    if not (inventory := view.inventory).knows_secrets:  # The proxy may be one.
        return
    hosts = {host.name: host for host in inventory.hosts}
    if outdated := sum(
        not (w.stopping or has_current_limits(inventory, hosts.get(w.host or ""), w.spider, w.spec))
        for w in workers
    ):
        cause = (
            f"{outdated} worker(s) lack the inventory's rate limits, budget, ban, proxy or unique."
        )
        yield f"{cause} {way_to_move(view.name, workers, view.snapshot)} applies them."


def outdated_workers(
    inventory: Inventory, workers: list[Worker], current: str, snapshot: Snapshot | None = None
) -> Iterator[str]:
    """A command that has just uploaded the release gives no `snapshot`, as its own is stale."""
    way = partial(way_to_move, workers=workers, snapshot=snapshot)
    yield from _outdated_code(workers, current, way)
    if inventory.knows_secrets:
        yield from _outdated_secrets(inventory, workers, current, way)


def _outdated_code(workers: list[Worker], current: str, way: Callable[[str], str]) -> Iterator[str]:
    outdated = Counter(
        (worker.spider, "newer" if (worker.release or "") > current else "older")
        for worker in workers
        if worker.release != current and not worker.run
    )
    for (spider, age), count in sorted(outdated.items()):
        yield f"{count} worker(s) still run {age} code: {way(spider)} moves them."


def _outdated_secrets(
    inventory: Inventory, workers: list[Worker], current: str, way: Callable[[str], str]
) -> Iterator[str]:
    """New secrets make no new release, but another upload of the same one."""
    specs = [
        w.spec for w in workers if w.release == current and w.spec and not (w.run or w.stopping)
    ]
    in_use = {spec.host for spec in specs}
    prefixes = {
        h.name: version_prefix(inventory, h, current) for h in inventory.hosts if h.name in in_use
    }
    outdated = Counter(
        spec.spider for spec in specs if not spec.version.startswith(prefixes.get(spec.host, ""))
    )
    for spider, count in sorted(outdated.items()):
        cause = f"{count} worker(s) still have earlier variables or secrets"
        yield f"{cause}: {way(spider)} gives them today's."


def way_to_move(spider: str, workers: list[Worker], snapshot: Snapshot | None = None) -> str:
    """With a `snapshot`, it begins with the upload that their hosts lack."""
    own = [worker for worker in workers if worker.spider == spider]
    # `restart` refuses jobs whose arguments it can't know.
    verbs = ["stop", "start"] if any(worker.spec is None for worker in own) else ["restart"]
    commands = [f"fleet {verb} {spider}" for verb in verbs]
    if snapshot and (release := snapshot.release):
        in_use = {worker.host for worker in own}
        hosts = (host for name, host in snapshot.answering.items() if name in in_use)
        if not all(snapshot.has_release(host, release.name) for host in hosts):
            commands.insert(0, snapshot.way_to_upload(release.name))
    return f"`{' && '.join(commands)}`"


def unused_tables(inventory: Inventory, release: Release) -> list[str]:
    return [
        f"[spiders.{name}] has no effect: the release has no such spider. "
        + suggest(name, release.spiders)
        for name in inventory.spiders
        if name not in release.spiders
    ]


def obstacles(view: CrawlView) -> Iterator[str]:
    """What keeps the crawl from moving, or from being stopped in the usual way."""
    counts, workers = view.counts, view.started_workers
    for wrong in counts.wrong_types:
        yield f"The key {wrong.key} is a {wrong.found}, not a {wrong.expected}."
    for reason in reasons_for_waiting(workers):
        yield f"Workers are waiting: {view.inventory.redact(reason)}."
    if orphans := sum(worker.state == "orphaned" for worker in workers):
        yield f"{orphans} worker(s) outlived their Scrapyd. `fleet stop` still ends them."
    if counts.at_page_limit:
        yield "It has reached its --max-pages. `fleet start` resumes it."
    if counts.close_limit:
        yield f"It has reached {counts.close_limit.upper()}. `fleet start` counts from zero again."
    if counts.has_saved_frontier:
        yield "A stop was left unfinished, with a backup of the queue. Run `fleet stop` again."
    yield from _paused_sites(view)


def _paused_sites(view: CrawlView) -> Iterator[str]:
    """Rests are holds too, and so is each host's turn to probe. They are described elsewhere."""
    if not view.counts.parked:
        return
    count, holds = view.crawl.records.lines.held(view.snapshot.now, MAX_RESTS)
    resting = {rest.site or WHOLE_CRAWL for rest in view.rests if not rest.has_retry_after}
    excluded = excluded_domains(view.crawl)
    paused = [
        h for h in holds if not (h.host or h.site in resting or excluded.rule_for_site(h.site))
    ]
    if paused:
        (site, _, seconds), more = paused[0], len(paused) - 1
        at_least = "at least " * (count > len(holds))
        others = f", and {at_least}{more:,} other site(s) for less" if more else ""
        yield f"{site} is paused by its Retry-After for {seconds:.0f} s more{others}."


def reasons_for_waiting(workers: list[Worker]) -> list[str]:
    beats = (worker.heartbeat for worker in workers)
    return sorted({beat.waiting_for for beat in beats if beat and beat.waiting_for})
