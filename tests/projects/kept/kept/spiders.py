import time
from datetime import date

import scrapy
from scrapy.http import HtmlResponse
from scrapy.utils.defer import maybe_deferred_to_future


class Renderer:
    """As middlewares that drive Selenium do: in place of the site, or after it."""

    def process_request(self, request, spider=None):
        if request.url.endswith("/rendered"):
            return HtmlResponse(request.url, body="<p>gerendert ü</p>", encoding="latin-1")
        return None

    def process_response(self, request, response, spider=None):
        if request.url.endswith("/again"):
            return response.replace(body=b"<p>rendered again</p>")
        return response


class Everything(scrapy.Spider):
    name = "everything"
    custom_settings = {"RETRY_TIMES": 1}

    def start_requests(self):
        yield scrapy.Request(f"{self.site}/home")

    async def start(self):
        for request in self.start_requests():
            yield request

    async def parse(self, response):
        for path in ("moved", "flaky", "zipped", "binary", "rendered", "again"):
            yield response.follow(path, self.page)
        yield response.follow("hangs-up", self.page, errback=self.failed)
        yield response.follow("broken", self.broken, cb_kwargs={"day": date(2026, 1, 31)})
        yield response.follow("cursor", self.cursor, dont_filter=True)
        for number in (1, 2):
            body = f"page={number}&password=hunter2-in-body"
            yield response.follow("search", self.page, method="POST", body=body)
        for user in ("ann", "bob"):
            headers = {"Authorization": f"Bearer token-of-{user}"}
            yield response.follow("me", self.page, headers=headers, dont_filter=True)
        engine, request = self.crawler.engine, response.follow("awaited")
        if hasattr(engine, "download_async"):
            yield self.page(await engine.download_async(request))
        else:
            yield self.page(await maybe_deferred_to_future(engine.download(request)))

    def page(self, response):
        return {"url": response.url, "body": response.body.hex()}

    def cursor(self, response):
        yield self.page(response)
        if response.text != "3":
            yield response.follow("cursor", self.cursor, dont_filter=True)

    def failed(self, failure):
        return {"url": failure.request.url, "body": None}

    def broken(self, response, day):
        return response.json()


class Catalog(scrapy.Spider):
    """Each link is a product, whose page is JSON."""

    name = "catalog"

    @property
    def start_urls(self):
        return [f"{self.site}/0"]

    def parse(self, response):
        return response.follow_all(css="a", callback=self.product)

    def product(self, response):
        return response.json() or None


class Accounts(scrapy.Spider):
    """It signs in twice. Its requests have the time in them, and the value of a cookie."""

    name = "accounts"

    def start_requests(self):
        for user in ("ann", "bob"):
            yield self.post("/login", f"user={user}", user, self.account)

    async def start(self):
        for request in self.start_requests():
            yield request

    def post(self, path, body, jar, callback):
        options = {"meta": {"cookiejar": jar}, "dont_filter": True}
        return scrapy.Request(self.site + path, callback, "POST", body=body, **options)

    def account(self, response):
        jar, csrf = response.meta["cookiejar"], response.headers["Set-Cookie"].decode()
        yield {"user": response.text, "jar": jar}
        yield self.post("/export", f"{csrf}&at={time.time()}", jar, self.export)
        yield self.post("/orders", "", jar, self.orders)

    def export(self, response):
        yield {"export": response.text}

    def orders(self, response):
        yield {"order": response.text, "jar": (jar := response.meta["cookiejar"])}
        if not response.text.endswith("5"):
            yield self.post("/orders", "", jar, self.orders)
