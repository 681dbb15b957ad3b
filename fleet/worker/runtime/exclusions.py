"""Drops the requests that `fleet exclude` names: new ones, and those that were queued before."""

import logging
import re

from scrapy import Request

from ...store.crawl.exclusions import Matcher, Rule, RuleSet
from ...store.crawl.lease import Result
from .claims import Claim, Claims
from .seen import Seen

logger = logging.getLogger("fleet")


class Excluder:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._matcher: Matcher | None = None
        self._counted = Seen()
        self.version = ""

    def follow(self, rules: RuleSet) -> None:
        usable = list(filter(_is_usable, rules.dropped))
        self._matcher, self.version = Matcher(usable) if usable else None, rules.version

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
        return self._matcher.rule_for(request.url) if self._matcher else None


def _is_usable(rule: Rule) -> bool:
    """The operator's Python may know syntax that this host's does not."""
    try:
        Matcher([rule])
    except re.error as error:
        logger.error("Cannot exclude %r on this host: %s", rule.text, error)
        return False
    return True
