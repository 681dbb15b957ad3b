"""`seed`, `queue`, `forget` and `exclude`: what a crawl is to fetch."""

import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from typing import Self

from w3lib.url import canonicalize_url, safe_url_string

from fleet.arguments import SeedArguments, pairs
from fleet.context import Context
from fleet.crawls.ownership import refuse_others_data
from fleet.crawls.probe import crawl_to_seed, with_certain_keys
from fleet.crawls.queue import (
    KeyUse,
    QueuedRequest,
    Sample,
    key_uses,
    next_work,
    own_requests,
    parked_domains,
    read_url,
    sample_domains,
)
from fleet.crawls.seeding import Seeded, Seeder, SeedingInterruptedError, target_for
from fleet.crawls.view import CrawlView, Mode, find_crawl
from fleet.errors import FleetError, UsageError
from fleet.findings.table import Shown, warn_of, warn_of_crawl
from fleet.inventory.spiders import require_domain
from fleet.names import selector
from fleet.redaction import redact
from fleet.results import Result
from fleet.runs.lookup import latest_runs, shown_crawl
from fleet.runs.rules import (
    crawl_to_steer,
    exclusions_of,
    pass_on_rules,
    who_must_follow,
    would_ignore_rules,
)
from fleet.seeds import SeedInput, Spool, read_seeds
from fleet.seeds.urls import url_problem
from fleet.store.crawl.exclusions import Matcher, Rule, SlowRuleError
from fleet.store.crawl.frontier import KeySize, QueuePeek, size_keys
from fleet.store.project.runs import Run

_REQUEST_BYTES = 64_000
_USUAL_ORDER = {"zset": "priority", "list": "fifo"}
# By then, workers have the rule and have sent what they had queued before it.
_WORKERS_FOLLOW_SECONDS = 0.5
# One may call Redis only once a second, and then has to report what it has dropped.
_LONE_WORKERS_FOLLOW_SECONDS = 1.5
# What most often makes a pattern backtrack: a long word, a long number, and many parts.
_TRIAL_URLS = [
    f"https://www.example.com/{part * 40}~" for part in ("a", "1", "a/", "a-", "1/", "?a=1&")
]
_SHOWN_CHARACTERS = 80


class SeedPreview:
    """The seeds that would be added, to be iterated once."""

    def __init__(self, fleet: Context, given: SeedInput) -> None:
        self._open = ExitStack()
        self._spool = spool = self._open.enter_context(read_seeds(given, fleet.listener))
        self.count, self.repeats, self.invalid = spool.count, spool.repeats, spool.invalid

    def __iter__(self) -> Iterator[str]:
        with self._open:
            for seeds in self._spool:
                yield from seeds


def seed(fleet: Context, spider: str, spool: Spool, given: SeedArguments) -> Seeded:
    """Add every seed but the first `offset`, which an earlier run has dealt with."""
    args = pairs(given["args"])
    fleet.require_own_project()
    try:
        target = target_for(crawl_to_seed(fleet, spider, args).crawl, spool, given["priority"])
    except KeyboardInterrupt:
        raise SeedingInterruptedError("Interrupted. Nothing was added.", "Run it again.") from None
    return Seeder(fleet, target, spool, once=False, offset=given["offset"]).run()


@dataclass(frozen=True)
class QueueReport(Result):
    """`in_worker` of the `queue` are with a run's lone worker, which tells only of the newest."""

    spider: str
    queue: int | None
    parked: int
    order: str | None
    order_guessed: bool
    next: list[QueuedRequest]
    sample: Sample
    keys: list[KeyUse]
    keys_guessed: bool
    run: str | None = None
    in_worker: int = 0


