"""Checks for seeds that wait where no spider looks."""

import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

from redis import ResponseError

from fleet.crawls.view import CrawlView
from fleet.doctor.evidence import Evidence
from fleet.doctor.finding import Finding, Findings, problem_if
from fleet.redis_access import topology_of, url_of
from fleet.store.client.connection import connect
from fleet.store.crawl.frontier import type_of
from fleet.store.project.spiders import SpiderInfo

# Each SCAN call takes Redis about a millisecond, and others are served in between.
SCAN_BATCH = 1000
SCAN_CALLS = 200
_SCAN_SECONDS = 3
_MOST_SUSPECTS = 200
_MOST_DATABASES = 16
_SIZE_COMMANDS: dict[str | None, str] = {"list": "LLEN", "set": "SCARD", "zset": "ZCARD"}
_SEEDS = re.compile(r"start.?urls?", re.IGNORECASE)


def stray_seeds(evidence: Evidence, crawls: list[CrawlView]) -> Findings:
    readers = {crawl.keys.start: crawl for crawl in crawls if crawl.keys.start}
    client = evidence.fleet.store.client
    all_reported = bool(crawls) and all(crawl.info for crawl in crawls)
    for raw in _suspects(evidence, crawls):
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
        severity = problem_if(is_sure and meant and not meant.counts.remaining)
        yield Finding(severity, "stray-seeds", f"key {key}", cause, fix)


def seeds_in_another_database(evidence: Evidence, crawls: list[CrawlView]) -> Findings:
    server = evidence.fleet.inventory.redis
    own = int(urlsplit(server.url).path.strip("/") or 0)
    starved = [c for c in crawls if c.name in evidence.examined and not c.counts.remaining]
    in_use = [int(name[2:]) for name in evidence.redis_info if re.fullmatch(r"db\d+", name)]
    for number in [number for number in in_use if number != own][:_MOST_DATABASES]:
        url = urlsplit(url_of(server))._replace(path=f"/{number}").geturl()
        client = connect(url, server.timeout, topology_of(server))
        with suppress(ResponseError), closing(client):
            for crawl in starved:
                if crawl.keys.start and client.exists(crawl.keys.start):
                    yield Finding(
                        "warning",
                        "stray-seeds",
                        f"key {crawl.keys.start}",
                        f"It is in database {number}, and {crawl.name} reads database {own}.",
                        f"Push seeds with `redis-cli -n {own}`, or correct [redis] url.",
                    )


def _suspects(evidence: Evidence, crawls: list[CrawlView]) -> list[bytes]:
    """Keys named like a start key, that no spider of this or another project has reported."""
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
