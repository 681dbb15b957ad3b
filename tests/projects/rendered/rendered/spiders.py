"""Each takes `-a site=URL`, whose pages make their heading with a script."""

from scrapy import Request, Spider
from scrapy_playwright.page import PageMethod

from rendered.settings import CHROMIUM


class Rendered(Spider):
    async def start(self):
        for request in self.start_requests():
            yield request

    def start_requests(self):
        yield self.request(f"{self.site}/0")

    def links(self, response):
        return map(response.urljoin, response.css("a::attr(href)").getall())


class Methods(Rendered):
    name = "methods"

    def request(self, url):
        methods = {
            "wait": PageMethod("wait_for_selector", "h1"),
            "path": PageMethod("evaluate", "location.pathname"),
        }
        return Request(url, meta={"playwright": True, "playwright_page_methods": methods})

    def parse(self, response):
        path = response.meta["playwright_page_methods"]["path"].result
        yield {"path": path, "heading": response.css("h1::text").get()}
        yield from map(self.request, self.links(response))


class Including(Rendered):
    name = "including"

    def request(self, url):
        meta = {"playwright": True, "playwright_include_page": True}
        return Request(url, self.parse, errback=self.close_page, meta=meta)

    async def parse(self, response):
        page = response.meta["playwright_page"]
        yield {
            "path": await page.evaluate("location.pathname"),
            "heading": await page.inner_text("h1"),
        }
        await page.close()
        for url in self.links(response):
            yield self.request(url)

    async def close_page(self, failure):
        await failure.request.meta["playwright_page"].close()


class HandingOn(Rendered):
    name = "handing_on"

    def request(self, url, **meta):
        return Request(url, meta={"playwright": True, "playwright_include_page": True, **meta})

    async def parse(self, response):
        page = response.meta["playwright_page"]
        yield {"url": response.url, "history": await page.evaluate("history.length")}
        if response.url.endswith("/0"):
            yield self.request(f"{self.site}/1", playwright_page=page)
        else:
            await page.close()


class SigningIn(Rendered):
    """With `-a by=cookie` or `-a by=storage`. Only one of its two contexts signs in."""

    name = "signing_in"
    custom_settings = {"PLAYWRIGHT_CONTEXTS": {"member": {"locale": "de-DE"}, "guest": {}}}

    def request(self, url):
        meta = {"playwright": True, "playwright_context": "member"}
        methods = [PageMethod("click", f"#{self.by}")]
        return Request(url, self.signed_in, meta=meta | {"playwright_page_methods": methods})

    def signed_in(self, response):
        for context in ("member", "guest"):
            for url in (f"{self.site}/1", f"{self.site}/2"):
                meta = {"playwright": True, "playwright_context": context}
                yield Request(url, meta=meta, dont_filter=True)

    def parse(self, response):
        context = response.meta["playwright_context"]
        yield {"url": response.url, "context": context, "heading": response.css("h1::text").get()}


class Profiled(Methods):
    name = "profiled"

    @classmethod
    def update_settings(cls, settings):
        settings["DOWNLOAD_HANDLERS"]["https"] = None  # Each handler would open the profile.
        settings["PLAYWRIGHT_CONTEXTS"] = {"default": {"user_data_dir": "profile", **CHROMIUM}}


class Localized(Methods):
    name = "localized"

    def start_requests(self):
        request = self.request(f"{self.site}/0")
        request.meta["playwright_context_kwargs"] = {"locale": "de-DE"}
        yield request