def look_at_queue(
    fleet: Context, spider: str | None, limit: int, sample_size: int, run: str | None = None
) -> QueueReport:
    view = shown_crawl(fleet, spider, run)
    keys, counts, uses = view.keys, view.counts, key_uses(view)
    queue = next(
        (KeySize(use.key, use.type, use.entries) for use in uses if use.role == "queue"),
        KeySize("", "none", None),
    )
    as_reported = keys.queue_order is not None and queue.type in ("none", keys.queue_type)
    order = keys.queue_order if as_reported else _USUAL_ORDER.get(queue.type)
    peek = QueuePeek(fleet.store.client, queue)
    own = own_requests(view)
    sample = parked_domains(view) if counts.parked > (queue.entries or 0) + len(own) else None
    is_known = queue.entries is not None
    if shown := view.crawl.run:  # Its key in Redis proves nothing until its worker has reported.
        has_reported = counts.remaining or counts.finished or not shown.is_going
        is_known = is_known and view.mode.has_runtime and bool(has_reported)
        if counts.own_requests and not shown.is_going:
            fleet.listener.tell(f"Run {shown.id} has ended, and what its worker had left is gone.")
    return QueueReport(
        spider=view.name,
        queue=(queue.entries or 0) + counts.own_requests if is_known else None,
        parked=counts.parked,
        order=order,
        order_guessed=order is not None and not as_reported,
        next=next_work(view, peek, order, limit, _REQUEST_BYTES, own),
        sample=sample or sample_domains(peek, sample_size, own),
        keys=uses,
        keys_guessed=view.crawl.keys_guessed,
        run=view.crawl.run_id,
        in_worker=counts.own_requests,
    )


@dataclass(frozen=True)
class Forgotten(Result):
    spider: str
    forgotten: list[str]
    not_found: list[str]


def forget(fleet: Context, spider: str, urls: Iterable[str]) -> Forgotten:
    fingerprints = {url: checked_fingerprint(fleet, url) for url in map(str.strip, urls)}
    fleet.require_own_project()
    view = find_crawl(fleet, spider)
    if view.is_vacant and latest_runs(view):
        raise UsageError(
            f"{spider} has only runs, and no lasting crawl. Nothing was changed.",
            f"Each run begins with an empty dupefilter, so `fleet run {spider}` fetches all.",
        )
    view = with_certain_keys(view, ["dupefilter"])
    refuse_others_data(view, ["dupefilter"])
    refuse_other_dupefilters(view)
    found = view.crawl.records.clearing.forget(fingerprints)

    # Two spellings of one URL share a fingerprint, which only the first of them finds.
    removed = {fingerprints[url] for url in found if found[url].in_dupefilter}
    result = Forgotten(spider, [], [])
    for url, places in found.items():
        was_known = places.was_start_url or fingerprints[url] in removed
        (result.forgotten if was_known else result.not_found).append(fleet.inventory.redact(url))
    if result.not_found and not view.keys.dupefilter_type:
        fleet.listener.warn(
            f"{spider}'s dupefilter is not known to be Scrapy-Redis's own, so it may hold a URL "
            "in a form that fleet cannot find."
        )
    warn_of(fleet, other_fingerprints(view, all_found=not result.not_found))
    return result


def fingerprint(url: str) -> str:
    """What Scrapy-Redis keeps in the dupefilter for `Request(url)`."""
    request = {"method": "GET", "url": canonicalize_url(safe_url_string(url)), "body": ""}
    data = json.dumps(request, sort_keys=True).encode()
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def checked_fingerprint(fleet: Context, url: str) -> str:
    if not (problem := url_problem(url)):
        try:
            return fingerprint(url)
        except ValueError:
            problem = "it is malformed"
    raise UsageError(
        f"Cannot forget {fleet.inventory.redact(url)!r}: {problem}. Nothing was changed.",
        "Give a whole URL, such as https://example.com/.",
    )


def other_fingerprints(view: CrawlView, *, all_found: bool) -> Iterator[str]:
    """w3lib decides a URL's canonical form, and its releases differ on some URLs."""
    jobs, own = view.crawl.fleet.store.jobs.history().values(), metadata.version("w3lib")
    beats = (job.heartbeat for job in jobs if job.heartbeat and job.spider == view.name)
    used = {beat.versions["w3lib"] for beat in beats if "w3lib" in beat.versions}
    # With several in use, a URL that was found may be there under a second fingerprint too.
    if (others := sorted(used - {own})) and (len(used) > 1 or not all_found):
        yield (
            f"{view.name} has run with w3lib {', '.join(others)}, and this machine has {own}. "
            "They may give a URL different fingerprints, so one may be left in the dupefilter. "
            f"To be sure, run pip install w3lib=={others[0]} here, and forget it again."
        )


