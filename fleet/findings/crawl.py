"""Checks of a crawl's workers, and of what keeps it from moving."""

import math
import time
from collections import Counter
from collections.abc import Iterable

from fleet.crawls.view import MAX_RESTS, CrawlView
from fleet.egg import worker_digest
from fleet.findings.evidence import Evidence, Findings, note, problem, warning
from fleet.jobs.status import Slot, describe_deaths
from fleet.names import short_id
from fleet.results import Finding
from fleet.runs.report import report, some_labels
from fleet.specs import has_current_limits, version_prefix
from fleet.store.crawl.politeness import DELAYED, Rest
from fleet.store.project.spiders import KEEP_ITEMS

_DESCRIBED_RESTS = 5


# Its progress


def stalled(view: CrawlView) -> Findings:
    """There are work and workers, but no progress. It is a problem."""
    if view.state() == "stalled" and not all(worker.stopping for worker in view.workers):
        reasons = "; ".join(_reasons_for_waiting(view))
        why = f" They are waiting: {reasons}." if reasons else ""
        cause = f"It has work, but its workers make no progress.{why}"
        yield problem(cause, f"See `fleet logs {view.selector}`.")


def waiting_workers(view: CrawlView) -> Findings:
    """Workers wait for something, as for room in Redis."""
    for reason in () if any(stalled(view)) else _reasons_for_waiting(view):
        yield warning(f"Workers are waiting: {reason}.", f"See `fleet logs {view.selector}`.")


def _reasons_for_waiting(view: CrawlView) -> list[str]:
    beats = (worker.heartbeat for worker in view.workers)
    return sorted({beat.waiting_for for beat in beats if beat and beat.waiting_for})


def rests(view: CrawlView) -> Findings:
    """A site, a host or a proxy is resting after an outage or a ban."""
    for rest in view.current_rests[:_DESCRIBED_RESTS]:
        yield warning(_describe_rest(rest), _outlook(view, rest))
    if view.current_rests and (more := view.resting - _DESCRIBED_RESTS) > 0:
        yield warning(f"{more:,} more are resting.", f"See `fleet sites {view.selector}`.")


def _describe_rest(rest: Rest) -> str:
    if rest.proxy:
        return (
            f"The proxy {rest.proxy} of host {rest.host} is resting for {rest.site}: {rest.reason}."
        )
    if rest.host:
        where = f" for {rest.site}" if rest.site else ""
        return f"Host {rest.host} is resting{where}: {rest.reason}."
    return f"{rest.site or 'The whole crawl'} is resting: {rest.reason}."


def _outlook(view: CrawlView, rest: Rest) -> str:
    probe = "A probe is due"
    if (left := rest.until - view.snapshot.now) > 0:
        probe = f"It rests until {_clock(rest.until)}, in {math.ceil(left)} s"
    if rest.host or rest.proxy:
        return f"{probe}."
    latest = _clock(rest.since + view.config.give_up_after)
    return f"{probe}. If it stays down, its work fails by {latest} at the latest."


def _clock(moment: float) -> str:
    """With its zone, as it may be read in another. The dashboard shows it in the browser's."""
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(moment))


def paused_sites(view: CrawlView) -> Findings:
    """A site has asked for a pause."""
    if view.pauses:
        (site, _, seconds), more = view.pauses[0], len(view.pauses) - 1
        at_least = "at least " * (view.holds > MAX_RESTS)
        others = f", and {at_least}{more:,} other site(s) for less" if more else ""
        cause = f"{site} is paused by its Retry-After for {seconds:.0f} s more{others}."
        yield warning(cause, f"See `fleet sites {view.selector}`.")


def limited_by_delay(view: CrawlView) -> Findings:
    """Most requests of a shared run wait for the download delay."""
    counts = view.counts
    if counts.counters.get(DELAYED, 0) > max(counts.pages * 2 / 3, 2):
        yield warning(
            "The project's download delay sets the pace of the whole run, so more workers don't "
            "make it faster.",
            f"To go faster, set rate_limit under [spiders.{view.name}], which takes the place of "
            "DOWNLOAD_DELAY.",
        )


