"""Choosing the run that an incremental run builds on, and what follows when a site has lied."""

from contextlib import suppress
from dataclasses import replace

from fleet.context import Context
from fleet.crawls.view import CrawlView
from fleet.runs.pages import last_good, pages_of, runs_to_keep
from fleet.runs.record import Series
from fleet.specs import inputs_of
from fleet.storage import StorageError
from fleet.storage.pages import site_of_url
from fleet.store.project.runs import Run
from fleet.store.project.spiders import DesiredState
from fleet.store.project.trust import CLEARED, FULL, LIED, SAVED_BYTES, SUSPECT, Trust


def with_trust(fleet: Context, run: Run) -> Run:
    """For an attempt that begins. Only the first one chooses."""
    config = fleet.inventory.spider(run.spider)
    if not (config.incremental and runs_to_keep(fleet, run)) or run.replay:
        return run
    settings = {name: value for name, value in run.settings.items() if name != FULL}
    asked = DesiredState(args=run.args_as_written, settings=settings)
    run = replace(run, inputs=inputs_of(fleet.inventory, run.spider, run.release or "", asked))
    trust = run.trust
    if run.attempts == 1 and not (run.resumes or FULL in run.settings):
        source = last_good(fleet, Series(fleet.store, run.spider).alike(run))
        trust = Trust(source.id, source.crawl) if source else None
    if not (trust and (source := fleet.store.runs.find(trust.run))):
        return run
    with suppress(StorageError):
        pages_of(fleet, source).renew()
    distrusted = fleet.store.series.distrusted(run.spider, fleet.store.now())
    trust = replace(
        trust,
        is_same_release=source.release == run.release,
        has_same_inputs=source.inputs == run.inputs,
        ignored_fields=list(config.ignore_changes),
        distrusted=sorted({*trust.distrusted, *distrusted}),
    )
    return replace(run, trust=trust)


def misleading_urls(run: Run, view: CrawlView) -> list[str]:
    """The pages that show that an attempt may have stale items, as it took others on trust."""
    counts = view.counts
    if not (run.may_fetch_again and (counts.counters.get(SAVED_BYTES) or counts.refusal)):
        return []
    cleared = counts.counters_of(CLEARED)
    return sorted(url for url, n in counts.counters_of(SUSPECT).items() if n > cleared.get(url, 0))


def misled(trust: Trust, urls: list[str], view: CrawlView) -> Trust:
    """As it is for the next attempt."""
    by_site = {site_of_url(url): url for url in urls}
    info = view.info
    return replace(
        trust,
        distrusted=sorted({*trust.distrusted, *by_site}),
        misleading=[*trust.misleading, *map(view.inventory.redact, by_site.values())],
        restarts=trust.restarts + 1,
        stale_in=info.own_outputs + ["RedisPipeline"] * info.delivers_items if info else [],
    )


def note_lies(view: CrawlView) -> None:
    """For later runs, once an attempt has ended."""
    if sites := set(map(site_of_url, view.counts.counters_of(LIED))):
        view.crawl.fleet.store.series.distrust(view.name, sites, view.snapshot.now)
