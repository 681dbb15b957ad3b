"""Checks for signs that a crawl's pages or items are not whole, or might not be."""

import shlex
from collections import defaultdict
from collections.abc import Iterator

from fleet.crawls.view import CrawlView
from fleet.egg.contents import some_of
from fleet.findings.evidence import Findings, note, problem, warning
from fleet.outputs.exporter import how_to_get_refused
from fleet.results import Finding
from fleet.runs.broken import rows_lost
from fleet.store.advice import (
    USE_RUN,
    USE_SHARED_DUPEFILTER,
    USE_SHARED_SCHEDULER,
    USE_TESTED_SCRAPY,
    failed_self_test,
    how_to_keep_items,
)
from fleet.store.crawl.cookies import DROPPED, NOT_SHARED, PER_WORKER, SIGN_INS_DROPPED, TOO_LARGE
from fleet.store.crawl.failures import close_reasons_in, drops_in
from fleet.store.crawl.records import SCRAPED_ITEMS
from fleet.store.project.spiders import TRIAL

# Any site has a few old URLs that lead to the same page.
_MANY_REDIRECTS = 10
_SHOWN_REDIRECTS = 3
# Nearly every crawl drops links. That is worth a warning only if so few pages are left.
_TINY_CRAWL_PAGES = 50
# Nearly every page links to another site, so those links explain only a crawl that barely began.
_TINY_FOR_OFFSITE_PAGES = 10
_DROP_CAUSES = {
    "offsite": "as offsite (allowed_domains)",
    "depth": "by depth (DEPTH_LIMIT)",
    "robots_txt": "by robots.txt (ROBOTSTXT_OBEY)",
    "url_length": "as too long (URLLENGTH_LIMIT)",
    "middleware": "by another middleware",
    "duplicate_redirect": "as duplicates after a redirect",
    "excluded": "by `fleet exclude`",
    "max_pages_per_site": "by max_pages_per_site",
}


# Guarantees


def unshared_scheduler(view: CrawlView) -> Findings:
    """A lasting crawl has no queue in Redis. It is a problem."""
    if view.info and not (view.keys.queue or view.crawl.run or view.is_only_for_runs):
        yield problem(
            "It has no queue in Redis, so each worker crawls alone and repeats the others, and no "
            "guarantee holds.",
            USE_SHARED_SCHEDULER if view.keys.start else USE_RUN,
        )


def unshared_dupefilter(view: CrawlView) -> Findings:
    """Each worker has a dupefilter of its own. It is a problem."""
    if view.info and view.keys.queue and not view.keys.dupefilter:
        cause = "It has no dupefilter in Redis, so workers fetch pages that others have fetched."
        yield problem(cause, USE_SHARED_DUPEFILTER)


def guarantees_off(view: CrawlView) -> Findings:
    """Something in the project turns a guarantee off."""
    if view.info and (view.keys.queue or view.crawl.run):
        yield from map(_guarantee_off, view.info.warnings)


def plain_workers(view: CrawlView) -> Findings:
    """Some workers lack the runtime."""
    # One that is still starting has yet to tell.
    count = sum(
        worker.foreign or bool(worker.heartbeat and worker.heartbeat.phase != "starting")
        for worker in view.plain_workers
    )
    if count and (view.mode.has_runtime or view.info is None):
        yield warning(
            f"{count} worker(s) run without fleet's runtime. A crash loses their pages in flight, "
            "and fleet can't tell when the crawl is done.",
            f"`fleet jobs {view.name}` shows their hosts and releases.",
        )


def failed_self_tests(view: CrawlView) -> Findings:
    """Some hosts' Scrapy fails the self-test."""
    # The spider info is from one host, and the others may have another Scrapy.
    said = view.info.untrusted_scrapy if view.info else None
    for scrapy, workers in view.counts.counters_of("failed_self_test").items():
        if scrapy != said:
            yield _guarantee_off(failed_self_test(scrapy, f"{workers} worker(s) of this crawl ran"))


def _guarantee_off(said: str) -> Finding:
    """From a worker's own words, of which only those on a self-test end with a next step."""
    if said.endswith(USE_TESTED_SCRAPY):
        return warning(said.removesuffix(USE_TESTED_SCRAPY).rstrip(), USE_TESTED_SCRAPY)
    fix = "Use fleet's runtime and Scrapy-Redis's own classes, if you need that guarantee."
    return warning(said, fix)


