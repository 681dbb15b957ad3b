"""Checks of what is in a crawl's keys, and of seeds that wait where no spider looks."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

from redis import ResponseError

from fleet.crawls.crawl import describe_wrong_type
from fleet.crawls.ownership import begins_anew, other_projects
from fleet.crawls.view import CrawlView
from fleet.findings.evidence import Evidence, Findings, problem, problem_if, warning
from fleet.inventory.table import duration_text
from fleet.redis_access import topology_of, url_of
from fleet.specs import wanted_dupefilter
from fleet.store.client.connection import connect
from fleet.store.crawl.frontier import Dupefilter, type_of
from fleet.store.project.spiders import SpiderInfo

# A Bloom filter's error rate is still well under the chosen one, and climbs steeply from here.
_NEARLY_FULL = 0.8
# Each SCAN call takes Redis about a millisecond, and others are served in between.
SCAN_BATCH = 1000
SCAN_CALLS = 200
_SCAN_SECONDS = 3
_MOST_SUSPECTS = 200
_MOST_DATABASES = 16
_SIZE_COMMANDS: dict[str | None, str] = {"list": "LLEN", "set": "SCARD", "zset": "ZCARD"}
_SEEDS = re.compile(r"start.?urls?", re.IGNORECASE)


def wrong_types(view: CrawlView) -> Findings:
    """A key holds another Redis type than the spider needs. It is a problem."""
    for wrong in view.counts.wrong_types:
        yield problem(*describe_wrong_type(wrong.key, wrong.found, wrong.expected))


def unusable_types(view: CrawlView) -> Findings:
    # Without spider info, the counts don't know which type a key should have.
    said, client = {wrong.key for wrong in view.counts.wrong_types}, view.crawl.fleet.store.client
    for key in () if view.info else filter(None, (view.keys.start, view.keys.queue)):
        if key not in said and (kind := type_of(client, key)) not in (None, *_SIZE_COMMANDS):
            yield problem(*describe_wrong_type(key, kind, "list, set or zset"))


def others_data(view: CrawlView) -> Findings:
    """Another project has filled the keys of a spider that this one has never started."""
    counts = view.counts
    is_meant = view.inventory.project.shared_keys or view.config.shared_keys
    has_data = counts.queue or counts.dupefilter or counts.items
    if has_data and not (is_meant or view.crawl.run or view.name in view.snapshot.desired):
        for project in other_projects(view):
            yield warning(
                f"What is in its keys comes from project {project}, which uses the same Redis.",
                f"If that is meant, set shared_keys = true under [spiders.{view.name}].",
            )


def unfinished_stop(view: CrawlView) -> Findings:
    """A `stop` left its copy of the queue behind. It is a problem if the queue is empty."""
    if view.counts.has_saved_frontier:
        cause = "A stop was left unfinished, and may hold the only copy of the queue."
        yield problem_if(not view.counts.queue, cause, f"Run `fleet stop {view.name}` again.")


# The dupefilter


def stale_dupefilter(view: CrawlView) -> Findings:
    """The queue is empty but the dupefilter is not, so it would drop a new crawl's links."""
    counts = view.counts
    # A worker that holds no leases may have requests in flight that Redis doesn't know of.
    busy = any(worker.heartbeat and worker.heartbeat.in_flight for worker in view.workers)
    busy = busy or (bool(view.workers) and counts.is_anyone_busy)
    if busy or counts.queue != 0 or counts.in_flight or counts.wrong_types:
        return
    remembers = counts.has_dupefilter and counts.dupefilter_shape.kind != "expiring"
    if remembers and not begins_anew(view, None, has_seeds=True):
        yield from earlier_crawl(view)


def earlier_crawl(view: CrawlView) -> Findings:
    """What a crawl with no work remembers, which keeps a start from fetching much."""
    counts, fresh = view.counts, f"`fleet start {view.name} --fresh`"
    if view.keys.dupefilter and counts.dupefilter != 0:
        remembered = f"{counts.dupefilter:,}" if counts.dupefilter else "earlier"
        yield warning(
            f"Its queue is empty, and {view.keys.dupefilter} still holds {remembered} request(s). "
            "A seed is fetched, but links that were seen before are dropped.",
            f"To crawl them again, run {fresh} with the seeds.",
        )
    elif counts.has_begun:
        yield warning("Its start requests have already run.", f"{fresh} starts over.")


