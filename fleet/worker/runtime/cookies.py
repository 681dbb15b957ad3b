"""Keeps Scrapy's cookie jars in step with the crawl's.

A change enters the outbox before any request that follows from it, so Redis has it first. A worker
starts a claim only once its copy has all that Redis had when it gave that claim.
"""

import hashlib
import json
import pickle
from collections.abc import Callable, Hashable, Iterator
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass
from functools import lru_cache
from http.cookiejar import Cookie
from numbers import Real
from typing import Any

from scrapy import Request
from scrapy.crawler import Crawler
from scrapy.http import Response
from scrapy.settings import BaseSettings
from scrapy.utils.httpobj import urlparse_cached

from ...store.crawl.cookies import PER_WORKER, SETTING, CookieReplica
from ...store.crawl.results import WorkResult
from ..compat.components import add_component
from ..compat.downloader import (
    ByPath,
    Jars,
    downloader_middlewares,
    dump_cookie,
    load_cookie,
    order_of,
)
from .claims import Claim, Claims
from .syncer import RoundTrip
from .tracker import HandedBack, Tracker


class CookieWatch:
    """The downloader middleware just outside the cookies middleware."""

    cookies: "SharedCookies | None" = None

    @classmethod
    def install(cls, settings: BaseSettings) -> None:
        if _is_wanted(settings) and (order := order_of(settings, "CookiesMiddleware")) is not None:
            add_component(settings, "DOWNLOADER_MIDDLEWARES", cls, order - 0.001)

    @classmethod
    def of(cls, crawler: Crawler) -> "CookieWatch | None":
        return next((each for each in downloader_middlewares(crawler) if type(each) is cls), None)

    def process_request(self, request: Request, spider: Any = None) -> None:
        if self.cookies:
            self.cookies.fill_jar(request)

    def process_response(self, request: Request, response: Response, spider: Any = None) -> Any:
        if self.cookies:
            self.cookies.response_received(request, response)
        return response


@dataclass(repr=False)
class _Scope:
    """One jar's cookies for one domain, as they were when the jar and the replica last agreed."""

    name: str
    jar_key: Hashable
    domain: str
    agreed: ByPath = field(default_factory=dict)


class SharedCookies:
    """A scope goes into Scrapy's jar only when a request needs it, and is then kept fresh."""

    def __init__(
        self, jars: Jars, claims: Claims, tracker: Tracker, not_shared: Callable[[], None]
    ) -> None:
        self._not_shared = not_shared
        self._jars, self._claims, self._tracker = jars, claims, tracker
        self._scopes: dict[str, _Scope] = {}
        self._has_said_not_shared = False
        self.replica = CookieReplica(self._send)

    def follow(self, trip: RoundTrip) -> None:
        changed = self.replica.follow(
            trip.state.cookies_since,
            trip.answer.cookies,
            is_void=trip.answer.earlier_claims_void,
            confirmed=trip.confirmed,
        )
        for name, path in changed:
            if scope := self._scopes.get(name):
                self._copy_to_jar(scope, path)
        for name, _ in changed:
            if not self.replica.paths(name):
                self._scopes.pop(name, None)

    def fill_jar(self, request: Request) -> None:
        for scope in _scopes_of(request) if self.replica else ():
            if scope.name not in self._scopes and self.replica.paths(scope.name):
                self._keep_fresh(scope)

    def response_received(self, request: Request, response: Response) -> None:
        self.share_changes(request, self._tracker.running.get(request), _signs_in(request))
        if self._has_said_not_shared or "Set-Cookie" not in response.headers:
            return
        key = request.meta.get("cookiejar")
        is_shared = jar_name(key) is not None and self._jars.domains(key) is not None
        if not (is_shared or request.meta.get("dont_merge_cookies")):
            self._has_said_not_shared = True
            self._not_shared()

    def share_changes(self, request: Request, claim: Claim | None, signs_in: bool = False) -> None:
        """Send what has changed in the jar for this request's site, whoever changed it."""
        key = request.meta.get("cookiejar")
        if jar_name(key) is None:
            return
        domains = self._jars.domains(key) or {}
        for new in _scopes_of(request) if domains or self._scopes else ():
            scope, in_jar = self._scopes.get(new.name, new), domains.get(new.domain, {})
            if in_jar == scope.agreed:
                continue
            for path in {*in_jar, *scope.agreed}:
                if (now := in_jar.get(path, {})) != (before := scope.agreed.get(path, {})):
                    scope.agreed[path] = dict(now)
                    if claim and claim.is_void:  # Its page is being fetched again elsewhere.
                        self._copy_to_jar(scope, path)
                    elif changes := _changes(before, now):
                        fence = self._claims.fence(claim)
                        self.replica.change(scope.name, path, changes, fence, signs_in=signs_in)
            if scope is new and self.replica.paths(scope.name):
                self._keep_fresh(scope)

    def sending(self, request: Request) -> None:
        signs_in = _signs_in(request)
        self.share_changes(request, self._tracker.running.get(request), signs_in)
        for scope in _scopes_of(request) if self.replica else ():
            for path in self.replica.paths(scope.name):
                if (urlparse_cached(request).path or "/").startswith(path):
                    self.replica.use(scope.name, path, signs_in=signs_in)

    def _keep_fresh(self, scope: _Scope) -> None:
        self._scopes[scope.name] = scope
        for path in self.replica.paths(scope.name):
            self._copy_to_jar(scope, path)

    def _copy_to_jar(self, scope: _Scope, path: str) -> None:
        """Only what the replica changed, so that changes not yet seen in the jar are not undone."""
        domains = self._jars.open(scope.jar_key)
        if domains is None:
            return
        shared = {json.loads(n): f for n, f in self.replica.cookies(scope.name, path).items()}
        agreed = scope.agreed.setdefault(path, {})
        in_jar = domains.setdefault(scope.domain, {}).setdefault(path, {})
        for name in agreed.keys() - shared.keys():
            del agreed[name]
            in_jar.pop(name, None)
        for name, dumped in shared.items():
            if name not in agreed or dump_cookie(agreed[name]) != dumped:
                in_jar[name] = agreed[name] = load_cookie(scope.domain, path, name, dumped)
        if not in_jar and not agreed:
            del scope.agreed[path], domains[scope.domain][path]
            if not domains[scope.domain]:
                del domains[scope.domain]

    def _send(self, result: WorkResult) -> int:
        self._claims.outbox.add(result)
        return self._claims.outbox.added


