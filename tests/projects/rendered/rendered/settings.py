"""A project that is set up as scrapy-playwright's README teaches, with the system's Chromium."""

import shutil

BOT_NAME = "rendered"
SPIDER_MODULES = ["rendered.spiders"]
ROBOTSTXT_OBEY = True
CONCURRENT_REQUESTS = 2

DOWNLOAD_HANDLERS = {
    "http": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler",
    "https": "scrapy_playwright.handler.ScrapyPlaywrightDownloadHandler",
}
TWISTED_REACTOR = "twisted.internet.asyncioreactor.AsyncioSelectorReactor"
PLAYWRIGHT_DEFAULT_NAVIGATION_TIMEOUT = 150_000
PLAYWRIGHT_LAUNCH_OPTIONS = CHROMIUM = {
    "executable_path": next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    ),
    # So that it talks to loopback only.
    "args": [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-gpu",
        "--disable-quic",
        "--disable-sync",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        # This replaces Playwright's list. The second line and the flags after it save CPU time.
        "--disable-features=MediaRouter,DialMediaRouteProvider,HttpsUpgrades,OptimizationHints,"
        "SpareRendererForSitePerProcess,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI",
        "--disable-software-rasterizer",
        "--process-per-site",
    ],
}
