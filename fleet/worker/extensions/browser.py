"""The browsers that scrapy-playwright starts: giving them the inventory's proxy, ending a worker
whose browser hangs or dies, and trying one out for `doctor`.

scrapy-playwright would start another browser, and crawl on without the first one's sign-ins.
"""

import asyncio
import json
import logging
import os
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from packaging.version import Version
from scrapy import signals
from scrapy.crawler import Crawler
from scrapy.settings import BaseSettings

from ...store.advice import BROWSER_LOST, NO_BROWSER, TO_GET_A_BROWSER
from ...store.project.spiders import PROXY_SETTING
from ..compat.browser import (
    Call,
    browser_handlers,
    foreign_browser,
    instead_of_selenium,
    profiles,
    wrap_method,
)
from ..compat.components import settings_of_each_spider
from ..job import Job
from .proxy import Proxy

HANG_SECONDS = 30
_PING_SECONDS = 1
_PLAYWRIGHTS_LAUNCH_MS = 180_000
_PROXY_FLAGS = ("--proxy-", "--no-proxy-server")
_KEEPS_PROXY_LOGIN = "1.65"

logger = logging.getLogger("fleet")


class Browsers:
    """Each is asked a question every second that involves no page, so a slow page is no hang."""

    def __init__(self, crawler: Crawler, job: Job, proxy: Proxy | None) -> None:
        self._job, self._proxy = job, proxy
        self._patience = crawler.settings.getint("FLEET_BROWSER_HANG_SECONDS", HANG_SECONDS)
        # Each browser or persistent context, with the task that watches it.
        self._open: dict[Any, asyncio.Future[None]] = {}
        self._not_started: str | None = None
        self._has_results = False
        crawler.signals.connect(self._spider_closed, signals.spider_closed)
        wrap_method("BrowserType.launch", self._launch)
        wrap_method("BrowserType.launch_persistent_context", self._launch)
        for name in ("Browser.close", "BrowserContext.close"):
            wrap_method(name, self._close)
        for name in ("Browser.new_context", "Browser.new_page") if proxy else ():
            wrap_method(name, self._new_context)

    async def check(self) -> None:
        """After a request that needed one. It returns only when each has answered."""
        # Not as the launch fails: the handlers of both schemes may try to open one profile.
        if self._not_started and not self._open:
            self._give_up(self._not_started)
        for browser in list(self._open):
            await self._check(browser)

    async def _launch(self, launch: Call, kind: Any, *args: Any, **options: Any) -> Any:
        seconds = (options.get("timeout") or _PLAYWRIGHTS_LAUNCH_MS) / 1000 + self._patience
        try:
            browser = await self._in_time(launch(*args, **_routed(options, self._proxy)), seconds)
        except Exception as error:
            self._not_started = _cannot_start(kind.name, options, error)
            raise
        self._not_started = None
        self._open[browser] = asyncio.ensure_future(self._watch(browser))
        browser.on("disconnected" if hasattr(browser, "contexts") else "close", self._gone)
        return browser

    async def _new_context(self, make: Call, browser: Any, **options: Any) -> Any:
        return await make(**_routed(options, self._proxy))

    async def _close(self, close: Call, browser: Any, **options: Any) -> Any:
        closing = [b for b in self._open if browser in (b, getattr(b, "browser", None))]
        if not closing:
            return await close(**options)
        self._open.pop(closing[0]).cancel()
        return await self._in_time(close(**options), self._patience)

    async def _watch(self, browser: Any) -> None:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await self._check(browser)

    async def _check(self, browser: Any) -> None:
        # The first fails if the spider has just closed that context.
        for ask in (_ask_for_cookies, _ask_for_context):
            with suppress(Exception):
                if browser in self._open:
                    await self._in_time(ask(browser), self._patience)
                return
        self._gone(browser)

    async def _in_time(self, call: Awaitable[Any], seconds: float) -> Any:
        """It counts short waits, so time in which this process could not listen counts for one."""
        task = asyncio.ensure_future(call)
        try:
            for _ in range(max(1, round(seconds / _PING_SECONDS))):
                if (await asyncio.wait([task], timeout=_PING_SECONDS))[0]:
                    return task.result()
            self._give_up(f"{BROWSER_LOST} It did not answer for {seconds:g} s.")
        finally:
            task.cancel()

    def _gone(self, browser: Any) -> None:
        if browser in self._open:
            self._give_up(f"{BROWSER_LOST} It or Playwright's driver has died.")

    def _spider_closed(self) -> None:
        self._has_results = True

    def _give_up(self, reason: str) -> None:
        """As a crash, so that nothing more is committed, and its pages are fetched again."""
        if self._has_results:
            logger.warning(reason)
            self._open.clear()
            self._job.children.end()  # Calls that wait for the browser then fail.
            return
        logger.critical(reason)
        self._job.update(error=self._job.secrets.mask(reason))
        os._exit(1)


