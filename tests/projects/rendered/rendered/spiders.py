"""Each takes `-a site=URL`, whose pages make their heading with a script."""

from scrapy import Request, Spider
from scrapy_playwright.page import PageMethod

from rendered.settings import CHROMIUM, DOWNLOAD_HANDLERS

ONE_HANDLER = {"DOWNLOAD_HANDLERS": {"http": DOWNLOAD_HANDLERS["http"]}}  # Each starts a driver.
MEMBER = {"member": {"locale": "de-DE"}}


class Rendered(Spider):
    """Each of its `cases` is a method that makes a first request."""

    custom_settings = ONE_HANDLER

    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        for case in self.cases:
            yield getattr(self, case)()

    def request(self, path, callback, **meta):
        meta = {f"playwright_{key}": value for key, value in meta.items()} | {"playwright": True}
        return Request(self.site + path, callback, meta=meta, dont_filter=True)

    def with_methods(self, context="default", **meta):
        methods = {
            "wait": PageMethod("wait_for_selector", "h1"),
            "path": PageMethod("evaluate", "location.pathname"),
        }
        return self.request("/0", self.parse, page_methods=methods, context=context, **meta)

    def parse(self, response):
        path = response.meta["playwright_page_methods"]["path"].result
        context = response.meta["playwright_context"]
        yield {"case": context, "path": path, "heading": response.css("h1::text").get()}

    def profiled(self):
        return self.with_methods(context="profiled")

    def localized(self):
        return self.with_methods(context="localized", context_kwargs={"locale": "de-DE"})

    def including(self, path="/0"):
        request = self.request(path, self.read_page, include_page=True)
        return request.replace(errback=self.close_page, dont_filter=False)

    async def read_page(self, response):
        page = response.meta["playwright_page"]
        path, heading = await page.evaluate("location.pathname"), await page.inner_text("h1")
        yield {"case": "default", "path": path, "heading": heading}
        await page.close()
        for link in response.css("a::attr(href)").getall():
            yield self.including(link)

    async def close_page(self, failure):
        await failure.request.meta["playwright_page"].close()

    def handing_on(self, path="/0", **meta):
        return self.request(path, self.hand_on, include_page=True, **meta)

    async def hand_on(self, response):
        page = response.meta["playwright_page"]
        history = await page.evaluate("history.length")
        yield {"case": "handing_on", "url": response.url, "history": history}
        if response.url.endswith("/0"):
            yield self.handing_on("/1", page=page)
        else:
            await page.close()

    def cookie(self, by="cookie", context="member"):
        click = [PageMethod("click", f"#{by}")]
        request = self.request("/0", self.signed_in, page_methods=click, context=context)
        return request.replace(cb_kwargs={"by": by})

    def storage(self):
        return self.cookie("storage", "keeper")

    def signed_in(self, response, by):
        """Only one of the two contexts has."""
        for context in (response.meta["playwright_context"], "default"):
            yield self.request("/1", self.greeted, context=context).replace(cb_kwargs={"by": by})

    def greeted(self, response, by):
        context = response.meta["playwright_context"]
        yield {"case": by, "context": context, "heading": response.css("h1::text").get()}


class Including(Rendered):
    name, cases = "including", ["including"]


class Mixed(Rendered):
    name, cases = "mixed", ["including", "with_methods"]
    custom_settings = {}


class HandingOn(Rendered):
    name, cases = "handing_on", ["handing_on"]


class Cookie(Rendered):
    name, cases = "cookie", ["cookie"]
    custom_settings = ONE_HANDLER | {"PLAYWRIGHT_CONTEXTS": MEMBER}


class Storage(Rendered):
    name, cases = "storage", ["storage"]


class Localized(Rendered):
    name, cases = "localized", ["localized"]


class Profiled(Rendered):
    name, cases = "profiled", ["profiled"]
    contexts = {"profiled": {"user_data_dir": "profile", **CHROMIUM}}
    custom_settings = ONE_HANDLER | {"PLAYWRIGHT_CONTEXTS": contexts}


class Everything(Rendered):
    """So that one `scrapy crawl` is the reference for all the others."""

    name = "everything"
    cases = [*Mixed.cases, "handing_on", "cookie", "storage", "localized", "profiled"]
    custom_settings = ONE_HANDLER | {"PLAYWRIGHT_CONTEXTS": MEMBER | Profiled.contexts}