def dupefilter_without_runtime(view: CrawlView) -> Findings:
    """`"bloom"` or `recrawl_after` is set for a spider without the runtime. It is a problem."""
    kind = wanted_dupefilter(view.config).kind
    if kind != "set" and view.info and not view.mode.has_runtime:
        key = 'dupefilter = "bloom"' if kind == "bloom" else "recrawl_after"
        yield problem(
            " ".join([f"{key} needs the worker runtime.", *view.info.warnings[:1]]),
            f"Remove it from [spiders.{view.name}], or deploy with the runtime and "
            "Scrapy-Redis's own scheduler, queue and dupefilter.",
        )


def shared_dupefilter(view: CrawlView) -> Findings:
    """`"bloom"` or `recrawl_after` is set on a key that two spiders use. It is a problem."""
    # Each crawl keeps its own record of the kind, so two could disagree about one key.
    key, inventory = view.info and view.info.keys.dupefilter, view.inventory
    for name, other in view.snapshot.infos.items():
        if name == view.name or not key or other.keys.dupefilter != key:
            continue
        if any(wanted_dupefilter(s).kind != "set" for s in (view.config, inventory.spider(name))):
            yield problem(
                f"{view.name} shares the dupefilter {key} with {name}, which only a set allows.",
                "Give each its own SCHEDULER_DUPEFILTER_KEY, or remove dupefilter and "
                "recrawl_after from both.",
            )
            return


def changed_dupefilter(view: CrawlView) -> Findings:
    """The inventory asks for another kind of dupefilter than the crawl has."""
    counts, is_running = view.counts, bool(view.workers)
    present, wanted = counts.dupefilter_shape, wanted_dupefilter(view.config)
    is_in_use = is_running or counts.has_dupefilter or counts.has_saved_frontier
    if is_in_use and not present.can_become(wanted):
        stop = f"`fleet stop {view.name}` and " * is_running
        yield warning(
            f"This crawl's dupefilter is {_describe(present)}, and the inventory asks for "
            f"{_describe(wanted)}.",
            f"Change [spiders.{view.name}] back to go on, or start over with "
            f"{stop}`fleet start {view.name} --fresh`.",
        )


def full_dupefilter(view: CrawlView) -> Findings:
    """A Bloom filter is 80% full. It is a problem past its capacity."""
    shape, count = view.counts.dupefilter_shape, view.counts.dupefilter or 0
    if shape.kind == "bloom" and count >= shape.capacity * _NEARLY_FULL:
        again = "a new run" if view.crawl.run else f"`fleet start {view.name} --fresh`"
        yield problem_if(
            count > shape.capacity,
            f"Its Bloom filter is {count / shape.capacity:.0%} full, and skips about "
            f"{_percent(shape.error_rate_at(count), 2)} of new pages as seen. That rises as it "
            "fills.",
            f"A larger dupefilter_capacity takes {again}.",
        )


def _describe(shape: Dupefilter) -> str:
    if shape.kind == "bloom":
        return f"a Bloom filter for {shape.capacity:,} URLs at {_percent(shape.error_rate, 6)}"
    if shape.kind == "expiring":
        return f"a set that expires after {duration_text(shape.recrawl_after)}"
    return "a plain set"


def _percent(share: float, digits: int) -> str:
    return f"{float(f'{share * 100:.{digits}g}'):g}%"


# Stray seeds


def stray_seeds(evidence: Evidence) -> Findings:
    """Seeds wait under a key that no spider reads. It is a problem if they are surely meant for
    a spider that has no work."""
    crawls = evidence.crawls
    readers = {crawl.keys.start: crawl for crawl in crawls if crawl.keys.start}
    client = evidence.fleet.store.client
    all_reported = bool(crawls) and all(crawl.info for crawl in crawls)
    for raw in _suspects(evidence):
        key, command = raw.decode(errors="replace"), _SIZE_COMMANDS.get(type_of(client, raw))
        meant = _meant_for(key, readers)
        if not command or (evidence.spider and not (meant and meant.name == evidence.spider)):
            continue
        count = client.execute_command(command, raw)  # type: ignore[no-untyped-call]
        cause = f"{count:,} seed(s) wait under a key that no spider is known to read."
        fix = "Push them to a spider's own key, or name this one as its start_key in the inventory."
        if meant and meant.info:
            cause += f" {meant.name} reads {meant.keys.start}."
            fix = f"Push them to {meant.keys.start}, or change {meant.name}'s redis_key."
        elif meant:
            cause += f" By default, {meant.name} reads {meant.keys.start}."
            fix = f"Push them there. `fleet doctor {meant.name}` checks that spider's real key."
        # A spider that has not reported may be the one that reads it.
        is_sure = meant and meant.info and (all_reported or _prefix(key) == meant.name.lower())
        yield problem_if(is_sure and meant and not meant.counts.remaining, cause, fix, f"key {key}")


