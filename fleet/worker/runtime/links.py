"""New requests on their way to the queue, and what drops them early: exclusions and duplicates."""

from __future__ import annotations

import gc
import logging
import re
import time
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from scrapy import Request, signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings
from scrapy_redis.dupefilter import RFPDupeFilter

from ...store.advice import PLAIN_REQUESTS
from ...store.crawl.exclusions import Matcher, Rule, RuleSet, SlowRuleError
from ...store.crawl.results import WorkResult
from ..compat import shortcuts
from ..compat.components import add_component, is_from_scrapy, may_be_heard, orders_of
from ..compat.engine import SKIP_ONCE, is_unfiltered
from ..compat.redis_components import FINGERPRINTED_META, encode_request, without_ids
from .claims import Claim, Claims
from .sites import referrer_of

if TYPE_CHECKING:  # A lone worker has none.
    from .watcher import Watcher

_MAX_REFUSAL_LENGTH = 1000

# There are two generations, and a hit moves a key to the newer. Together they take about 10 MB.
GENERATION_SIZE = 30_000
# With `recrawl_after`, a fingerprint can expire in Redis just after it was cached here. So the
# cache is cleared this often, which bounds how late a recrawl can be.
LIFE_AS_SHARE_OF_EXPIRY = 0.01
MAX_LIFE_SECONDS = 60
# A single one may have been a pause of the garbage collector.
MAX_OVERRUNS = 3

_NEAREST_THE_SPIDER = 100_000
# A page makes thousands of short-lived objects. At Python's default threshold, the garbage
# collector examines most of them several times.
GC_THRESHOLD = 20_000
_PYTHONS_GC_THRESHOLDS = (700, 2000)

logger = logging.getLogger("fleet")


class Seen:
    """A cache of the requests that this worker has already sent to the dupefilter in Redis. It
    must forget whenever Redis may have, or a page would never be asked for again."""

    def __init__(self) -> None:
        self._recent: set[Hashable] = set()
        self._older: set[Hashable] = set()
        self._size = self._epoch = 0
        self._cleared_at = time.monotonic()

    def __contains__(self, key: Hashable) -> bool:
        if key in self._recent:
            return True
        if key in self._older:
            self.add(key)
            return True
        return False

    def add(self, key: Hashable) -> None:
        if len(self._recent) >= GENERATION_SIZE:
            self._older, self._recent = self._recent, set()
        self._recent.add(key)

    def follow_dupefilter(self, size: int, epoch: int, recrawl_after: int) -> None:
        """Clear the cache if the dupefilter shrank, or fleet edited it, which changes the epoch."""
        life = min(recrawl_after * LIFE_AS_SHARE_OF_EXPIRY, MAX_LIFE_SECONDS)
        is_old = 0 < life < time.monotonic() - self._cleared_at
        if size < self._size or epoch != self._epoch or is_old:
            self.clear()
        self._size, self._epoch = size, epoch

    def clear(self) -> None:
        self._recent, self._older = set(), set()
        self._cleared_at = time.monotonic()


class Outgoing:
    """Sends requests to the shared queue, serialized as Scrapy-Redis does it. A shared run
    `may_refuse` a request that can't be serialized, and so end."""

    def __init__(
        self, claims: Claims, queue: Any, dupefilter: Any, watcher: Watcher | None, may_refuse: bool
    ) -> None:
        self._watcher, self._may_refuse = watcher, may_refuse
        self._claims, self._queue, self._dupefilter = claims, queue, dupefilter
        is_stock = type(dupefilter).request_fingerprint is RFPDupeFilter.request_fingerprint
        self._by_url = is_stock or getattr(dupefilter, "goes_by_url", False)
        self._ignores_fragments = self._by_url and _ignores_fragments(dupefilter)
        self.seen = Seen()
        self.score_of: Callable[[Request], int] = lambda request: -request.priority

    def add(
        self, request: Request, parent: Claim | None, *, is_start: bool, has_cookies: bool
    ) -> bool:
        """Returns False for a request that is a known duplicate, or that can't be serialized."""
        claims, key = self._claims, None if is_unfiltered(request) else self._key(request)
        request.meta.pop(SKIP_ONCE, None)
        if_duplicate = parent.if_duplicate if parent else None
        if key is not None and key in self.seen:
            if if_duplicate:
                claims.outbox.add(if_duplicate)
            self._dupefilter.log(request, self._queue.spider)
            return False
        fingerprint = "" if key is None else self._dupefilter.request_fingerprint(request)
        try:
            payload = encode_request(self._queue, request)
            result = WorkResult.request(fingerprint, self.score_of(request), payload)
            if key is None or is_start:  # Only its content then shows that it was queued before.
                result = result._replace(identity=without_ids(self._queue, request))
        except Exception as error:
            self._refuse(request, error)
            return False
        if self._watcher:
            self._watcher.queued(request, payload, parent)

        if parent and is_start:
            claims.outbox.add(result.from_start(parent.id))
        elif key is None:
            claims.commit_with(parent, result)
        else:  # The dupefilter makes this safe to send twice, so it need not wait for its parent.
            result = result.or_else(if_duplicate) if if_duplicate else result
            # But if Redis lost the cookies that were sent before it, it must be refused too.
            claims.outbox.add(result.under(claims.fence(parent)) if has_cookies else result)
            if not (parent and parent.is_void):
                self.seen.add(key)
        return True

    def _refuse(self, request: Request, error: Exception) -> None:
        claims, cause = self._claims, self._unfit_part(request) or str(error)
        logger.error("Cannot serialize %s: %s", request, cause)
        failure = claims.failure_record(
            request.url, "cannot be serialized", cause, referrer_of(request), retryable=False
        )
        claims.outbox.add(WorkResult.lost(failure))
        why = f"its request for {request.url[:200]} can't be serialized ({cause[:300]})"
        if self._watcher:
            self._watcher.found(why, PLAIN_REQUESTS)
        elif self._may_refuse:
            sentence = f"The spider can't be shared by workers, as {why}. {PLAIN_REQUESTS}"
            claims.outbox.add(WorkResult.refusal(claims.excerpt(sentence, _MAX_REFUSAL_LENGTH)))

    def _unfit_part(self, request: Request) -> str | None:
        """The serializer's own error names whatever it met last, deep within the value."""
        for part in ("meta", "cb_kwargs"):
            for key, value in getattr(request, part).items():
                try:
                    self._queue.serializer.dumps(value)
                except Exception:
                    return f"{part}[{key!r}] holds a {type(value).__name__}"
        return None

    def is_duplicate(self, request: Request) -> bool:
        return not is_unfiltered(request) and self._key(request) in self.seen

    def _key(self, request: Request) -> Any:
        """Where it can, the URL stands in for the stock fingerprint, which is slow to compute."""
        url = self._by_url and _plain_url(request, ignores_fragments=self._ignores_fragments)
        return url or self._dupefilter.request_fingerprint(request)


