"""The jars of Scrapy's CookiesMiddleware. They are read and written in place and get no hooks, as
a project's subclass may replace or pickle them."""

import json
from http.cookiejar import Cookie
from typing import Any

from scrapy.http.cookies import CookieJar
from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from .introspection import components

# Cookies by path, and then by name.
ByPath = dict[str, dict[str, Cookie]]

# With the name, domain and path, these make a Cookie. Redis reads the first.
_FIELDS = (
    *("expires", "value", "secure", "version", "port", "port_specified", "domain_specified"),
    *("domain_initial_dot", "path_specified", "discard", "comment", "comment_url", "rfc2109"),
)


def order_of_cookies_middleware(settings: BaseSettings) -> float | None:
    """Of several, the last is the one that counts, as it replaces the Cookie header."""
    enabled = list(filter(_is_cookies_middleware, components(settings, "DOWNLOADER_MIDDLEWARES")))
    orders = settings.getwithbase("DOWNLOADER_MIDDLEWARES").items()
    return max(
        (n for path, n in orders if n is not None and load_object(path) in enabled), default=None
    )


def downloader_middlewares(crawler: Any) -> list[Any]:
    return list(crawler.engine.downloader.middleware.middlewares)


def _is_cookies_middleware(cls: Any) -> bool:
    """By name, as importing it is slow for a project that has left it out."""
    modules = (base.__module__ for base in getattr(cls, "__mro__", ()))
    return "scrapy.downloadermiddlewares.cookies" in modules


class Jars:
    def __init__(self, middleware: Any) -> None:
        self._middleware = middleware

    @classmethod
    def among(cls, middlewares: list[Any]) -> "Jars | None":
        found = [each for each in middlewares if _is_cookies_middleware(type(each))]
        return cls(found[-1]) if found else None

    def domains(self, key: Any) -> dict[str, ByPath] | None:
        """The jar's own dict. None if there is no such jar, or a subclass has its own storage."""
        jars = getattr(self._middleware, "jars", None)
        jar = jars.get(key) if isinstance(jars, dict) else None
        return jar._cookies if isinstance(jar, CookieJar) else None

    def open(self, key: Any) -> dict[str, ByPath] | None:
        """The same, making the jar if need be."""
        jars = getattr(self._middleware, "jars", None)
        if isinstance(jars, dict) and key not in jars:
            jars[key] = (getattr(jars, "default_factory", None) or CookieJar)()
        return self.domains(key)


def dump_cookie(cookie: Any) -> str:
    fields = [*(getattr(cookie, name) for name in _FIELDS), cookie._rest]
    return json.dumps(fields, separators=(",", ":"), default=str)


def load_cookie(domain: str, path: str, name: str, fields: str) -> Cookie:
    named = dict(zip((*_FIELDS, "rest"), json.loads(fields), strict=True))
    return Cookie(name=name, domain=domain, path=path, **named)
