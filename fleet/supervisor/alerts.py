"""Deciding what to alert on. Each problem is reported once, however often it is seen."""

from dataclasses import replace

from fleet.control.lasting import Repair
from fleet.crawls.fields import Shortfall, examples, recent_shortfalls
from fleet.crawls.outputs import rows_lost
from fleet.crawls.rests import current_rests, describe
from fleet.crawls.view import CrawlView
from fleet.runs.output import is_withheld
from fleet.runs.record import with_counts
from fleet.runs.report import label, rejection
from fleet.store.crawl.politeness import Rest
from fleet.store.project.runs import Run
from fleet.store.project.supervision import Memory
from fleet.supervisor.events import News
from fleet.supervisor.state import STUCK, SupervisorState

# Enough that a few dead links in a row are not taken for a failing crawl.
RATE_PAGES = 50


def review(state: SupervisorState, patience: float) -> tuple[Memory, list[News]]:
    """Returns the new memory and the alerts. A problem must last `patience` seconds first."""
    checks = _Review(state, patience)
    for name in state.snapshot.hosts:
        checks.on_host(name)
    for view in state.views.values():
        checks.on_stall(view)
        checks.on_rests(view)
    checks.on_fields([*state.views.values(), *state.running])
    for run in state.ended:
        checks.on_run(run)
    if not state.is_locked:  # Halfway through a command, a crawl can look like anything.
        for view in state.views.values():
            checks.on_failures(view)
            checks.on_end(view)
        for repair in state.repairs:
            checks.on_repair(repair)
    return checks.memory(), checks.news


