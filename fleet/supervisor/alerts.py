"""Alerts follow changes: what is found, and has lasted, is said once until it has cleared."""

import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fleet.control.lasting import Repair
from fleet.crawls.view import CrawlView
from fleet.findings.table import Shown, of_crawl
from fleet.inventory import Inventory
from fleet.names import fingerprint
from fleet.results import Finding
from fleet.runs.broken import rows_lost, rows_stale
from fleet.runs.output import is_withheld
from fleet.runs.record import with_counts
from fleet.runs.report import label, rejection
from fleet.store.crawl.politeness import Rest
from fleet.store.project.runs import Run
from fleet.store.project.supervision import Memory
from fleet.supervisor.batches import is_in_a_batch
from fleet.supervisor.state import STUCK, SupervisorState

# Enough that a few dead links in a row are not taken for a failing crawl.
RATE_PAGES = 50
_NAMED_CAUSES = 3


class Covered(Finding):
    """An alert on a run, of which the `runs_ended` of its batch tells too."""


@dataclass(frozen=True)
class Sighting:
    """What one look has `found` of the trouble that the memory knows by this `key`.

    Each finding is under a mark, and is said if the last sighting lacked that mark. None is
    remembered without being said. Finding nothing clears the trouble, and with no sighting at all
    it stays as it was. Keys and marks are stored, so other ones would repeat old alerts.
    """

    key: str
    found: Mapping[str, Finding | None] = field(default_factory=dict)
    about: str = ""  # To begin the alert with.
    must_last: bool = False
    is_covered: bool = False
    when_cleared: Finding | None = None


def review(state: SupervisorState, patience: float) -> tuple[Memory, list[Finding]]:
    """Returns the new memory and the alerts. Some troubles must last `patience` seconds first."""
    now, earlier = state.snapshot.now, state.memory.since
    stuck = (STUCK + job for crawl in state.crawls.values() for job in crawl.stuck)
    since = {key: earlier.get(key, now) for key in stuck}
    said, alerts = dict(state.memory.said), []
    for sighting in _sightings(state, patience):
        key, found = sighting.key, sighting.found
        if found and sighting.must_last:
            since[key] = earlier.get(key, now)
            if now - since[key] < patience:
                continue
        known = said.pop(key).split("\n") if key in said else []
        if found:
            said[key] = "\n".join(found)
        if new := [finding for mark, finding in found.items() if finding and mark not in known]:
            alert = _as_one(new, sighting.about)
            alerts.append(Covered(**vars(alert)) if sighting.is_covered else alert)
        elif known and not found and sighting.when_cleared:
            alerts.append(sighting.when_cleared)
    return replace(_with_observations(state), since=since, said=said), alerts


def _sightings(state: SupervisorState, patience: float) -> Iterator[Sighting]:
    yield from _hosts(state)
    for view in state.views.values():
        yield from _stall(state, view)
    yield from _rests(state, patience)
    yield from _fields(state)
    for run in state.ended:
        yield Sighting(_told_key(run), _bad_ending(run), is_covered=is_in_a_batch(run))
        yield Sighting(_told_key(run))
    if not state.is_locked:  # Halfway through a command, a crawl can look like anything.
        for view in state.views.values():
            yield from _failures(state, view)
            yield from _end(state, view)
        for repair in state.repairs:
            if repair.when(state.snapshot) == "never":
                yield _given_up(repair)


def _as_one(findings: list[Finding], about: str) -> Finding:
    """Sites go down together when the network does, and fields when a page's layout changes."""
    causes = list(dict.fromkeys(finding.cause for finding in findings))
    more = f" In all, there are {len(causes):,}." * (len(causes) > _NAMED_CAUSES)
    cause = " ".join(causes[:_NAMED_CAUSES]) + more
    return replace(findings[0], cause=f"{about}: {cause}" if about else cause)


def _with_observations(state: SupervisorState) -> Memory:
    """What is remembered besides the alerts."""
    snapshot, memory, release = state.snapshot, state.memory, state.snapshot.release
    behind = {
        name
        for name, host in snapshot.answering.items()
        if release and not snapshot.has_release(host, release.name)
    }
    known, pooled = set(memory.pooled), _pooled(state)
    # At the first look, a host with an older release may have been left out on purpose.
    new = {name for name in pooled - known if known or not snapshot.hosts[name].versions}
    windows = {
        name: [state.crawl_ids[name], view.counts.pages, view.counts.succeeded]
        for name, view in state.views.items()
        if not state.is_locked and _latest_pages(state, view)
    }
    return replace(
        memory,
        windows=memory.windows | windows,
        watched=state.still_watched,
        away=sorted(snapshot.host_errors.keys() | (behind & {*memory.away, *new})),
        pooled=sorted(pooled),
    )


def _pooled(state: SupervisorState) -> set[str]:
    return {host.name for host in state.snapshot.fleet.inventory.hosts if host.pool}


