"""Reading a rule of `fleet exclude`, and dropping the waiting work that it matches."""

import re
from collections.abc import Iterator
from functools import partial

from fleet.crawls.crawl import Crawl
from fleet.crawls.queued_request import read_url
from fleet.errors import UsageError
from fleet.inventory.rates import require_domain
from fleet.redaction import redact
from fleet.store.crawl.exclusions import Matcher, Rule, SlowRuleError

# What most often makes a pattern backtrack: a long word, a long number, and many parts.
_TRIAL_URLS = [
    f"https://www.example.com/{part * 40}~" for part in ("a", "1", "a/", "a-", "1/", "?a=1&")
]
_SHOWN_CHARACTERS = 80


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


def drop_waiting(crawl: Crawl, rule: Rule) -> None:
    """Workers move work from the spider's keys to the sites' lines, so those come last."""
    done = 0
    try:
        for count in _sweep(crawl, rule):
            done += count
            total = max(done, crawl.counts.remaining)
            crawl.fleet.operator.progress("Looking through the queue", done, total)
    except SlowRuleError as error:
        dropped = crawl.records.exclusions.rules().get(rule, 0)
        crawl.records.exclusions.remove(rule)
        outcome = f"The rule was removed, after it had dropped {dropped:,} request(s)."
        raise _too_slow(error, outcome) from None


def _sweep(crawl: Crawl, rule: Rule) -> Iterator[int]:
    keys, records, matcher = crawl.keys, crawl.records, Matcher([rule])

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
