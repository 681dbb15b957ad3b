"""Drop the requests that match a rule, both queued and future, or list or remove the rules."""

import time
from dataclasses import dataclass, replace
from typing import Self

from fleet.context import Context
from fleet.crawls.exclusions import drop_waiting, parse_rule, refuse_slow_rule
from fleet.crawls.sites import workers_without_site_rules
from fleet.crawls.snapshot import find_crawl
from fleet.crawls.warnings import warn_of
from fleet.errors import UsageError
from fleet.results import Result
from fleet.store.crawl.exclusions import Rule

# By then, workers have the rule and have sent what they had queued before it.
_WORKERS_FOLLOW_SECONDS = 0.5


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
    crawl = find_crawl(fleet, spider)
    stored = crawl.records.exclusions
    before = stored.rules()
    if rule is None:
        return Excluded.of(spider, before)
    fleet.require_own_project()
    if undo:
        if rule in before:
            stored.remove(rule)
        return replace(Excluded.of(spider, stored.rules()), undone=rule in before)

    if crawl.lacks_runtime:
        raise UsageError(
            f"{spider} runs without the worker runtime, so its workers would ignore the rule.",
            f"`fleet status {spider}` says why.",
        )
    refuse_slow_rule(rule)
    stored.add(rule)
    if crawl.records.lease_deadlines():
        time.sleep(_WORKERS_FOLLOW_SECONDS)
    if crawl.info:  # fleet deletes nothing from keys whose names are a guess.
        drop_waiting(crawl, rule)
    warn_of(fleet, workers_without_site_rules(crawl))
    after = stored.rules()
    return replace(Excluded.of(spider, after), dropped=after.get(rule, 0) - before.get(rule, 0))