def _hosts(state: SupervisorState) -> Iterator[Sighting]:
    for name, host in state.snapshot.hosts.items():
        if host.error:
            down = Finding("problem", "host_down", name, f"Host {name} is down. {host.error.cause}")
            yield Sighting(f"host:{name}", {"down": down}, must_last=True)
        else:
            back = Finding("note", "host_up", name, f"Host {name} is back.")
            yield Sighting(f"host:{name}", when_cleared=back)
    for name in set(state.memory.pooled) - _pooled(state):
        yield Sighting(f"host:{name}")


def _alerts(view: CrawlView, code: str, event: str) -> list[Finding]:
    """What the table of checks finds with this code, under the name that targets know it by."""
    found = (finding for finding in of_crawl(view, Shown.ALERT) if finding.check == code)
    return [replace(finding, check=event, subject=view.name) for finding in found]


def _stall(state: SupervisorState, view: CrawlView) -> Iterator[Sighting]:
    """It never clears, so it is told again only after progress."""
    for alert in _alerts(view, "stalled", "stalled") if state.crawls[view.name].stuck else ():
        found = {_progress(state, view): alert}
        yield Sighting(f"stalled:{view.name}", found, view.name, must_last=True)


def _rests(state: SupervisorState, patience: float) -> Iterator[Sighting]:
    """A spider's lasting crawl and all of its runs share their alerts."""
    found: dict[str, dict[str, Finding]] = defaultdict(dict)
    for view in (*state.views.values(), *state.running):
        for rest in view.current_rests:
            if rest.kind == "ban" or view.snapshot.now - rest.since >= patience:
                event, route = _event_for(rest), f"{rest.site}/{rest.host}/{rest.proxy}"
                alone = replace(view, rests=[rest], resting=1)  # The check names only a few.
                found[f"{event}:{view.name}"][route] = _alerts(alone, "resting", event)[0]
    # Each run finds out anew that a site is down, so only one that gets pages shows it to be up.
    at_work = (view for view in state.running if view.counts.succeeded and not view.current_rests)
    undecided = state.with_runs - {view.name for view in at_work}
    for key in sorted({*found, *state.memory.said}):
        event, _, spider = key.partition(":")
        if key in found or (event in ("site_down", "banned") and spider not in undecided):
            yield Sighting(key, found[key], spider)


def _event_for(rest: Rest) -> str:
    """A site that fails only one host or proxy is not down: it refuses that route."""
    is_refused = rest.kind in ("ban", "block") or (rest.site and (rest.host or rest.proxy))
    return "banned" if is_refused else "site_down"


def _fields(state: SupervisorState) -> Iterator[Sighting]:
    """A field's trouble lasts until it is filled as expected again, or its crawl ends."""
    said, views = state.memory.said, [*state.views.values(), *state.running]
    watched = {f"filled:{view.crawl.id}": view for view in views if view.config.expect.filled}
    yield from (Sighting(key) for key in said if key.startswith("filled:") and key not in watched)
    for key, view in watched.items():
        recent, expected = view.recent_coverage, view.config.expect.filled
        known = said.get(key, "").split("\n") if recent.items else []
        lasting = [f for f in expected if f in known and recent.shares.get(f, 0) < expected[f]]
        # A crawl that has ended is judged as a whole.
        is_going = view.crawl.run or (view.workers and view.state() != "done")
        fields = (shortfall.field for shortfall in view.shortfalls)
        alerts = zip(fields, _alerts(view, "empty-field", "check_failed"), strict=True)
        new = {name: alert for name, alert in alerts if is_going and name not in lasting}
        found, run = dict.fromkeys(lasting) | new, view.crawl.run
        yield Sighting(key, found, _name_of(run) if run else view.name, is_covered=bool(run))
        run = run or state.started.get(view.name)
        if run and (new or _told_key(run) in said):
            yield Sighting(_told_key(run), {f"filled.{name}": None for name in found})


def _told_key(run: Run) -> str:
    """For the checks that were alerted on while it went, and need no second alert at its end."""
    return f"told:{run.id}"


def _bad_ending(run: Run) -> dict[str, Finding]:
    """A crawl that `start` began has alerts of its own, but none tells of its output."""
    name = _name_of(run)
    if run.outcome == "failed" and (run.kind == "run" or run.output):
        cause, fix = f"{name} failed. {run.detail}", f"See `fleet runs --run {run.id}`."
        return {"failed": Finding("problem", "run_failed", run.spider, cause, fix)}
    if run.is_rejected:
        error = rejection(name, run.id, run.checks, "Its output is held back." * is_withheld(run))
        rejected = Finding("problem", "check_failed", run.spider, error.cause, error.next_step)
        return dict.fromkeys(run.missed, rejected)
    if run.may_lack_rows or (run.ended_well and run.may_have_stale_rows):
        lacking, stale = run.may_lack_rows, run.may_have_stale_rows
        cause = f"{name} is done, but {rows_lost(lacking) if lacking else rows_stale(stale)}"
        return {"failed": Finding("problem", "run_failed", run.spider, cause)}
    return {}