def refuse_other_dupefilters(view: CrawlView) -> None:
    spider, keys, shape = view.name, view.keys, view.counts.dupefilter_shape
    instead = (
        "Request those URLs with dont_filter=True, as seeds usually are (`fleet seed`), "
        f"or forget everything with `fleet reset {spider} --dupefilter`."
    )
    if keys.dupefilter is None:
        raise FleetError(
            f"{spider} has no dupefilter in Redis that fleet knows of.",
            f"If it keeps one there, set dupefilter_key under [spiders.{spider}].",
        )
    [found] = size_keys(view.crawl.fleet.store.client, [keys.dupefilter])
    if found.type not in ("none", "zset" if shape.kind == "expiring" else "set"):
        looks = "a Bloom filter or other bitmap" if found.type == "string" else f"a {found.type}"
        raise FleetError(
            f"The dupefilter {found.key} is {looks}, so one URL cannot be taken out of it.", instead
        )
    if view.info and view.info.own_fingerprint:
        raise FleetError(
            f"{spider}'s dupefilter computes its own fingerprints, so fleet cannot tell which one "
            "is a URL's.",
            instead,
        )


@dataclass(frozen=True)
class Exclusion:
    """It has a `domain` or a `match`, and a `run` if it is for that one alone.

    `dropped` counts since the rule was added.
    """

    domain: str | None
    match: str | None
    dropped: int
    run: str | None = None


@dataclass(frozen=True)
class Excluded(Result):
    """`dropped` is what the new rule dropped while the command ran. `undone` is for --undo."""

    spider: str
    rules: list[Exclusion]
    dropped: int | None = None
    undone: bool | None = None
    run: str | None = None

    @classmethod
    def of(cls, views: list[CrawlView]) -> Self:
        """The rules of the first crawl, with what they have dropped from all of them."""
        crawl, dropped = views[0].crawl, _dropped(views)
        listed = [
            Exclusion(
                rule.text if rule.kind == "domain" else None,
                rule.text if rule.kind == "match" else None,
                dropped[rule],
                crawl.run_id if crawl.run and rule.field in crawl.run.own_exclusions else None,
            )
            for rule in sorted(exclusions_of(crawl))
        ]
        return cls(crawl.name, listed, run=crawl.run_id)


def exclude(
    fleet: Context,
    spider: str | None,
    domain: str | None,
    match: str | None,
    *,
    undo: bool,
    run: str | None = None,
) -> Excluded:
    rule = parse_rule(domain, match)
    if undo and rule is None:
        raise UsageError(
            "--undo needs the rule's --domain or --match.",
            f"`fleet exclude {selector(spider or 'SPIDER', run)}` lists them.",
        )
    if rule is None:
        return Excluded.of([shown_crawl(fleet, spider, run)])
    view = crawl_to_steer(fleet, spider, run)
    return _undo_rule(view, rule) if undo else _add_rule(view, rule)


def _add_rule(view: CrawlView, rule: Rule) -> Excluded:
    followers = who_must_follow(view)
    if any(map(would_ignore_rules, followers)):
        raise UsageError(
            f"{view.name} runs without the worker runtime, so its workers would ignore the rule.",
            f"`fleet status {view.name}` says why.",
        )
    refuse_slow_rule(rule)
    before = {each.crawl.id: _dropped([each])[rule] for each in (view, *followers)}
    views = _change_rule(view, rule, is_wanted=True)
    if modes := [each.mode for each in views if each.crawl.records.lease_deadlines()]:
        time.sleep(_LONE_WORKERS_FOLLOW_SECONDS if Mode.LONE in modes else _WORKERS_FOLLOW_SECONDS)

    def dropped() -> int:
        return _dropped(views)[rule] - sum(before.get(each.crawl.id, 0) for each in views)

    try:
        for each in views:
            if each.info:  # fleet deletes nothing from keys whose names are a guess.
                drop_waiting(each, rule)
    except SlowRuleError as error:
        outcome = f"The rule was removed, after it had dropped {dropped():,} request(s)."
        _change_rule(view, rule, is_wanted=False)
        raise _too_slow(error, outcome) from None
    for each in views:
        warn_of_crawl(each, Shown.EXCLUDE)
    return replace(Excluded.of(views), dropped=dropped())