def rules_in_force(view: CrawlView) -> Findings:
    """`exclude` or `throttle` has set rules. It is a note, which `start`, `run` and `try` show."""
    records, name = view.crawl.records, view.name
    if count := len(records.exclusions.rules()):
        cause = f"{count:,} rule(s) set by `fleet exclude {name}` are still in force."
        yield note(cause, "To end one, give it again with --undo.")
    if records.rate_limits.throttled():
        cause = f"Limits set by `fleet throttle {name}` are still in force."
        yield note(cause, f"`fleet throttle {name} --reset` ends them.")


# Workers that it lacks


def crashed_workers(view: CrawlView) -> Findings:
    """A lasting crawl's workers have crashed."""
    if not (view.workers or view.counts.at_limit) and (view.has_work or view.was_cut_short):
        yield from deaths(view, view.slots)


def deaths(view: CrawlView, slots: Iterable[Slot]) -> Findings:
    """Of a lasting crawl that has no workers left, on the hosts that should have some."""
    if dead := [s for s in slots if s.has_died and s.host in view.desired.started_hosts]:
        name, again = view.name, "resumes it" if view.keys.queue else "begins it again"
        fix = f"`fleet logs {name} --errors` may say more, and `fleet start {name}` {again}."
        yield warning(describe_deaths(dead), fix)


def reached_limit(view: CrawlView) -> Findings:
    """A lasting crawl has reached `--max-pages` or a `CLOSESPIDER_*` limit."""
    start = f"`fleet start {view.name}`"
    if view.counts.at_page_limit:
        yield warning("It has reached its --max-pages.", f"{start} resumes it.")
    if limit := view.counts.close_limit:
        yield warning(f"It has reached {limit.upper()}.", f"{start} counts from zero again.")


def unattended_work(view: CrawlView) -> Findings:
    """A lasting crawl has work, but was stopped or never started."""
    snapshot, left = view.snapshot, view.counts.remaining
    # Only fleet's workers are heard from on a host that was not asked, or did not answer.
    all_seen = snapshot.release or not (snapshot.fleet.narrowed or snapshot.host_errors)
    is_explained = view.counts.at_limit or any(crashed_workers(view))
    if left and all_seen and not (view.workers or is_explained):
        cause = f"{left:,} seed(s) and request(s) wait, but it has no workers."
        yield warning(cause, f"Run `fleet start {view.name}`.")


def abandoned_runs(evidence: Evidence) -> Findings:
    """A run has lost its workers, and nothing is replacing them."""
    for view in evidence.running:
        if not any(slot.is_live for slot in view.slots):
            yield warning(
                f"Run {view.crawl.run_id} has work left, but no workers.",
                f"Run `fleet wait {view.selector}`, which replaces them, or a supervisor.",
                f"spider {view.name}",
            )


def broken_runs(evidence: Evidence) -> Findings:
    """The latest run of some spider and arguments failed, was rejected or lost data."""
    if runs := report(evidence.fleet, evidence.broken_runs):
        yield warning(
            f"The latest run is broken for {some_labels(runs, 80)}.",
            "`fleet runs --broken` says why, and `fleet run --broken` repeats them.",
        )


def orphans(view: CrawlView) -> Findings:
    """Workers have outlived their Scrapyd."""
    for host, count in Counter(w.host for w in view.workers if w.state == "orphaned").items():
        which = view.selector if view.crawl.run else f"{view.name} --host {host}"
        yield warning(
            f"{count} worker(s) of {view.name} outlived the Scrapyd of {host}, which no longer "
            "lists them.",
            f"`fleet stop {which}` still ends them.",
            f"host {host}",
        )


def orphans_of_ended_runs(evidence: Evidence) -> Findings:
    at_work = {view.crawl.id for view in evidence.running}
    for worker in evidence.snapshot.workers_of(evidence.spider):
        if worker.state == "orphaned" and worker.run and worker.crawl not in at_work:
            yield warning(
                f"A worker of run {worker.run} outlived its attempt, and the Scrapyd of "
                f"{worker.host}, which no longer lists it.",
                f"`fleet stop --job {short_id(worker.job)}` still ends it.",
                f"host {worker.host}",
            )