def unclaimed_results(view: CrawlView) -> Findings:
    """Items or requests bypass the runtime, so a crash may lose or repeat them."""
    if count := view.counts.counters.get("unclaimed"):
        yield warning(
            f"{count:,} item(s) or request(s) arrived with no claim, as fleet could not tell which "
            "page they came from. A crash may lose them or store them twice.",
            "Yield them from a callback.",
        )
    handed_on = view.counts.counters_of("handed_on")
    for pipeline in sorted(view.counts.counters_of("not_handed_on").keys() - handed_on.keys()):
        yield warning(
            f"{pipeline} has passed no item to RedisPipeline.process_item. If it writes to Redis "
            "directly, a crash may store an item twice.",
            "Have it call super().process_item().",
        )


# Pages


def pages_that_raised(view: CrawlView) -> Findings:
    """Pages raised an error in workers without the runtime, which list no failures."""
    if (own := view.counts.by_workers_this_round).failed:
        verdict = "" if own.have_succeeded else "No page succeeded. "
        yield warning(
            f"{verdict}{own.failed:,} of {own.pages:,} page(s) raised an error in a callback or a "
            "pipeline.",
            f"`fleet logs {view.selector} --errors` shows why.",
        )


def lost_cookies(view: CrawlView) -> Findings:
    """Requests went without cookies that one Scrapy process would have sent."""
    counters, per_worker = view.counts.counters, f'`cookies = "{PER_WORKER}"`'
    sign_ins = counters.get(SIGN_INS_DROPPED, 0)
    if dropped := counters.get(DROPPED, 0) + sign_ins:
        among = f"{sign_ins:,}" if sign_ins else "none"
        yield warning(
            f"The cookie jars are full, so the cookies of {dropped:,} site(s) that had not been "
            f"visited lately were dropped; {among} of them looked like a sign-in.",
            "If those sites need them again, raise FLEET_MAX_COOKIE_BYTES.",
        )
    if count := counters.get(TOO_LARGE):
        cause = f"{count:,} cookie(s) were dropped, as a site set over 64 kB of them for one path."
        yield warning(cause, f"{per_worker} has no such limit.")
    if counters.get(NOT_SHARED) and view.config.cookies != PER_WORKER:
        yield warning(
            "Some cookies are not shared, so a sign-in may hold on one worker only. Only the "
            '`jars` of CookiesMiddleware or a subclass are, under a meta["cookiejar"] that is a '
            "plain value.",
            f"If that is intended, set {per_worker}.",
        )


def close_reasons(view: CrawlView) -> Findings:
    """Workers closed for a reason of their own, as with `CloseSpider`."""
    for reason, count in sorted(close_reasons_in(view.counts.counters).items()):
        cause = f"{count} worker(s) closed with the reason '{reason}'."
        yield warning(cause, f"See `fleet logs {view.selector}`.")


def common_redirects(view: CrawlView) -> Findings:
    """Many requests were redirected to one page, such as a sign-in."""
    for end in view.counts.redirect_ends[:_SHOWN_REDIRECTS]:
        if end.total < _MANY_REDIRECTS:
            continue
        if end.fetched > end.dropped:
            fate = f"{end.total:,} requests were redirected to {end.url}"
            fate += f", and {end.dropped:,} of them dropped there" if end.dropped else ""
        else:
            fate = f"{end.dropped:,} requests were redirected to {end.url} and dropped there "
            fate += "as duplicates"
        again = "a new run" if view.crawl.run else f"`fleet start {view.name} --fresh`"
        yield warning(
            f"{fate}. If that is a sign-in or block page, their own pages are missing.",
            f"Only {again} fetches them again.",
        )


