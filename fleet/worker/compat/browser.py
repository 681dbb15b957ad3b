"""scrapy-playwright's settings, and the hooks in Playwright and Selenium. These wrap only public
methods, so they do not depend on how a plug-in comes by its browser."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any

from scrapy.settings import BaseSettings
from scrapy.utils.misc import load_object

from .components import BROWSER_HANDLER, path_of
from .hooks import wrap

# The meta keys of the PageMethods, and of their results in a kept page.
PAGE_METHODS, METHOD_RESULTS = "playwright_page_methods", "playwright_results"
_PROVIDER = "scrapy_playwright.provider.PlaywrightBrowserProvider"
# How Chromium, Firefox and WebKit say that a page did not come.
_NETWORK_ERROR = re.compile(
    r"Page\.goto: ((?:net::ERR|NS_ERROR)_\w+|Timeout|Could not connect|Error resolving)"
)
_OF_THE_PAGE = re.compile("ABORT|BLOCKED|ERR_FAILED|INVALID|REDIRECT|RESPONSE_CODE|UNSAFE")

Call = Callable[..., Awaitable[Any]]


def browser_handlers(settings: BaseSettings) -> list[str]:
    """The schemes and names whose handler is scrapy-playwright's, or a subclass of it."""
    handlers = {s: settings.getdict("DOWNLOAD_HANDLERS").get(s) for s in ("http", "https")}
    handlers |= settings.getdict("DOWNLOAD_HANDLERS_BY_NAME")
    return [name for name, handler in handlers.items() if handler and _drives_browser(handler)]


def _drives_browser(handler: Any) -> bool:
    with suppress(Exception):  # Scrapy reports that as it builds the handler.
        return BROWSER_HANDLER in map(path_of, load_object(handler).__mro__)
    return path_of(handler) == BROWSER_HANDLER


def foreign_browser(settings: BaseSettings) -> str | None:
    """The setting by which the browser is not one that Playwright starts on this host."""
    if path_of(settings.get("PLAYWRIGHT_BROWSER_PROVIDER") or _PROVIDER) != _PROVIDER:
        return "PLAYWRIGHT_BROWSER_PROVIDER"
    return next(filter(settings.get, ("PLAYWRIGHT_CDP_URL", "PLAYWRIGHT_CONNECT_URL")), None)


def profiles(settings: BaseSettings) -> list[dict[str, Any]]:
    """The options of the persistent contexts, each of which is a browser of its own."""
    contexts = settings.getdict("PLAYWRIGHT_CONTEXTS").values()
    return [options for options in contexts if options and options.get("user_data_dir")]


def network_error(error: object) -> str | None:
    """The name of a browser's failure to reach a site, which its class does not tell."""
    is_browsers = type(error).__module__.startswith("playwright.")
    found = _NETWORK_ERROR.match(str(error)) if is_browsers else None
    return found[1] if found and not _OF_THE_PAGE.search(found[1]) else None


def wrap_method(name: str, around: Call) -> None:
    """For a `name` such as "Page.close", call `around(method, page, *args, **options)`."""
    cls, _, attribute = name.partition(".")

    async def wrapped(owner: Any, *args: Any, **options: Any) -> Any:
        return await around(partial(method, owner), owner, *args, **options)

    method = wrap(getattr(import_module("playwright.async_api"), cls), attribute, wrapped)


def instead_of_selenium(navigate: Callable[[], None]) -> None:
    """Call this whenever any of Selenium's browsers is sent to a page."""
    with suppress(ImportError):
        driver = import_module("selenium.webdriver.remote.webdriver").WebDriver
        wrap(driver, "get", lambda *args, **options: navigate())


def method_results(meta: Mapping[str, Any]) -> dict[Any, tuple[str, Any]]:
    """The name and result of each of a request's PageMethods, by its key or position. The handle of
    an element is of no use without its browser."""

    def plain(result: Any) -> Any:
        return None if type(result).__module__.startswith("playwright.") else result

    return {
        key: (path_of(method.method), plain(method.result))
        for key, method in _page_methods(meta).items()
        if hasattr(method, "result")
    }


def give_results(meta: Mapping[str, Any], results: Mapping[Any, tuple[str, Any]]) -> None:
    """To the PageMethods that are still where they were."""
    for key, method in _page_methods(meta).items():
        name, result = results.get(key, (None, None))
        if hasattr(method, "result") and path_of(method.method) == name:
            wrap(method, "result", result)


def _page_methods(meta: Mapping[str, Any]) -> Mapping[Any, Any]:
    methods = meta.get(PAGE_METHODS) or ()
    return methods if isinstance(methods, dict) else dict(enumerate(methods))
