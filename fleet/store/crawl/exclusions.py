"""The rules of `fleet exclude`, and taking what they match out of the spider's own keys."""

from __future__ import annotations

import re
import signal
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from ..client import scripts
from ..client.connection import await_replica
from .items import BATCH_BYTES
from .script import CrawlScript

_VERSION = b"version"
_MOST_PER_CALL = 500
# CPU time for one URL. A sound pattern needs microseconds, and one that backtracks can need years.
_MATCH_SECONDS = 0.25


class Rule(NamedTuple):
    kind: Literal["domain", "match"]
    text: str

    @property
    def field(self) -> str:
        return f"{self.kind}:{self.text}"

    @classmethod
    def of_field(cls, field: str) -> Rule:
        parts: Any = field.split(":", 1)
        return cls(*parts)


class RuleSet(NamedTuple):
    """`dropped` has each rule, with how many seeds and requests it has dropped."""

    version: str
    dropped: dict[Rule, int]

    @classmethod
    def from_hash(cls, stored: dict[bytes, bytes]) -> RuleSet:
        fields = sorted(name for name in stored if name != _VERSION)
        dropped = {Rule.of_field(name.decode()): int(stored[name]) for name in fields}
        return cls(stored.get(_VERSION, b"").decode(), dropped)

    @classmethod
    def from_reply(cls, reply: list[bytes]) -> RuleSet:
        return cls.from_hash(dict(zip(reply[::2], reply[1::2], strict=True)))


class SlowRuleError(Exception):
    def __init__(self, rule: Rule, url: str) -> None:
        super().__init__(rule.text)
        self.rule, self.url = rule, url


class Matcher:
    """A domain covers its subdomains. A regular expression may match anywhere in the URL.

    One that takes too long raises SlowRuleError. Only a signal can interrupt `re`, so there is no
    limit on Windows, or outside the main thread.
    """

    def __init__(self, rules: Iterable[Rule]) -> None:
        rules = list(rules)
        self._domains = {rule.text: rule for rule in rules if rule.kind == "domain"}
        self._patterns = {re.compile(rule.text): rule for rule in rules if rule.kind == "match"}
        is_main_thread = threading.current_thread() is threading.main_thread()
        self._is_timed = bool(self._patterns) and is_main_thread and hasattr(signal, "SIGVTALRM")
        if self._is_timed:
            signal.signal(signal.SIGVTALRM, _time_out)

    def rule_for(self, url: str) -> Rule | None:
        if self._domains and (rule := self.rule_for_site(host_of(url))):
            return rule
        for pattern, rule in self._patterns.items():
            try:
                if self._search(pattern, url):
                    return rule
            except TimeoutError:
                raise SlowRuleError(rule, url) from None
        return None

    def rule_for_site(self, site: str) -> Rule | None:
        while site and site not in self._domains:
            site = site.partition(".")[2]
        return self._domains.get(site)

    def _search(self, pattern: re.Pattern[str], url: str) -> re.Match[str] | None:
        if not self._is_timed:
            return pattern.search(url)
        signal.setitimer(signal.ITIMER_VIRTUAL, _MATCH_SECONDS)
        try:
            return pattern.search(url)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _time_out(*_: object) -> None:
    raise TimeoutError


def host_of(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


class Exclusions:
    def __init__(self, script: CrawlScript) -> None:
        self._script = script
        self._client: Any = script.client
        self._key = script.names.exclusions

    def rules(self) -> dict[Rule, int]:
        return RuleSet.from_hash(self._client.hgetall(self._key)).dropped

    def add(self, rule: Rule) -> None:
        self._change(rule, is_wanted=True)

    def remove(self, rule: Rule) -> None:
        self._change(rule, is_wanted=False)

    def replace(self, rules: set[Rule]) -> None:
        """Those that stay keep their counts."""
        for rule in rules.symmetric_difference(self.rules()):
            self._change(rule, is_wanted=rule in rules)

    def count(self, rule: Rule, dropped: int) -> None:
        self._script.run("crawl/drop_excluded", rule=rule.field, dropped=dropped)

    def sweep(self, key: str, rule: Rule, matches: Callable[[bytes], bool]) -> Iterator[int]:
        """Drop what matches from a queue or a start key, in short calls that lose nothing else.

        After each call, yields how many entries it has looked at.
        """
        kind = self._client.type(key).decode()
        if kind == "list":
            return self._sweep_list(key, rule, matches)
        return self._sweep_set(key, kind, rule, matches) if kind in ("set", "zset") else iter(())

    def _sweep_set(
        self, key: str, kind: str, rule: Rule, matches: Callable[[bytes], bool]
    ) -> Iterator[int]:
        scan = self._client.zscan if kind == "zset" else self._client.sscan
        cursor, count = None, 1
        while cursor != 0:
            cursor, found = scan(key, cursor or 0, count=count)
            entries = [entry for entry, _ in found] if kind == "zset" else found
            if unwanted := list(filter(matches, entries)):
                self._script.run("crawl/drop_excluded", unwanted, rule=rule.field, key=key)
            count = _next_count(count, entries)
            yield len(entries)

    def _sweep_list(self, key: str, rule: Rule, matches: Callable[[bytes], bool]) -> Iterator[int]:
        """Redis can't remove from the middle of a list without walking it. So the list is turned
        once round: each batch leaves the front, and what is kept of it joins the back."""
        left, count = self._client.llen(key), 1
        while left and (entries := self._client.lrange(key, 0, min(count, left) - 1)):
            unwanted = filter(matches, entries)
            options = {"rule": rule.field, "key": key, "turn": len(entries)}
            self._script.run("crawl/drop_excluded", unwanted, **options)
            left, count = left - len(entries), _next_count(count, entries)
            yield len(entries)

    def _change(self, rule: Rule, *, is_wanted: bool) -> None:
        arguments = [rule.field, int(is_wanted), uuid.uuid4().hex]
        scripts.run(self._client, "crawl/exclude", [self._key], arguments)
        await_replica(self._client, self._key)


def _next_count(count: int, entries: list[bytes]) -> int:
    """A request can carry a body of any size, so batches grow only while entries are small."""
    largest = max(map(len, entries), default=0)
    return max(1, min(2 * count, _MOST_PER_CALL, BATCH_BYTES // (largest + 1)))
