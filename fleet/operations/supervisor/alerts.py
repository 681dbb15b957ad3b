"""Deciding what is news: each trouble is told once, however often it is seen."""

from dataclasses import replace

from fleet.operations.supervisor.events import News
from fleet.operations.supervisor.health import still_watched, stuck_workers
from fleet.operations.supervisor.scene import CrawlScene, Scene
from fleet.operations.supervisor.staffing import Repair, repairs_for
from fleet.store.project.supervision import Memory

# Enough that a few dead links in a row are not taken for a failing crawl.
RATE_PAGES = 50


def review(scene: Scene, patience: float) -> tuple[Memory, list[News]]:
    """What to remember, and what to tell. A trouble must last `patience` seconds to be told."""
    notes = _Notes(scene, patience)
    for name in scene.survey.hosts:
        notes.on_host(name)
    for crawl in scene.crawls.values():
        notes.on_stall(crawl)
    if not scene.is_locked:  # Halfway through a command, a crawl can look like anything.
        for crawl in scene.crawls.values():
            notes.on_failures(crawl)
            notes.on_end(crawl)
        for repair in repairs_for(scene):
            notes.on_repair(repair)
    return notes.memory(), notes.news


class _Notes:
    def __init__(self, scene: Scene, patience: float) -> None:
        self._scene, self._patience = scene, patience
        self._since: dict[str, float] = {}
        self._said = dict(scene.memory.said)
        self._windows = dict(scene.memory.windows)
        self.news: list[News] = []

    def memory(self) -> Memory:
        scene, release = self._scene, self._scene.release
        down = {name for name, view in scene.survey.hosts.items() if view.error}
        behind = {
            host.name
            for host in scene.answering
            if release and not scene.has_release(host, release.name)
        }
        return replace(
            scene.memory,
            since=self._since,
            said=self._said,
            windows=self._windows,
            watched=still_watched(scene),
            away=sorted(down | (behind & set(scene.memory.away))),
        )

    def on_host(self, name: str) -> None:
        key, error = f"host:{name}", self._scene.survey.hosts[name].error
        if error and self._has_lasted(key):
            self._say(key, "down", News("host_down", name, f"Host {name} is down. {error.cause}"))
        elif not error and key in self._said:
            del self._said[key]
            self.news.append(News("host_up", name, f"Host {name} is back."))

    def on_stall(self, crawl: CrawlScene) -> None:
        spider, stuck = crawl.spider, stuck_workers(self._scene, crawl)
        for worker in stuck:
            self._has_lasted(f"stuck:{worker.job}")
        key = f"stalled:{spider}"
        if stuck and self._scene.state_of(crawl) == "stalled" and self._has_lasted(key):
            message = f"{spider} has work and workers, but no progress. See `fleet logs {spider}`."
            self._say(key, _progress(crawl), News("stalled", spider, message))

    def on_end(self, crawl: CrawlScene) -> None:
        spider, counts, key = crawl.spider, crawl.counts, f"finished:{crawl.spider}"
        is_done = self._scene.state_of(crawl) == "done"
        is_history = is_done and not crawl.plan.started_hosts
        self._said.setdefault(key, _progress(crawl) if is_history else "")
        if is_done:
            items = None if counts.items is None else counts.items + counts.drained
            figures = {"pages": counts.pages, "items": items, "failed": counts.failed}
            known = "".join(f" {name.title()}: {n:,}." for name, n in figures.items() if n)
            self._say(key, _progress(crawl), News("finished", spider, f"{spider} is done.{known}"))

    def on_failures(self, crawl: CrawlScene) -> None:
        inventory, spider, counts = self._scene.inventory, crawl.spider, crawl.counts
        identity, pages, succeeded = self._windows.get(spider, (None, 0, 0))
        if identity != crawl.identity or pages > counts.pages:
            pages = succeeded = 0
        taken = counts.pages - pages
        is_whole_crawl = taken and not pages and self._scene.state_of(crawl) == "done"
        if taken < RATE_PAGES and not is_whole_crawl:
            return
        self._windows[spider] = [crawl.identity, counts.pages, counts.succeeded]
        failed = taken - (counts.succeeded - succeeded)
        own = inventory.spider(spider).max_failure_rate
        limit = inventory.supervisor.max_failure_rate if own is None else own
        key = f"failing:{spider}"
        if failed / taken > limit:
            message = (
                f"{failed:,} of {spider}'s last {taken:,} pages failed, which is more than "
                f"{limit:.0%}. See `fleet failed {spider}`."
            )
            self._say(key, crawl.identity, News("failing", spider, message))
        elif failed / taken <= limit / 2:  # A rate that hovers at the limit is one trouble.
            self._said.pop(key, None)

    def on_repair(self, repair: Repair) -> None:
        if repair.when != "never":
            return
        spider, host, tried = repair.spider, repair.host.name, repair.tried
        what, remedy = spider, f"`fleet start {spider}` or a new release"
        if repair.uploads:
            what, remedy = f"uploading {repair.release}", "`fleet deploy`"
        message = (
            f"Gave up on {what} on {host} after {tried.attempts} attempt(s). {repair.reason} "
            f"It takes {remedy} to try again."
        )
        about = f"{tried.release} {tried.last_at or repair.reason}"
        self._say(f"loop:{spider}/{host}", about, News("crash_loop", spider or host, message))

    def _has_lasted(self, key: str) -> bool:
        now = self._scene.now
        self._since[key] = self._scene.memory.since.get(key, now)
        return now - self._since[key] >= self._patience

    def _say(self, key: str, about: str, news: News) -> None:
        if self._said.get(key) != about:
            self._said[key] = about
            self.news.append(news)


def _progress(crawl: CrawlScene) -> str:
    """Only the runtime counts finished requests."""
    return f"{crawl.identity} {crawl.counts.finished or crawl.counts.dupefilter}"