def drops_of_tiny_crawl(view: CrawlView) -> Findings:
    """A crawl ended with few pages, and dropped links explain it."""
    counts = view.counts
    drops = {cause: count for cause, count in drops_in(counts.counters).items() if count}
    if any(common_redirects(view)):  # Which has said it already.
        drops.pop("duplicate_redirect", None)
    usual = drops.get("offsite", 0) if counts.pages > _TINY_FOR_OFFSITE_PAGES else 0
    is_tiny = not counts.remaining and counts.pages <= _TINY_CRAWL_PAGES
    if is_tiny and drops and sum(drops.values()) - usual >= counts.pages:
        ranked = sorted(drops, key=lambda cause: -drops[cause])
        causes = ", ".join(f"{drops[cause]:,} {_DROP_CAUSES[cause]}" for cause in ranked)
        yield warning(
            f"It has only {counts.pages:,} page(s), and links were dropped: {causes}.",
            "If it should have more, change what dropped them.",
        )


def abandoned_rules(view: CrawlView) -> Findings:
    """A pattern of `fleet exclude` is too slow, so workers no longer apply it."""
    for pattern in view.abandoned_patterns:
        yield warning(
            f"Workers gave up the rule --match {shlex.quote(pattern)}, as it takes too long on "
            "some URLs.",
            f"Replace it with a simpler one, using `fleet exclude {view.selector}`.",
        )


# Items


def rows_of_dead_workers(view: CrawlView) -> Findings:
    """A worker died while a pipeline or feed may have held rows."""
    if view.may_lack_rows and not view.crawl.run:  # A run has this as its problem.
        fix = how_to_keep_items(view.name)
        if view.info and view.info.keys.items and view.mode.has_runtime:
            keeper = "keep_items" if view.info.keeps_items else "RedisPipeline, like keep_items,"
            fix = f"The list that {keeper} fills for `fleet items` is not affected."
        yield warning(rows_lost(view.may_lack_rows), fix)


def items_not_kept(view: CrawlView) -> Findings:
    """Items were scraped before `keep_items` applied."""
    if view.needs_keep_items and (count := view.counts.counters.get(SCRAPED_ITEMS)):
        cause = f"{count:,} item(s) were scraped without keep_items, so `fleet items` lacks them."
        yield warning(cause, "To have them, crawl their pages again.")


def refused_items(view: CrawlView) -> Findings:
    """A database refused items, which are set aside."""
    if view.refused_items:
        cause = f"A database refused {view.refused_items:,} item(s), which a drain set aside."
        yield warning(cause, how_to_get_refused(view.selector))


def empty_fields(view: CrawlView) -> Findings:
    """The latest items fall short of `expect.filled`."""
    outlook = "If it ends so, it is rejected. " * bool(view.crawl.run)
    for shortfall in view.shortfalls:
        yield warning(shortfall.describe(), f"{outlook}Correct the spider.{shortfall.examples}")


def outputs_off(view: CrawlView) -> Findings:
    """The feeds have switched themselves off, or a pipeline has and no list keeps the items."""
    for name, cause in _switched_off(view):
        if _loses_items(view, name):
            yield warning(cause, "It stores no items until it has what it needs there.")


def pipelines_off(view: CrawlView) -> Findings:
    """A replay's items did not pass the project's pipelines."""
    run, names = view.crawl.run, view.info.pipelines_off if view.info else []
    names = [name for name in names if name != "RedisPipeline"]  # It changes no item.
    if run and run.replay and names and TRIAL not in run.settings:
        yield warning(
            f"Its items are as the spider yielded them: {', '.join(names)} did not clean, drop or "
            "store any.",
            "To pass them through the pipelines, replay it with --pipelines.",
        )


def components_off(view: CrawlView) -> Findings:
    """A component has switched itself off, and no items are lost by it. It is a note."""
    for name, cause in _switched_off(view):
        if not _loses_items(view, name):
            yield note(cause, "None, unless you want it on.")


def _switched_off(view: CrawlView) -> Iterator[tuple[str, str]]:
    """Each component's class, with a sentence."""
    hosts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for slot in view.slots:
        if slot.record and slot.record.heartbeat:
            for component in slot.record.heartbeat.disabled_components.items():
                hosts[component].add(slot.host)
    for (path, reason), where in hosts.items():
        why = f": {reason.rstrip('.')}." if reason else ", and gave no reason."
        cause = f"{path} is enabled, but switched itself off on {some_of(sorted(where))}{why}"
        yield path.rpartition(".")[2], cause


def _loses_items(view: CrawlView, component: str) -> bool:
    is_storing = view.info is not None and component in view.info.own_outputs
    return component == "FeedExporter" or (is_storing and not view.keys.items)
