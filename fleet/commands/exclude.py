"""Drop the requests that match a rule, both queued and future, or list or remove the rules."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from fleet.context import Context
from fleet.crawls.queue import read_url
from fleet.crawls.sites import workers_without_site_rules
from fleet.crawls.view import (
    CrawlView,
    Mode,
    find_crawl,
)
from fleet.crawls.warnings import warn_of
from fleet.errors import UsageError
from fleet.inventory.spiders import require_domain
from fleet.redaction import redact
from fleet.results import Result
from fleet.store.crawl.exclusions import Matcher, Rule, SlowRuleError

# By then, workers have the rule and have sent what they had queued before it.
_WORKERS_FOLLOW_SECONDS = 0.5
# What most often makes a pattern backtrack: a long word, a long number, and many parts.
_TRIAL_URLS = [
    f"https://www.example.com/{part * 40}~" for part in ("a", "1", "a/", "a-", "1/", "?a=1&")
]
_SHOWN_CHARACTERS = 80


@dataclass(frozen=True)
class Exclusion:
    """It has a `domain` or a `match`. `dropped` counts since the rule was added."""

    domain: str | None
    match: str | None
    dropped: int


@dataclass(frozen=True)
class Excluded(Result):
    """`dropped` is what the new rule dropped while the command ran. `undone` is for --undo."""

    spider: str
    rules: list[Exclusion]
    dropped: int | None = None
    undone: bool | None = None

    @classmethod
    def of(cls, spider: str, rules: dict[Rule, int]) -> Self:
        listed = [
            Exclusion(text if kind == "domain" else None, text if kind == "match" else None, count)
            for (kind, text), count in rules.items()
        ]
        return cls(spider, listed)


def exclude(
    fleet: Context, spider: str, domain: str | None, match: str | None, *, undo: bool
) -> Excluded:
    rule = parse_rule(domain, match)
    if undo and rule is None:
        raise UsageError(
            "--undo needs the rule's --domain or --match.", f"`fleet exclude {spider}` lists them."
        )
    view = find_crawl(fleet, spider)
    stored = view.crawl.records.exclusions
    before = stored.rules()
    if rule is None:
        return Excluded.of(spider, before)
    fleet.require_own_project()
    if undo:
        if rule in before:
            stored.remove(rule)
        return replace(Excluded.of(spider, stored.rules()), undone=rule in before)

    if view.mode is Mode.PLAIN:
        raise UsageError(
            f"{spider} runs without the worker runtime, so its workers would ignore the rule.",
            f"`fleet status {spider}` says why.",
        )
    refuse_slow_rule(rule)
    stored.add(rule)
    if view.crawl.records.lease_deadlines():
        time.sleep(_WORKERS_FOLLOW_SECONDS)
    if view.info:  # fleet deletes nothing from keys whose names are a guess.
        drop_waiting(view, rule)
    warn_of(fleet, workers_without_site_rules(view))
    after = stored.rules()
    return replace(Excluded.of(spider, after), dropped=after.get(rule, 0) - before.get(rule, 0))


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
    try:
        for count in _sweep(view, rule):
            done += count
            total = max(done, view.counts.remaining)
            view.crawl.fleet.operator.progress("Looking through the queue", done, total)
    except SlowRuleError as error:
        dropped = view.crawl.records.exclusions.rules().get(rule, 0)
        view.crawl.records.exclusions.remove(rule)
        outcome = f"The rule was removed, after it had dropped {dropped:,} request(s)."
        raise _too_slow(error, outcome) from None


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