class CookieGuard(SharedCookies):
    """For a Scrapy whose jars fail the self-test. It shares nothing, and costs nothing until there
    are cookies that other workers need, or that they have set. The page then goes back to Redis,
    and it calls `leave`.

    A run needs all of them, to match `scrapy crawl`. A lasting crawl needs those of a sign-in, and
    each worker keeps the others, as under plain Scrapy-Redis.
    """

    def __init__(
        self,
        claims: Claims,
        tracker: Tracker,
        not_shared: Callable[[], None],
        leave: Callable[[], None],
        *,
        is_run: bool,
    ) -> None:
        super().__init__(Jars(None), claims, tracker, not_shared)
        self._leave, self._is_run = leave, is_run

    def fill_jar(self, request: Request) -> None:
        if self.replica and any(self.replica.paths(scope.name) for scope in _scopes_of(request)):
            self._leave()
            self._tracker.hand_back(request)
            raise HandedBack

    def response_received(self, request: Request, response: Response) -> None:
        has_cookies = request.cookies or "Set-Cookie" in response.headers
        is_needed = has_cookies and (self._is_run or _signs_in(request))
        if is_needed and not request.meta.get("dont_merge_cookies"):
            self._leave()
            self._tracker.hand_back(request)
        else:
            super().response_received(request, response)


def may_keep_other_cookies(crawler: Crawler) -> bool:
    """For a project without Scrapy's jars, going by the names of its middlewares."""
    others = (type(each) for each in downloader_middlewares(crawler))
    names = (cls.__name__.lower() for cls in others if cls is not CookieWatch)
    return _is_wanted(crawler.settings) and any("cookie" in name for name in names)


def _is_wanted(settings: BaseSettings) -> bool:
    return settings.getbool("COOKIES_ENABLED") and settings.get(SETTING) != PER_WORKER


def _signs_in(request: Request) -> bool:
    is_plain = request.method in ("GET", "HEAD") and "Authorization" not in request.headers
    return bool(request.cookies) or not is_plain


def _scopes_of(request: Request) -> Iterator[_Scope]:
    """Those whose cookies the request could carry, or its response could set."""
    host, key = urlparse_cached(request).hostname, request.meta.get("cookiejar")
    jar = None if request.meta.get("dont_merge_cookies") else jar_name(key)
    if host and jar is not None:
        for domain in _domains_of(host):
            yield _Scope(f"{jar}\t{domain}", key, domain)


@lru_cache(1000)
def _domains_of(host: str) -> list[str]:
    """http.cookiejar adds ".local" to a name that has no dot."""
    labels = host.split(".")
    parents = [".".join(labels[i:]) for i in range(len(labels) - 1)] or [host, f"{host}.local"]
    return [*parents, *(f".{parent}" for parent in parents)]


def _changes(before: dict[str, Cookie], now: dict[str, Cookie]) -> dict[str, str]:
    """A jar drops expired cookies by itself, perhaps just as another worker renews them."""
    changes = {name: "" for name, old in before.items() if name not in now and not old.is_expired()}
    for name, cookie in now.items():
        old = before.get(name)
        if old is not cookie and (old is None or dump_cookie(old) != dump_cookie(cookie)):
            changes[name] = dump_cookie(cookie)
    return {json.dumps(name): each for name, each in changes.items()}


def jar_name(key: Hashable) -> str | None:
    """A name for a `meta["cookiejar"]` key, the same for equal keys in any process. None for a key
    that no other process can equal."""
    try:
        return "" if key is None else _name(key)
    except Exception:  # Hashing and pickling run the project's code.
        return None


@lru_cache(1000)
def _name(key: Hashable) -> str:
    """A digest, as a key may hold a password."""
    return hashlib.blake2b(_spelled(key).encode(), digest_size=12).hexdigest()


def _spelled(key: Any) -> str:
    if isinstance(key, str | bytes):  # Also a subclass, such as an enum, which equals its value.
        return str.__repr__(key) if isinstance(key, str) else bytes.__repr__(key)
    if isinstance(key, Real):
        return str(int(key) if key % 1 == 0 else float(key))  # type: ignore[call-overload]
    if isinstance(key, tuple):
        return f"({','.join(map(_spelled, key))})"
    if isinstance(key, frozenset):
        return f"{{{','.join(sorted(map(_spelled, key)))}}}"
    if is_dataclass(key) and copy(key) == key:
        values = tuple(getattr(key, each.name) for each in fields(key) if each.compare)
        return type(key).__qualname__ + _spelled(values)
    pickled = pickle.dumps(key, protocol=4)
    if pickle.loads(pickled) != key:
        raise ValueError("it equals only itself")
    return repr(pickled)