def seeds_in_another_database(evidence: Evidence) -> Findings:
    """Seeds wait in another database."""
    server, crawls = evidence.fleet.inventory.redis, evidence.crawls
    own = int(urlsplit(server.url).path.strip("/") or 0)
    starved = [c for c in crawls if c.name in evidence.examined and not c.counts.remaining]
    in_use = [int(name[2:]) for name in evidence.redis_info if re.fullmatch(r"db\d+", name)]
    for number in [number for number in in_use if number != own][:_MOST_DATABASES]:
        url = urlsplit(url_of(server))._replace(path=f"/{number}").geturl()
        client = connect(url, server.timeout, topology_of(server))
        with suppress(ResponseError), closing(client):
            for crawl in starved:
                if crawl.keys.start and client.exists(crawl.keys.start):
                    yield warning(
                        f"It is in database {number}, and {crawl.name} reads database {own}.",
                        f"Push seeds with `redis-cli -n {own}`, or correct [redis] url.",
                        f"key {crawl.keys.start}",
                    )


def _suspects(evidence: Evidence) -> list[bytes]:
    """Keys named like a start key, that no spider of this or another project has reported."""
    crawls = evidence.crawls
    starts = [crawl.keys.start.lower() for crawl in crawls if crawl.keys.start]
    known = {key for crawl in crawls for key in _keys_of(crawl)}
    # These are looked up by name, in case the scan ends early.
    suspects = [f"{crawl.name}:start_urls".encode() for crawl in crawls]
    spiders = {crawl.name.lower() for crawl in crawls}
    for raw in _scan(evidence):
        key = raw.decode(errors="replace").lower()
        if (
            re.fullmatch(r"fleet:[^:]+:profiles", key)
            and type_of(evidence.fleet.store.client, raw) == "hash"
        ):
            infos = SpiderInfo.load_all(evidence.fleet.store.client.hgetall(raw))
            known.update(key for info in infos.values() for key in info.keys.starts)
        elif key.startswith("fleet:") or len(suspects) >= len(crawls) + _MOST_SUSPECTS:
            continue
        elif key in spiders or _SEEDS.search(key) or get_close_matches(key, starts, 1, 0.85):
            suspects.append(raw)
    return sorted({raw for raw in suspects if raw.decode(errors="replace") not in known})


def _scan(evidence: Evidence) -> Iterator[bytes]:
    cursor, deadline = 0, time.monotonic() + _SCAN_SECONDS
    for _ in range(SCAN_CALLS):
        reply: Any = evidence.fleet.store.client.scan(cursor, count=SCAN_BATCH)
        cursor, keys = reply
        yield from keys
        if cursor == 0:
            return
        if time.monotonic() > deadline:
            break
    evidence.unchecked.append("Stray seeds among all keys: Redis has too many to look at each.")


def _meant_for(key: str, readers: dict[str, CrawlView]) -> CrawlView | None:
    for crawl in readers.values():
        if _prefix(key) == crawl.name.lower():
            return crawl
    # Every key ends much the same, so it is what comes before that has to be alike.
    by_stem = {_SEEDS.sub("", start).lower(): crawl for start, crawl in readers.items()}
    nearest = get_close_matches(_SEEDS.sub("", key).lower(), by_stem, 1, 0.8)
    return by_stem[nearest[0]] if nearest else None


def _prefix(key: str) -> str:
    return key.partition(":")[0].lower()


def _keys_of(crawl: CrawlView) -> tuple[str | None, ...]:
    return *crawl.keys.starts, crawl.keys.queue, crawl.keys.dupefilter, crawl.keys.items