# Workers that are out of date. Only a lasting crawl's can be replaced: a run keeps what it has.


def older_code(view: CrawlView) -> Findings:
    """Workers run another release than the current one."""
    if (release := view.snapshot.release) is None:
        return
    others = (worker.release or "" for worker in view.workers if worker.release != release.name)
    ages = Counter("newer" if other > release.name else "older" for other in others)
    for age, count in sorted(ages.items()):
        yield _outdated(view, f"{count} worker(s) still run {age} code.", "moves them")


def other_worker_code(view: CrawlView) -> Findings:
    """Workers were started by another version of fleet. It is a note, which `exclude` shows."""
    # No warning, or two operators with different versions would be urged to restart in turn.
    specs = (worker.spec for worker in view.workers if worker.spec and not worker.stopping)
    if count := sum(not spec.version.endswith(worker_digest()) for spec in specs):
        way = "A new run has" if view.crawl.run else f"`fleet restart {view.name}` starts"
        yield note(
            f"{count} worker(s) were started by another version of fleet. An older one's workers "
            "may ignore `fleet exclude`, and whatever else is newer than they are.",
            f"{way} workers of this version.",
        )


def older_secrets(view: CrawlView) -> Findings:
    """Workers have earlier variables or secrets."""
    inventory, release = view.inventory, view.snapshot.release
    if not (release and inventory.knows_secrets):
        return
    # New secrets make no new release, but another upload of the same one.
    current = (w for w in view.workers if w.release == release.name and not w.stopping)
    specs = [worker.spec for worker in current if worker.spec]
    in_use = {spec.host for spec in specs}
    hosts = (host for host in inventory.hosts if host.name in in_use)
    todays = {host.name: version_prefix(inventory, host, release.name) for host in hosts}
    if count := sum(not spec.version.startswith(todays.get(spec.host, "")) for spec in specs):
        cause = f"{count} worker(s) still have earlier variables or secrets."
        yield _outdated(view, cause, "gives them today's")


def older_limits(view: CrawlView) -> Findings:
    """Workers lack a rate limit, or another of the inventory's keys for their spider."""
    if not (view.workers and view.inventory.knows_secrets):  # The proxy may be one.
        return
    hosts = {host.name: host for host in view.inventory.hosts}
    if count := sum(
        not has_current_limits(view.inventory, hosts.get(worker.host or ""), view.name, worker.spec)
        for worker in view.workers
        if not worker.stopping
    ):
        cause = f"{count} worker(s) lack the inventory's rate limits, budget, ban, proxy or unique."
        yield _outdated(view, cause, "applies them")


def started_without_keep_items(view: CrawlView) -> Findings:
    """Workers lack `keep_items`."""
    # One with no record has ended, though Scrapyd still lists it.
    workers = [worker for worker in view.workers if worker.record and not worker.stopping]
    count = sum(not (worker.spec and worker.spec.settings.get(KEEP_ITEMS)) for worker in workers)
    if count and view.needs_keep_items:
        yield _outdated(view, f"{count} worker(s) were started without keep_items.", "applies it")


def _outdated(view: CrawlView, cause: str, effect: str) -> Finding:
    """The fix begins with the upload that their hosts lack, if they do."""
    snapshot, in_use = view.snapshot, {worker.host for worker in view.workers}
    # `restart` refuses jobs whose arguments it can't know.
    verbs = ["stop", "start"] if any(w.spec is None for w in view.workers) else ["restart"]
    commands = [f"fleet {verb} {view.name}" for verb in verbs]
    if release := snapshot.release:
        hosts = (host for name, host in snapshot.answering.items() if name in in_use)
        if not all(snapshot.has_release(host, release.name) for host in hosts):
            commands.insert(0, snapshot.way_to_upload(release.name))
    return warning(cause, f"`{' && '.join(commands)}` {effect}.")