async def _ask_for_cookies(browser: Any) -> None:
    await getattr(browser, "contexts", [browser])[0].cookies("http://fleet.invalid/")


async def _ask_for_context(browser: Any) -> None:
    await (await browser.new_context()).close()


def _routed(options: dict[str, Any], proxy: Proxy | None) -> dict[str, Any]:
    """With the inventory's proxy in place of any other. Its login is on no command line."""
    if proxy is None:
        return options
    if flags := options.get("args"):
        options = options | {"args": [f for f in flags if not f.startswith(_PROXY_FLAGS)]}
    return options | {"proxy": proxy.for_browser}


def _cannot_start(kind: str, options: dict[str, Any], error: Exception) -> str:
    cause = str(error).partition("\n")[0].split(": ", 1)[-1].rstrip(". ")[:300]
    if options.get("executable_path"):
        how = f"use the system's package, as with `apt install {kind}`, or change executable_path"
    else:
        version, name = metadata.version("playwright"), options.get("channel") or kind
        how = f"run `pipx run playwright=={version} install --with-deps {name}` as Scrapyd's user"
    return f"{NO_BROWSER} {kind}: {cause}. {TO_GET_A_BROWSER} {how}."


def why_not_through_proxy(settings: BaseSettings) -> str | None:
    urls = (settings.get(PROXY_SETTING) or "").split() if browser_handlers(settings) else []
    if urls and (setting := foreign_browser(settings)):
        return (
            f"With {setting}, the browser's requests might bypass the proxy. Remove that setting, "
            "or remove the inventory's proxy and give the browser one in its own way."
        )
    if any(url.startswith("socks") for url in urls):
        return "A spider that drives a browser can't use a SOCKS proxy. Give it an HTTP proxy."
    if any("@" in url for url in urls):
        version = metadata.version("playwright")
        if Version(version) < Version(_KEEPS_PROXY_LOGIN):
            return (
                f"Playwright {version} would give the proxy's password to any site that asks for "
                f"one. Put playwright>={_KEEPS_PROXY_LOGIN} in the project's requirements and "
                "deploy with include_dependencies, or upgrade it on the hosts."
            )
    return None


def refuse_selenium(job: Job) -> None:
    """For a job with a proxy. Only its use tells, as other spiders may have imported Selenium."""

    def refuse() -> None:
        cause = (
            "Selenium's requests would bypass the proxy. Remove the inventory's proxy from this "
            "spider, and give the browser one in its own options."
        )
        logger.critical(cause)
        job.end(error=cause)
        os._exit(1)

    instead_of_selenium(refuse)


def why_no_browser(job: Job) -> str | None:
    """Start each browser that any of the project's spiders is set up for."""
    launches: dict[str, tuple[str, dict[str, Any]]] = {}
    for own in settings_of_each_spider(job.settings):
        if browser_handlers(own) and not foreign_browser(own):
            kind = own.get("PLAYWRIGHT_BROWSER_TYPE") or "chromium"
            keys = ("executable_path", "channel", "args", "headless", "env")
            for given in profiles(own) or [own.getdict("PLAYWRIGHT_LAUNCH_OPTIONS")]:
                options = {key: given[key] for key in keys if key in given}
                launches[json.dumps([kind, options], default=str)] = kind, options
    if launches and not find_spec("scrapy_playwright"):
        how = "add it to the project's requirements, and deploy with include_dependencies."
        return f"{NO_BROWSER} a browser: it lacks scrapy-playwright. {TO_GET_A_BROWSER} {how}"
    with ThreadPoolExecutor(1) as thread:  # This one may be running an event loop.
        return next(filter(None, thread.map(lambda each: _try_out(*each), launches.values())), None)


def _try_out(kind: str, options: dict[str, Any]) -> str | None:
    try:
        with import_module("playwright.sync_api").sync_playwright() as playwright:
            # It calls home as it starts, and must not do so past the inventory's proxy.
            getattr(playwright, kind).launch(**options, proxy={"server": "127.0.0.1:0"}).close()
    except Exception as error:
        return _cannot_start(kind, options, error)
    return None
