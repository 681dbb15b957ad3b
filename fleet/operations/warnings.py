"""What an operator should know about a crawl, in the same words from every command."""

from collections import Counter

from fleet.errors import suggest
from fleet.inventory import Inventory
from fleet.operations.context import Fleet
from fleet.operations.orders import has_its_politeness, has_proxy
from fleet.operations.survey import Worker
from fleet.operations.verdict import holds_leases
from fleet.store.crawl.records import Counts, CrawlRecords
from fleet.store.project.releases import Release
from fleet.store.project.spiders import SpiderInfo


def guarantee_warnings(profile: SpiderInfo | None, workers: list[Worker]) -> list[str]:
    warnings = list(profile.warnings) if profile else []
    leased = profile is None or profile.leases
    if leased and (plain := sum(not holds_leases(worker, profile) for worker in workers)):
        warnings.append(
            f"{plain} worker(s) run without fleet's runtime. A crash loses their pages in flight, "
            "and fleet can't tell when the crawl is done."
        )
    return warnings


def proxy_warnings(fleet: Fleet, spider: str, profile: SpiderInfo) -> list[str]:
    handler = profile.own_download_handler
    if not handler or not any(has_proxy(fleet.inventory, host, spider) for host in fleet.hosts):
        return []
    return [f'It downloads with {handler}, which goes direct unless it reads meta["proxy"].']


def older_politeness(inventory: Inventory, spider: str, workers: list[Worker]) -> list[str]:
    hosts = {host.name: host for host in inventory.hosts}
    astray = [
        worker
        for worker in workers
        if not worker.stopping
        and not has_its_politeness(inventory, hosts.get(worker.host or ""), spider, worker.spec)
    ]
    cause = f"{len(astray)} worker(s) lack the inventory's rate limits or proxy."
    return [f"{cause} {way_to_move(spider, workers)} applies them."] if astray else []


def unused_tables(inventory: Inventory, release: Release) -> list[str]:
    return [
        f"[spiders.{name}] has no effect: the release has no such spider. "
        + suggest(name, release.spiders)
        for name in inventory.spiders
        if name not in release.spiders
    ]


def paused_sites(fleet: Fleet, crawl: CrawlRecords) -> list[str]:
    left = crawl.rate_limits.pauses(fleet.store.now())
    if not left:
        return []
    longest = max(left, key=left.__getitem__)
    others = f", and {len(left) - 1:,} other site(s) for less" if len(left) > 1 else ""
    return [f"{longest} is paused by its Retry-After for {left[longest]:.0f} s more{others}."]


def way_to_move(spider: str, workers: list[Worker]) -> str:
    """`restart` refuses jobs whose arguments it can't know."""
    if any(worker.spec is None for worker in workers if worker.spider == spider):
        return f"`fleet stop {spider} && fleet start {spider}`"
    return f"`fleet restart {spider}`"


def older_code(workers: list[Worker], current: str | None) -> list[str]:
    if current is None:
        return []
    astray = Counter(
        (worker.spider, "newer" if (worker.release or "") > current else "older")
        for worker in workers
        if worker.release != current
    )
    return [
        f"{count} worker(s) still run {age} code: {way_to_move(spider, workers)} moves them."
        for (spider, age), count in sorted(astray.items())
    ]


def warn_of_older_code(fleet: Fleet, workers: list[Worker], current: str) -> None:
    for warning in older_code(workers, current):
        fleet.operator.warn(warning)


def troubles(fleet: Fleet, counts: Counts, workers: list[Worker]) -> list[str]:
    found = [f"The key {w.key} is a {w.found}, not a {w.expected}." for w in counts.wrong_types]
    reasons = {w.heartbeat.waiting_for for w in workers if w.heartbeat and w.heartbeat.waiting_for}
    found += [f"Workers are waiting: {fleet.inventory.redact(r)}." for r in sorted(reasons)]
    if orphans := sum(worker.state == "orphaned" for worker in workers):
        found.append(f"{orphans} worker(s) outlived their Scrapyd. `fleet stop` still ends them.")
    if counts.at_page_limit:
        found.append("It has reached its --max-pages. `fleet start` resumes it.")
    if counts.has_saved_frontier:
        found.append(
            "A stop was left unfinished. Run `fleet stop` to settle its copy of the queue."
        )
    return found