def _failures(state: SupervisorState, view: CrawlView) -> Iterator[Sighting]:
    if (latest := _latest_pages(state, view)) is None:
        return
    (pages, failed), spider, own = latest, view.name, view.config.max_failure_rate
    limit = view.inventory.supervisor.max_failure_rate if own is None else own
    if failed / pages > limit:
        cause = f"{failed:,} of {spider}'s last {pages:,} pages failed, which is more than "
        fix = f"See `fleet failed {spider}`."
        failing = Finding("problem", "failing", spider, f"{cause}{limit:.0%}.", fix)
        yield Sighting(f"failing:{spider}", {state.crawl_ids[spider]: failing})
    elif failed / pages <= limit / 2:  # A rate that hovers at the limit is one problem.
        yield Sighting(f"failing:{spider}")


def _latest_pages(state: SupervisorState, view: CrawlView) -> tuple[int, int] | None:
    """Those since its failure rate was last taken and how many failed, once they are enough."""
    counts = view.counts
    crawl_id, pages, succeeded = state.memory.windows.get(view.name, (None, 0, 0))
    if crawl_id != state.crawl_ids[view.name] or pages > counts.pages:
        pages = succeeded = 0
    taken = counts.pages - pages
    is_whole_crawl = taken and not pages and view.state() == "done"
    if taken < RATE_PAGES and not is_whole_crawl:
        return None
    return taken, taken - (counts.succeeded - succeeded)


def _end(state: SupervisorState, view: CrawlView) -> Iterator[Sighting]:
    spider, key = view.name, f"finished:{view.name}"
    is_first_look = key not in state.memory.said
    if view.state() != "done":
        if is_first_look:
            yield Sighting(key, {"": None})
    elif is_first_look and not view.desired.started_hosts:  # It may have ended long ago.
        yield Sighting(key, {_progress(state, view): None})
    else:
        figures = view.counts.pages, view.items_total, view.counts.failed
        if run := state.started.get(spider):
            run = with_counts(run, view)
            figures = run.pages or 0, run.items, run.failed or 0
        named = zip(("Pages", "Items", "Failed"), figures, strict=True)
        cause = f"{spider} is done." + "".join(f" {name}: {n:,}." for name, n in named if n)
        found = {_progress(state, view): Finding("note", "finished", spider, cause)}
        yield Sighting(key, found, is_covered=bool(run and is_in_a_batch(run)))


def _given_up(repair: Repair) -> Sighting:
    spider, host, tried = repair.spider, repair.host.name, repair.tried
    what, remedy = spider, f"`fleet start {spider}` or a new release"
    if not repair.change:
        what, remedy = f"uploading {repair.release}", "`fleet deploy`"
    cause = f"Gave up on {what} on {host} after {tried.attempts} attempt(s). {repair.reason}"
    alert = Finding(
        "problem", "crash_loop", spider or host, cause, f"It takes {remedy} to try again."
    )
    mark = f"{tried.release} {tried.last_at or repair.reason}".partition("\n")[0]
    return Sighting(f"loop:{spider}/{host}", {mark: alert})


def _name_of(run: Run) -> str:
    return f"Run {run.id} of {label(run)}"


def _progress(state: SupervisorState, view: CrawlView) -> str:
    """Only the runtime counts finished requests."""
    return f"{state.crawl_ids[view.name]} {view.counts.finished or view.counts.dupefilter}"


class Outage:
    """Alerts once that Redis is down, and once that it is back.

    This is the one thing that can't be remembered in Redis. An empty file stands for "alerted", so
    that neither `--once` nor a restart during the outage alerts again.
    """

    def __init__(self) -> None:
        self._since: float | None = None
        self._told_without_file = False

    def goes_on(self, inventory: Inventory, cause: str, patience: float) -> list[Finding]:
        self._since = self._since or time.monotonic()
        if self._told_without_file or time.monotonic() - self._since < patience:
            return []
        file = _file_for(inventory)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(exist_ok=False)
        except OSError:
            if os.path.lexists(file):
                return []
            self._told_without_file = True
        return [Finding("problem", "redis_down", "redis", f"{cause} {_witness()}")]

    def is_over(self, inventory: Inventory) -> list[Finding]:
        was_told, self._told_without_file, self._since = self._told_without_file, False, None
        try:
            _file_for(inventory).unlink()
        except OSError:
            if not was_told:
                return []
        message = f"Redis at {inventory.redis.address} is back. {_witness()}"
        return [Finding("note", "redis_up", "redis", message)]


def _witness() -> str:
    """Each supervisor's machine alerts, and one may be alone in being cut off."""
    return f"Seen from {socket.gethostname()}."


def _file_for(inventory: Inventory) -> Path:
    # Unlike Path.home(), this does not raise for a user who has no home.
    default = os.path.expanduser("~/.local/state")  # noqa: PTH111
    name = fingerprint([inventory.project.name, inventory.redis.address])[:16]
    return Path(os.environ.get("XDG_STATE_HOME") or default, "fleet", f"redis-down-{name}")