class _Review:
    def __init__(self, state: SupervisorState, patience: float) -> None:
        self._snapshot, self._state, self._patience = state.snapshot, state, patience
        self._since: dict[str, float] = {}
        self._said = dict(state.memory.said)
        self._windows = dict(state.memory.windows)
        self.news: list[News] = []

    def memory(self) -> Memory:
        snapshot, state, release = self._snapshot, self._state, self._snapshot.release
        behind = {
            name
            for name, host in snapshot.answering.items()
            if release and not snapshot.has_release(host, release.name)
        }
        known = set(state.memory.pooled)
        pooled = {host.name for host in snapshot.fleet.inventory.hosts if host.pool}
        # At the first look, a host with an older release may have been left out on purpose.
        new = {name for name in pooled - known if known or not snapshot.hosts[name].versions}
        of_those_gone = {f"host:{name}" for name in known - pooled}
        return replace(
            state.memory,
            since=self._since,
            said={key: about for key, about in self._said.items() if key not in of_those_gone},
            windows=self._windows,
            watched=state.still_watched,
            away=sorted(snapshot.host_errors.keys() | (behind & {*state.memory.away, *new})),
            pooled=sorted(pooled),
        )

    def on_host(self, name: str) -> None:
        key, error = f"host:{name}", self._snapshot.hosts[name].error
        if error and self._has_lasted(key):
            self._say(key, "down", News("host_down", name, f"Host {name} is down. {error.cause}"))
        elif not error and key in self._said:
            del self._said[key]
            self.news.append(News("host_up", name, f"Host {name} is back."))

    def on_stall(self, view: CrawlView) -> None:
        spider, stuck = view.name, self._state.crawls[view.name].stuck_workers()
        for worker in stuck:
            self._has_lasted(STUCK + worker.job)
        key = f"stalled:{spider}"
        if stuck and view.state() == "stalled" and self._has_lasted(key):
            message = f"{spider} has work and workers, but no progress. See `fleet logs {spider}`."
            self._say(key, self._progress(view), News("stalled", spider, message))

    def on_rests(self, view: CrawlView) -> None:
        """Sites that go down together, as when the network does, make one alert."""
        spider, now = view.name, self._snapshot.now
        lasting = [
            rest
            for rest in current_rests(view)
            if rest.kind == "ban" or now - rest.since >= self._patience
        ]
        for event in ("site_down", "banned"):
            key = f"{event}:{spider}"
            routes = {
                f"{rest.site}/{rest.host}/{rest.proxy}": rest
                for rest in lasting
                if _event_for(rest) == event
            }
            known = self._said.pop(key, "").split("\n")
            if routes:
                self._said[key] = "\n".join(routes)
            if new := [rest for route, rest in routes.items() if route not in known]:
                more = f" In all, {len(new):,} began to rest." if len(new) > 1 else ""
                message = f"{spider}: {describe(new[0])}{more} See `fleet status {spider}`."
                self.news.append(News(event, spider, message))

    def on_fields(self, views: list[CrawlView]) -> None:
        """A field's problem lasts until it is filled as expected again, or its crawl ends."""
        said = {key: self._said.pop(key) for key in list(self._said) if key.startswith("filled:")}
        for view in views:
            if not (expected := view.config.expect.filled):
                continue
            key, shares = f"filled:{view.crawl.id}", view.recent_coverage.shares
            known = said.get(key, "").split("\n") if view.recent_coverage.items else []
            lasting = [
                f for f, share in expected.items() if f in known and shares.get(f, 0) < share
            ]
            # A crawl that has ended is judged as a whole.
            is_going = view.crawl.run or (view.workers and view.state() != "done")
            new = [s for s in recent_shortfalls(view) if is_going and s.field not in lasting]
            if fields := [*lasting, *(shortfall.field for shortfall in new)]:
                self._said[key] = "\n".join(fields)
            if new:
                self.news.append(_fields_alert(view, new))
            run = view.crawl.run or self._state.started.get(view.name)
            if run and (new or _told_key(run) in self._said):
                self._said[_told_key(run)] = "\n".join(f"filled.{field}" for field in fields)

    def on_end(self, view: CrawlView) -> None:
        spider, counts, key = view.name, view.counts, f"finished:{view.name}"
        is_done = view.state() == "done"
        is_history = is_done and not view.desired.started_hosts
        self._said.setdefault(key, self._progress(view) if is_history else "")
        if is_done:
            figures = {"pages": counts.pages, "items": view.items_total, "failed": counts.failed}
            if run := self._state.started.get(spider):
                run = with_counts(run, view)
                figures = {"pages": run.pages, "items": run.items, "failed": run.failed}
            known = "".join(f" {name.title()}: {n:,}." for name, n in figures.items() if n)
            self._say(
                key, self._progress(view), News("finished", spider, f"{spider} is done.{known}")
            )

    def on_run(self, run: Run) -> None:
        """A crawl that `start` began has alerts of its own, but none tells of its output."""
        told = self._said.pop(_told_key(run), "").split("\n")
        if run.outcome == "failed" and (run.kind == "run" or run.output):
            cause = f"Run {run.id} of {label(run)} failed. {run.detail}"
            message = f"{cause} See `fleet runs --run {run.id}`."
            self.news.append(News("run_failed", run.spider, message))
        elif run.may_lack_rows and not run.is_rejected:
            message = f"Run {run.id} of {label(run)} is done, but {rows_lost(run.may_lack_rows)}"
            self.news.append(News("run_failed", run.spider, message))
        elif run.is_rejected and not run.missed.issubset(told):
            held = "Its output is held back." if is_withheld(run) else ""
            kept = rejection(f"Run {run.id} of {label(run)}", run.id, run.checks, held)
            self.news.append(News("check_failed", run.spider, str(kept)))

    def on_failures(self, view: CrawlView) -> None:
        inventory, spider, counts = view.inventory, view.name, view.counts
        crawl_id = self._state.crawl_ids[spider]
        identity, pages, succeeded = self._windows.get(spider, (None, 0, 0))
        if identity != crawl_id or pages > counts.pages:
            pages = succeeded = 0
        taken = counts.pages - pages
        is_whole_crawl = taken and not pages and view.state() == "done"
        if taken < RATE_PAGES and not is_whole_crawl:
            return
        self._windows[spider] = [crawl_id, counts.pages, counts.succeeded]
        failed = taken - (counts.succeeded - succeeded)
        own = view.config.max_failure_rate
        limit = inventory.supervisor.max_failure_rate if own is None else own
        key = f"failing:{spider}"
        if failed / taken > limit:
            message = (
                f"{failed:,} of {spider}'s last {taken:,} pages failed, which is more than "
                f"{limit:.0%}. See `fleet failed {spider}`."
            )
            self._say(key, crawl_id, News("failing", spider, message))
        elif failed / taken <= limit / 2:  # A rate that hovers at the limit is one problem.
            self._said.pop(key, None)

    def on_repair(self, repair: Repair) -> None:
        if repair.when(self._snapshot) != "never":
            return
        spider, host, tried = repair.spider, repair.host.name, repair.tried
        what, remedy = spider, f"`fleet start {spider}` or a new release"
        if not repair.change:
            what, remedy = f"uploading {repair.release}", "`fleet deploy`"
        message = (
            f"Gave up on {what} on {host} after {tried.attempts} attempt(s). {repair.reason} "
            f"It takes {remedy} to try again."
        )
        about = f"{tried.release} {tried.last_at or repair.reason}"
        self._say(f"loop:{spider}/{host}", about, News("crash_loop", spider or host, message))

    def _progress(self, view: CrawlView) -> str:
        """Only the runtime counts finished requests."""
        done = view.counts.finished or view.counts.dupefilter
        return f"{self._state.crawl_ids[view.name]} {done}"

    def _has_lasted(self, key: str) -> bool:
        now = self._snapshot.now
        self._since[key] = self._state.memory.since.get(key, now)
        return now - self._since[key] >= self._patience

    def _say(self, key: str, about: str, news: News) -> None:
        if self._said.get(key) != about:
            self._said[key] = about
            self.news.append(news)


def _told_key(run: Run) -> str:
    """For the checks that were alerted on while it went, and need no second alert at its end."""
    return f"told:{run.id}"


def _fields_alert(view: CrawlView, shortfalls: list[Shortfall]) -> News:
    """Fields that go together, as when a page's layout changes, make one alert."""
    first, *others = shortfalls
    run = view.crawl.run
    name = f"Run {run.id} of {label(run)}" if run else view.name
    more = f" Also too seldom filled: {', '.join(s.field for s in others)}." if others else ""
    more += " If it ends so, it is rejected." * bool(run)
    return News(
        "check_failed", view.name, f"{name}: {first.describe()}{more}{examples(view, first)}"
    )


def _event_for(rest: Rest) -> str:
    """A site that fails only one host or proxy is not down: it refuses that route."""
    is_refused = rest.kind in ("ban", "block") or (rest.site and (rest.host or rest.proxy))
    return "banned" if is_refused else "site_down"
