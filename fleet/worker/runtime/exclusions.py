"""Drops the requests that `fleet exclude` names: new ones, and those that were queued before."""

import logging
import re
from collections import Counter

from scrapy import Request

from ...store.crawl.exclusions import Matcher, Rule, RuleSet, SlowRuleError
from ...store.crawl.results import Result
from .claims import Claim, Claims
from .seen import Seen

# A single one may have been a pause of the garbage collector.
MAX_OVERRUNS = 3

logger = logging.getLogger("fleet")


class Excluder:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._rules: list[Rule] = []
        self._matcher = Matcher([])
        self._overruns: Counter[Rule] = Counter()
        self._counted = Seen()
        self.version = ""

    def follow(self, rules: RuleSet) -> None:
        self._rules = list(filter(_is_usable, rules.dropped))
        self._matcher, self.version = Matcher(self._rules), rules.version
        self._overruns.clear()

    def matches(self, request: Request) -> bool:
        return self._rule_for(request) is not None

    def drops_claimed(self, claim: Claim, request: Request) -> bool:
        if rule := self._rule_for(request):
            self._claims.commit_with(claim, Result.excluded(rule))
        return rule is not None

    def drops_new(self, request: Request) -> bool:
        """It never reaches the dupefilter, so it can be found again after --undo."""
        rule = self._rule_for(request)
        if rule and request.url not in self._counted:
            self._counted.add(request.url)
            self._claims.outbox.add(Result.excluded(rule))
        return rule is not None

    def _rule_for(self, request: Request) -> Rule | None:
        while self._rules:
            try:
                return self._matcher.rule_for(request.url)
            except SlowRuleError as error:
                self._note_overrun(error.rule, request.url)
        return None

    def _note_overrun(self, rule: Rule, url: str) -> None:
        self._overruns[rule] += 1
        if self._overruns[rule] >= MAX_OVERRUNS:
            logger.error("No longer excluding %r, as it takes too long on %s", rule.text, url)
            self._claims.outbox.add(Result.increment(f"slow_rule:{rule.text}"))
            self._rules.remove(rule)
            self._matcher = Matcher(self._rules)


def _is_usable(rule: Rule) -> bool:
    """The operator's Python may know syntax that this host's does not."""
    try:
        Matcher([rule])
    except re.error as error:
        logger.error("Cannot exclude %r on this host: %s", rule.text, error)
        return False
    return True