def _undo_rule(view: CrawlView, rule: Rule) -> Excluded:
    crawl = view.crawl
    was_set = rule in exclusions_of(crawl)
    if was_set and crawl.run and rule.field not in crawl.run.own_exclusions:
        raise UsageError(
            f"That rule is for all of {view.name}'s runs.", f"Name {view.name} in place of --run."
        )
    return replace(Excluded.of(_change_rule(view, rule, is_wanted=False)), undone=was_set)


def _change_rule(view: CrawlView, rule: Rule, *, is_wanted: bool) -> list[CrawlView]:
    """Returns the crawls that it is for."""

    def changed(run: Run) -> Run:
        others = [field for field in run.own_exclusions if field != rule.field]
        return replace(run, own_exclusions=others + [rule.field] * is_wanted)

    crawl, stored = view.crawl, view.crawl.records.exclusions
    if crawl.run:
        crawl.fleet.store.runs.update(crawl.run.id, changed)
    elif is_wanted:
        stored.add(rule)
    elif rule in stored.rules():
        stored.remove(rule)
    return pass_on_rules(view)


def _dropped(views: list[CrawlView]) -> Counter[Rule]:
    return sum((Counter(each.crawl.records.exclusions.rules()) for each in views), Counter())


def parse_rule(domain: str | None, match: str | None) -> Rule | None:
    if domain is not None and match is not None:
        raise UsageError("A rule has --domain or --match, not both.", "Add them one at a time.")
    if domain is not None:
        return Rule("domain", require_domain(domain))
    if match is None:
        return None
    try:
        match.encode()
        matches_empty_text = re.search(match, "")
    except (re.error, RecursionError, OverflowError, UnicodeError) as error:
        raise UsageError(
            f"--match is not a regular expression: {error}.",
            r"Write .* for any text, and put a \ before any of . ? * + ( ) [ ] that is in the URL.",
        ) from None
    if matches_empty_text:
        raise UsageError(
            "--match matches even an empty text, so it could drop every request.",
            "Look for an empty shell variable or a stray |. `fleet reset` clears a whole queue.",
        )
    return Rule("match", match)


def refuse_slow_rule(rule: Rule) -> None:
    matcher = Matcher([rule])
    try:
        for url in _TRIAL_URLS:
            matcher.rule_for(url)
    except SlowRuleError as error:
        raise _too_slow(error, "The rule was not added.") from None


def _too_slow(error: SlowRuleError, outcome: str) -> UsageError:
    return UsageError(
        f"--match takes too long on a URL such as {redact(error.url)[:_SHOWN_CHARACTERS]}, and "
        f"would hold up the workers. {outcome}",
        r"Avoid a repeat inside a repeat, such as (\w+/?)+. A rule need not match the whole URL.",
    )


def drop_waiting(view: CrawlView, rule: Rule) -> None:
    """Workers move work from the spider's keys to the sites' lines, so those come last."""
    done = 0
    for count in _sweep(view, rule):
        done += count
        total = max(done, view.counts.remaining)
        view.crawl.fleet.listener.progress("Looking through the queue", done, total)


def _sweep(view: CrawlView, rule: Rule) -> Iterator[int]:
    keys, records, matcher = view.keys, view.crawl.records, Matcher([rule])

    def matches(payload: bytes, *, is_seed: bool) -> bool:
        url = read_url(payload, is_seed=is_seed)
        return url is not None and matcher.rule_for(url) is not None

    for key in filter(None, [*keys.starts, keys.queue]):
        yield from records.exclusions.sweep(key, rule, partial(matches, is_seed=key != keys.queue))

    def may_match(site: str) -> bool:
        return rule.kind == "match" or matcher.rule_for_site(site) is not None

    for batch in records.lines.scan(may_match):
        if unwanted := [work for work in batch if matches(work.payload, is_seed=work.is_seed)]:
            records.exclusions.count(rule, records.lines.remove(unwanted))
        yield len(batch)