class OwnSeen:
    """The URLs that a lone worker's dupefilter is known to have, if that is Scrapy's own."""

    def __init__(self) -> None:
        self._seen = Seen()

    def add(self, request: Request) -> None:
        if not is_unfiltered(request) and (url := _plain_url(request, ignores_fragments=True)):
            self._seen.add(url)

    def is_duplicate(self, request: Request) -> bool:
        url = _plain_url(request, ignores_fragments=True)
        return url in self._seen and not is_unfiltered(request)


def _plain_url(request: Request, *, ignores_fragments: bool) -> str | None:
    """None if more than its URL goes into its fingerprint."""
    if request.method != "GET" or request.body or not FINGERPRINTED_META.isdisjoint(request.meta):
        return None
    page = request.url.partition("#")[0]
    # A fingerprint ignores spaces at the end of a URL, but not those before a fragment.
    return page if ignores_fragments and page[-1:] > " " else request.url


def _ignores_fragments(dupefilter: Any) -> bool:
    page, part = Request("http://fleet.invalid/"), Request("http://fleet.invalid/#part")
    return bool(dupefilter.request_fingerprint(page) == dupefilter.request_fingerprint(part))


class Excluder:
    """Drops the requests that `fleet exclude` names: new ones, and those queued before."""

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
            self._claims.commit_with(claim, WorkResult.excluded(rule))
        return rule is not None

    def drops_new(self, request: Request) -> bool:
        """It never reaches the dupefilter, so it can be found again after --undo."""
        rule = self._rule_for(request)
        if rule and request.url not in self._counted:
            self._counted.add(request.url)
            self._claims.outbox.add(WorkResult.excluded(rule))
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
            self._claims.outbox.add(WorkResult.increment(f"slow_rule:{rule.text}"))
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


class EarlyDrop:
    """A spider middleware that drops known duplicates, which most links are."""

    is_duplicate: ClassVar[Callable[[Request], bool] | None] = None

    @classmethod
    def install(cls, settings: BaseSettings) -> None:
        """It goes just behind the project's own middlewares, which must see every link."""
        if shortcuts.are_wanted(settings):
            orders = orders_of(settings, "SPIDER_MIDDLEWARES")
            own = [order for each, order in orders if not is_from_scrapy(each)]
            order = min(own) - 0.5 if own else _NEAREST_THE_SPIDER
            add_component(settings, "SPIDER_MIDDLEWARES", cls, order)

    def process_spider_output(
        self, response: Any, result: Iterable[Any], spider: Any = None
    ) -> Iterator[Any]:
        return (output for output in result if _is_wanted(output))

    async def process_spider_output_async(
        self, response: Any, result: AsyncIterable[Any], spider: Any = None
    ) -> AsyncIterator[Any]:
        async for output in result:
            if _is_wanted(output):
                yield output


def _is_wanted(output: Any) -> bool:
    is_duplicate = EarlyDrop.is_duplicate
    return not (is_duplicate and isinstance(output, Request) and is_duplicate(output))


def take_shortcuts(crawler: Crawler, is_duplicate: Callable[[Request], bool] | None = None) -> None:
    """Call it once the spider is open, with every signal connected."""
    if not shortcuts.are_wanted(crawler.settings):
        return
    if is_duplicate and not _project_sees_duplicates(crawler):
        EarlyDrop.is_duplicate = is_duplicate
    try:
        shortcuts.install()
    except Exception as error:
        logger.warning(
            "Links are read at Scrapy's own speed, as fleet's self-test failed: %s", error
        )
    if gc.get_threshold()[0] in _PYTHONS_GC_THRESHOLDS:
        gc.freeze()  # Modules and settings live as long as the process.
        gc.set_threshold(GC_THRESHOLD)


def _project_sees_duplicates(crawler: Crawler) -> bool:
    """Whether the project might count a duplicate that has passed its middlewares."""
    is_logged = any(map(crawler.settings.getbool, ("DUPEFILTER_DEBUG", "DEPTH_STATS_VERBOSE")))
    about_requests = (signals.request_scheduled, signals.request_dropped)
    return is_logged or any(may_be_heard(crawler, signal) for signal in about_requests)
