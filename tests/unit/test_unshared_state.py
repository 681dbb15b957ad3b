"""Which spiders and pipelines cost a run its workers."""

import sys
import textwrap
from importlib import import_module
from types import SimpleNamespace
from uuid import uuid4

import pytest
from scrapy import Request
from scrapy.pipelines.files import FilesPipeline
from scrapy.settings import Settings
from scrapy.utils.request import request_from_dict
from scrapy_redis.pipelines import RedisPipeline

from fleet.worker.probe.hazards import Pipeline, hazards
from fleet.worker.probe.source import Project
from fleet.worker.probe.state import state_of
from fleet.worker.runtime.claims import Claim, Claims
from fleet.worker.runtime.watcher import Variables, Watcher
from fleet.worker.secrets import Secrets

HEADER = """
import functools, itertools, json, logging, os, sqlite3, time, uuid
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
import scrapy
from itemadapter import ItemAdapter
from scrapy import signals
from scrapy.exceptions import CloseSpider, DropItem, IgnoreRequest
class Shop(scrapy.Spider):
    name = "shop"
"""
NO_SECRETS = {"secrets": {}, "redis_url": ""}
SETTINGS = {"Pipe": "ITEM_PIPELINES", "Plumbing": "DOWNLOADER_MIDDLEWARES"}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports code as a project's module. Its first lines, if indented, are the spider's."""
    name = f"shop_{uuid4().hex}"
    monkeypatch.syspath_prepend(tmp_path)

    def load(code):
        (tmp_path / f"{name}.py").write_text(HEADER + code.lstrip("\n"))
        return import_module(name)

    yield load
    sys.modules.pop(name, None)


def state_in(module, folder, spider=None):
    spider = spider or module.Shop()
    enabled = {s: {vars(module)[n]: 1} for n, s in SETTINGS.items() if n in vars(module)}
    spider.settings = Settings(enabled)
    return state_of(spider, folder)


def cases(text):
    """Each begins with a line `# TITLE`, which may end in `: EXPECTED`."""
    blocks = [block.partition("\n") for block in textwrap.dedent(text).split("\n# ")[1:]]
    return [
        pytest.param(c + "\n", t.partition(": ")[2], id=t.partition(":")[0]) for t, _, c in blocks
    ]


HARMLESS = """
# a PageMethod in the request, and a script for one page
    async def parse(self, response):
        await response.meta["playwright_page"].add_init_script("window.seen = true")
        for method in response.meta["playwright_page_methods"]:
            yield {"title": method.result}
from scrapy_playwright.page import PageMethod
# counters that are only logged
    pages = 0
    def __init__(self):
        self.failed, self.by_kind, self.began = [], Counter(), time.time()
    def parse(self, response):
        self.pages += 1
        self.by_kind[response.status] += 1
        Shop.pages = Shop.pages + 1
        if self.pages % 100 == 0:
            rate = self.pages / (time.time() - self.began)
            self.logger.info(f"{self.pages} pages, {rate}/s")
            self.report()
        yield {"commas": response.text.count(","), "name": self.name}
    def errback(self, failure):
        self.failed.append(failure.request.url)
    def report(self):
        for kind, count in self.by_kind.items():
            print(kind, count)
    def closed(self, reason):
        self.crawler.stats.set_value("failed", ",".join(self.failed))
# what is set up before the crawl
    def __init__(self):
        self.allowed_domains = []
        self.read_config()
        self.today = datetime.now().strftime("%Y-%m-%d")
        self.since = datetime.now()
    def read_config(self):
        self.rate = 2
        self.allowed_domains.append("a.example")
    def parse(self, response):
        if response.date > self.since:
            yield {"price": self.rate, "day": self.today, "at": datetime.now()}
# what only the start requests use
    async def start(self):
        self.page = 0
        while self.page < 5:
            self.page += 1
            yield scrapy.Request(f"http://a/{self.page}")
# a table that is loaded when first needed
    table = None
    def parse(self, response):
        if self.table is None:
            self.table = json.loads(Path("table.json").read_text())
        yield {"name": self.table[response.url]}
# a file for each page, and one for each worker
    def parse(self, response):
        name = response.url.split("/")[-2]
        Path(f"{name}.html").write_bytes(response.body)
        with open(name, "wb") as file:
            file.write(response.body)
class Pipe:
    def open_spider(self, spider):
        self.file = open(f"rows-{os.getpid()}.jl", "w")
        self.all = open("all.jl", "a")
# a helper that is made for each page
    def parse(self, response):
        yield Parser(response).read()
class Parser:
    def __init__(self, response):
        self.cells = []
    def read(self):
        self.cells.append(1)
        return {"cells": self.cells}
# a method of a base class that is overridden
class Base(scrapy.Spider):
    name = "base"
    def parse(self, response):
        self.page += 1
        yield {"page": self.page}
class Shop(Base):
    def parse(self, response):
        yield {}
# a batch of rows
class Pipe:
    def open_spider(self, spider):
        self.rows, self.written = [], 0
        self.db = sqlite3.connect("rows.db")
        self.db.execute("CREATE TABLE IF NOT EXISTS rows (url)")
    def process_item(self, item, spider):
        if not item["url"]:
            raise DropItem
        self.rows.append((item["url"],))
        if len(self.rows) < 100:
            return item
        self.flush()
        return item
    def flush(self):
        if not self.rows:
            return
        rows, self.rows = self.rows, []
        self.db.executemany("INSERT INTO rows VALUES (?)", rows)
        with open("rows.jl", "a") as file:
            file.writelines(json.dumps(row) for row in rows)
            for row in rows:
                file.write(str(row[0]))
        self.written += len(rows)
        logging.info("%d rows", self.written)
    def close_spider(self, spider):
        self.flush()
# batches by table, and a commit now and then
class Pipe:
    def __init__(self):
        self.batches = defaultdict(list)
        self.count = 0
    def process_item(self, item, spider):
        self.batches[item["table"]].append(dict(item))
        self.count += 1
        if self.count % 100 == 0:
            for table, rows in self.batches.items():
                self.db[table].insert_many(rows)
            self.batches.clear()
        return item
# a connection
class Pipe:
    db = None
    def process_item(self, item, spider):
        if self.db is None:
            self.db = sqlite3.connect("rows.db")
        self.cursor = self.db.cursor()
        self.session.add(item)
        if self.cursor.execute("SELECT 1 FROM rows WHERE url = ?", [item["url"]]).fetchone():
            raise DropItem
        return item
# proxies in turn
class Plumbing:
    turn, proxies = 0, []
    def process_request(self, request):
        self.turn += 1
        if not self.proxies:
            raise ValueError
        request.meta["proxy"] = self.proxies[self.turn % len(self.proxies)]
    def process_exception(self, request, exception):
        self.proxies.remove(request.meta["proxy"])
# a batch whose first row names the columns, sent by a helper
class Pipe:
    rows = []
    def process_item(self, item, spider):
        self.rows.append(item)
        if len(self.rows) >= 100:
            self.send(self.rows)
            self.rows = []
    def send(self, rows):
        pandas.DataFrame(rows, columns=rows[0].keys()).to_sql("rows", self.db, if_exists="append")
# a batch that is emptied under another name
class Pipe:
    rows = []
    def process_item(self, item, spider):
        self.rows.append(item)
        self.flush(self.rows)
    def flush(self, rows):
        if len(rows) >= 100:
            self.api.post(json=rows)
            rows.clear()
# a commit every few seconds
class Pipe:
    def open_spider(self, spider):
        self.last = time.time()
    def process_item(self, item, spider):
        now = time.time()
        elapsed = now - self.last
        if elapsed > 5:
            self.db.commit()
            self.last = now
# all rows, stored one by one at the end
class Pipe:
    rows = []
    def process_item(self, item, spider):
        self.rows.append(item)
    def close_spider(self, spider):
        if len(self.rows) > 0:
            self.db.insert_many(self.rows)
# an early return between commits, and a new connection
class Pipe:
    count = 0
    def open_spider(self, spider):
        self.db.execute("INSERT INTO shops VALUES (1) ON CONFLICT DO NOTHING")
    def process_item(self, item, spider):
        self.count += 1
        if self.count % 100:
            return item
        self.db.commit()
        self.db = None
        return item
# progress by way of a helper, and a copy that is changed
    count, query = 0, {}
    def parse(self, response):
        self.count += 1
        self.show(self.count)
        yield self.query.copy().pop("page")
    def show(self, count):
        os.sys.stdout.write(str(count))
# dates, and a table of start URLs without a column
    def spider_opened(self):
        self.day, self.since = f"{datetime.now():%Y-%m-%d}", datetime.now()
        self.urls = pandas.read_csv("urls.csv").drop(columns=["note"])
    def parse(self, response):
        self.logger.info(time.time() - BEGAN)
        yield {"day": self.day, "since": self.since.strftime("%d.%m.%Y"), "year": YEAR}
BEGAN = time.time()
YEAR = datetime.now().year
# an idle handler that only logs
    def __init__(self):
        self.connect = lambda crawler: crawler.signals.connect(self.idle, signals.spider_idle)
    def idle(self):
        self.logger.info("idle")
"""

HARMFUL = """
# a value from the first page: .py:13 changes Shop.rate, and
    def parse(self, response):
        self.rate = float(response.text)
    def product(self, response):
        yield {"price": 2 * self.rate}
# a counter on the class: changes Shop.page
    page = 1
    def parse(self, response):
        Shop.page += 1
        if Shop.page <= 8:
            yield scrapy.Request("http://a/next")
# a counter by way of a local and a helper: changes Shop.count
    def parse(self, response):
        type(self).count += 1
        number = self.current()
        yield {"number": number}
    def current(self):
        return self.count
# a global: changes SEEN
    def parse(self, response):
        if is_new(response.url):
            yield {}
SEEN = set()
def is_new(url):
    known = url in SEEN
    SEEN.add(url)
    return not known
# an iterator: changes Shop.ids
    ids = itertools.count()
    def parse(self, response):
        yield {"id": next(self.ids)}
# more domains: changes Shop.allowed_domains, and Scrapy reads it
    allowed_domains = ["a"]
    async def start(self):
        self.allowed_domains.append("b")
# a token from the start requests: changes Shop.token
    def start_requests(self):
        self.token = uuid.uuid4()
class Plumbing:
    def process_request(self, request, spider):
        request.headers["Token"] = getattr(spider, "token", "")
# results that are written at the end: changes Shop.rows
    rows = []
    def parse(self, response):
        self.rows.append(response.url)
    def closed(self, reason):
        send(self.rows)
# an id for the whole crawl: gives each worker another Shop.batch
    def __init__(self):
        self.batch = uuid.uuid4().hex
    def parse(self, response):
        yield {"batch": self.batch}
# a limit by the stats: reads Scrapy's stats
    def parse(self, response):
        if self.crawler.stats.get_value("item_scraped_count", 0) > 10:
            raise CloseSpider
# an idle handler: spider_idle handler
    @classmethod
    def from_crawler(cls, crawler):
        crawler.signals.connect(cls().summary, signal=signals.spider_idle)
    def summary(self):
        self.crawler.engine.crawl(scrapy.Request("data:,"))
# an item as it closes: gives the engine
    def closed(self, reason):
        self.crawler.engine.scraper.start_itemproc({}, response=None)
# ids that were seen: changes Pipe.ids_seen
class Pipe:
    def __init__(self):
        self.ids_seen = set()
    def process_item(self, item, spider):
        adapter = ItemAdapter(item)
        if adapter["id"] in self.ids_seen:
            raise DropItem(f"Item ID already seen: {adapter['id']}")
        else:
            self.ids_seen.add(adapter["id"])
            return item
# a list of those that were stored: changes Pipe.stored
class Pipe:
    stored = []
    def process_item(self, item, spider):
        if item["id"] not in self.stored:
            self.stored.append(item["id"])
            self.db.insert(item)
# row numbers: changes Pipe.count
class Pipe:
    count = 0
    def process_item(self, item, spider):
        self.count += 1
        adapter = ItemAdapter(item)
        adapter["number"] = self.count
# the first five: changes Pipe.kept
class Pipe:
    kept = []
    def process_item(self, item, spider):
        if len(self.kept) < 5:
            self.kept.append(item)
            return item
        raise DropItem
# a ranking: changes Pipe.rows
class Pipe:
    rows = []
    def process_item(self, item, spider):
        self.rows.append(item)
    def close_spider(self, spider):
        self.db.insert_many(sorted(self.rows, key=len)[:10])
# a header that is written once: changes Pipe.has_header
class Pipe:
    has_header = False
    def process_item(self, item, spider):
        if not self.has_header:
            self.writer.writeheader()
            self.has_header = True
# a file that is opened anew: .py:15 writes a file anew
class Pipe:
    def open_spider(self, spider):
        path = f"{spider.name}.jsonl"
        self.file = open(path, "w")
# a path that is opened anew: writes a file anew
class Pipe:
    def open_spider(self, spider):
        self.file = Path("items.jsonl").open("wb")
# a table that is dropped: deletes stored data
class Pipe:
    def __init__(self):
        self.create_table()
    def create_table(self):
        self.cursor.execute('''DROP TABLE IF EXISTS quotes''')
# a return from deep within: changes Shop.pages
    def parse(self, response):
        self.pages += 1
        if response.status == 200:
            if self.pages > 10:
                return
        yield {}
# a counter by way of a walrus: changes Shop.pages
    def parse(self, response):
        self.pages += 1
        if number := self.pages:
            print(number)
        yield {"number": number}
# a time on the class: .py:12 gives each worker another Shop.began
    began = datetime.today().isoformat()
    def parse(self, response):
        yield {"began": self.began}
# an id in the module: gives each worker another CRAWL
    def parse(self, response):
        yield {"crawl": CRAWL}
CRAWL: str = uuid.uuid4().hex
# a time that is taken when first needed: gives each worker another Shop.began
    def parse(self, response):
        if not self.began:
            now = datetime.now()
            self.began = str(now)
        yield {"began": self.began}
# totals that are stored at the end: reads Scrapy's stats
    def closed(self, reason):
        self.db.insert_one(self.crawler.stats.get_stats())
# a handler by keyword: spider_idle handler
    def spider_opened(self):
        self.crawler.signals.connect(receiver=self.more, signal=signals.spider_idle)
# a file that is moved at the end: deletes stored data
    def closed(self, reason):
        shutil.move("rows.csv", "done")
# a reason of its own to drop: changes Pipe.count
class Enough(DropItem):
    pass
class Pipe:
    def process_item(self, item, spider):
        self.count += 1
        if self.count > 5:
            raise Enough()
        return item
# a batch that is searched: changes Pipe.rows
class Pipe:
    rows = []
    def process_item(self, item, spider):
        if not any(row["id"] == item["id"] for row in self.rows):
            self.rows.append(item)
            self.db.insert(item)
# a batch that is searched in a loop: changes Pipe.rows
class Pipe:
    rows = []
    def process_item(self, item, spider):
        for row in self.rows:
            if row["id"] == item["id"]:
                return item
        self.rows.append(item)
        return item
# a batch that becomes part of an item: changes Pipe.ids
class Pipe:
    ids = []
    def process_item(self, item, spider):
        self.ids.append(item["id"])
        if len(self.ids) == 2:
            item["pair"] = self.ids
            self.ids = []
# all rows as one object: changes Pipe.rows
class Pipe:
    rows = []
    def process_item(self, item, spider):
        self.rows.append(item)
    def close_spider(self, spider):
        self.s3.put_object(Key="rows.json", Body=json.dumps(self.rows))
# rows that are grouped: changes Pipe.prices
class Pipe:
    prices = {}
    def process_item(self, item, spider):
        if item["shop"] not in self.prices:
            self.prices[item["shop"]] = []
        self.prices[item["shop"]].append(item["price"])
    def close_spider(self, spider):
        for shop, prices in self.prices.items():
            self.db.insert_one({"shop": shop, "prices": prices})
# a header as it opens: writes as the spider opens
class Pipe:
    def open_spider(self, spider):
        csv.writer(open("rows.csv", "a")).writerow(["url"])
# rows that are marked as old: writes as the spider opens
class Pipe:
    def open_spider(self, spider):
        self.db.execute("UPDATE products SET is_listed = 0")
# a statement by name: deletes stored data
class Pipe:
    CLEAR = "TRUNCATE products"
    def open_spider(self, spider):
        self.db.execute(self.CLEAR)
# models that are deleted: deletes stored data
class Pipe:
    def open_spider(self, spider):
        Product.objects.all().delete()
# a mode by name: writes a file anew
MODE = "w"
class Pipe:
    def open_spider(self, spider):
        self.file = open(file="rows.jl", mode=MODE)
# a token from a response: changes Plumbing.token
class Plumbing:
    def process_response(self, request, response):
        self.token = response.headers.get("Token", self.token)
    def process_request(self, request):
        request.headers["Token"] = self.token
# a PageMethod that the spider keeps: reads a PageMethod's result
    def parse(self, response):
        yield {"title": TITLE.result}
from scrapy_playwright.page import PageMethod
TITLE = PageMethod("title")
# a script for a browser's later pages: sets up a browser's context
    async def parse(self, response):
        await response.meta["playwright_page"].context.add_init_script("window.seen = true")
# a middleware that filters: changes Plumbing.seen
class Plumbing:
    seen = set()
    def process_request(self, request):
        if request.url in self.seen:
            raise IgnoreRequest
        self.seen.add(request.url)
"""


@pytest.mark.parametrize(("code", "_"), cases(HARMLESS))
def test_state_that_changes_no_data_costs_no_workers(load, tmp_path, code, _):
    assert list(hazards(state_in(load(code), tmp_path))) == []


@pytest.mark.parametrize(("code", "cause"), cases(HARMFUL))
def test_what_would_change_the_data_is_named(load, tmp_path, code, cause):
    assert cause in next(hazards(state_in(load(code), tmp_path)))


HIDDEN = """
# an attribute by a computed name: Shop.rate changed as it crawled, and
    def parse(self, response):
        setattr(self, "ra" + "te", 2)
        return self.rate
# an attribute that is never named: Shop.rate changed as it crawled, and it may be read
    def parse(self, response):
        vars(self)["rate"] = 2
# a list by another name: KNOWN changed
    def parse(self, response):
        remember(KNOWN["urls"], response)
        return len(KNOWN["urls"])
KNOWN = {"urls": []}
def remember(urls, url):
    urls.append(url)
# a helper object: Shop.ids changed
    def __init__(self):
        self.ids = Ids()
    def parse(self, response):
        return self.ids.take()
class Ids:
    last = 0
    def take(self):
        self.last += 1
        return self.last
# an iterator that a loop takes from: Shop.pages changed
    pages = iter(range(9))
    def parse(self, response):
        return list(itertools.islice(self.pages, 2))
# a closure: counter.<locals>.take keeps something
    def parse(self, response):
        return next_id()
def counter(last=0):
    def take():
        nonlocal last
        return (last := last + 1)
    return take
next_id = counter()
# a default argument: Shop.parse keeps something from one call to the next
    def parse(self, response, seen=[]):
        seen.append(response)
# a pipeline's helper that remembers: Seen.ids changed
class Pipe:
    def __init__(self):
        self.seen = Seen()
    def process_item(self, item):
        if self.seen.has(item):
            raise DropItem
class Seen:
    def __init__(self):
        self.ids = []
    def has(self, item):
        known = item in self.ids
        self.ids.append(item)
        return known
# a pipeline's helper that gathers rows
class Pipe:
    def __init__(self):
        self.batch = Batch()
    def process_item(self, item):
        self.batch.gather(item)
        if self.batch.is_full():
            self.batch.send()
class Batch:
    def __init__(self):
        self.rows = []
    def gather(self, row):
        self.rows.append(row)
    def is_full(self):
        return len(self.rows) >= 100
    def send(self):
        self.db.insert_many(self.rows)
        self.rows = []
# a logged counter, a connection and a cached value
    count = 0
    @functools.cached_property
    def rate(self):
        return 2
    def parse(self, response):
        self.count += 1
        self.logger.debug(self.count)
        return self.rate
class Pipe:
    db = None
    def process_item(self, item):
        self.cursor = sqlite3.connect(":memory:").cursor()
        self.cursor.execute("SELECT 1").connection.close()
"""


@pytest.mark.parametrize(("code", "cause"), cases(HIDDEN))
def test_the_running_worker_shows_what_the_source_hides(load, tmp_path, code, cause):
    module = load(code)
    spider = module.Shop()
    state = state_in(module, tmp_path, spider)
    pipelines = [module.Pipe()] if hasattr(module, "Pipe") else []
    variables = Variables(state, [spider, *pipelines])
    assert [*hazards(state), *variables.hazards()] == []

    if "parse" in vars(module.Shop):
        spider.parse("page")
    for pipeline in pipelines:
        pipeline.process_item("item")
    found = list(variables.hazards())
    assert cause in found[0] if cause else found == []


def test_a_file_that_a_module_opens_anew_is_found_before_the_crawl(load, tmp_path):
    module = load(f"OUT = open({str(tmp_path / 'out')!r}, 'w')")
    with module.OUT:
        [hazard] = Variables(state_in(module, tmp_path), []).hazards()
    assert hazard.startswith("OUT writes a file anew")


class Waiting(Request):
    def __init__(self, *args, wait=0, **options):
        super().__init__(*args, **options)
        self.wait = wait


def test_what_a_request_loses_in_redis_is_found(load, tmp_path):
    module = load("")
    spider, shared = module.Shop(), {"tags": []}
    state = state_in(module, tmp_path, spider)

    def results(*requests, change=lambda: None):
        claims, page = Claims(SimpleNamespace(secrets=Secrets(NO_SECRETS))), Claim("1:1")
        watcher = Watcher(SimpleNamespace(spider=spider), state, claims, request_from_dict)
        for request in requests:
            watcher.queued(request, request.to_dict(spider=spider), page)
        change()
        page.end(is_finished=True)
        return str([result.arguments for result in claims.outbox.take()])

    def carrying(value):
        return Request("data:,", meta={"item": value})

    assert results(Waiting("data:,"), carrying({"tags": []}), carrying({"tags": []})) == "[]"
    assert "loses the attribute wait" in results(Waiting("data:,", wait=5))
    assert "its callback is bound to" in results(Request("data:,", module.Shop().parse))
    assert "a copy is no use" in results(carrying(object()))
    assert "after yielding" in results(carrying(shared), change=lambda: shared["tags"].append(1))
    assert "one what is within 'item'" in results(carrying(dict(shared)), carrying(dict(shared)))


PIPELINES = """
# cleaning: changes
class Pipe:
    seen = set()
    def process_item(self, item, spider):
        adapter = ItemAdapter(item)
        adapter["name"] = tidy(adapter.get("name", "")).title()
        if adapter["name"] in self.seen:
            raise DropItem(f"{item}")
        self.seen.add(adapter["name"])
        return item
    def close_spider(self, spider):
        spider.logger.info("%d names", len(self.seen))
def tidy(text):
    return " ".join(json.loads(text).split())
# a document for each item: stores
class Pipe:
    def process_item(self, item, spider):
        self.db[self.collection].insert_one(ItemAdapter(item).asdict())
    def close_spider(self, spider):
        self.client.close()
# a commit for each item: stores
class Pipe:
    def process_item(self, item, spider):
        self.store(item)
    def store(self, item):
        self.session.add(item)
        self.session.commit()
    def close_spider(self, spider):
        self.session.close()
# a commit for each new item: stores
class Pipe:
    def process_item(self, item, spider):
        if not item["url"]:
            return item
        self.cursor.execute("SELECT 1 FROM rows WHERE url = ?", [item["url"]])
        if not self.cursor.fetchone():
            self.store(item)
    def store(self, item):
        self.cursor.execute("INSERT", item)
        self.db.commit()
# a file that is closed after each item: stores
class Pipe:
    def process_item(self, item, spider):
        with open(self.path, "a") as file:
            file.write(json.dumps(item))
# a model: stores
class Pipe:
    def process_item(self, item, spider):
        item.to_model().save()
# a file that stays open: holds back
class Pipe:
    def process_item(self, item, spider):
        self.file.write(json.dumps(item))
    def close_spider(self, spider):
        self.file.close()
# a commit at the end: holds back
class Pipe:
    def process_item(self, item, spider):
        self.cursor.execute("INSERT", item)
    def close_spider(self, spider):
        self.db.commit()
# a commit now and then: holds back
class Pipe:
    def process_item(self, item, spider):
        self.cursor.execute("INSERT", item)
        if time.time() > self.due:
            self.flush()
    def flush(self):
        self.db.commit()
# a commit of earlier rows: holds back
class Pipe:
    def process_item(self, item, spider):
        if time.time() > self.due:
            self.save_point()
        self.cursor.execute("INSERT", item)
    def save_point(self):
        self.db.commit()
# a queue that a thread empties: holds back
class Pipe:
    def open_spider(self, spider):
        self.queue = queue.Queue()
    def process_item(self, item, spider):
        self.queue.put(item)
# a batch: holds back
class Pipe:
    rows = []
    def process_item(self, item, spider):
        self.rows.append(item)
        if len(self.rows) == 100:
            self.db.insert_many(self.rows)
            self.rows.clear()
"""


@pytest.mark.parametrize(("code", "does"), cases(PIPELINES))
def test_what_a_pipeline_does_with_its_items(load, tmp_path, code, does):
    pipeline = Pipeline(Project(tmp_path), load(code).Pipe)
    assert (pipeline.stores, pipeline.holds_back) == (does != "changes", does == "holds back")


ALTERING = {
    "self.db.insert_one(ItemAdapter(item).asdict())": False,
    "self.seen[item['id']] = self.last = item; self.rows.append(item)": False,
    "row = Row(); row.name = item['name']; self.session.add(row); return item": False,
    "item['name'] = item['name'].strip()": True,
    "adapter = ItemAdapter(item); del adapter['html']": True,
    "item.price.amount *= 2": True,
    "item['tags'].sort()": True,
    "setattr(item, 'seen', now())": True,
    "tidy(item)": True,
    "item = dict(item, seen=1); return item": True,
    "return item | {'seen': 1}": True,
    "raise DropItem": True,
}


@pytest.mark.parametrize(("body", "alters"), ALTERING.items())
def test_whether_a_pipeline_may_change_or_drop_an_item(load, tmp_path, body, alters):
    code = f"class Pipe:\n    def process_item(self, item, spider):\n        {body}\n"
    code += "def tidy(row):\n    row.pop('html')\n"
    assert Pipeline(Project(tmp_path), load(code).Pipe).alters == alters


def test_of_the_stock_pipelines_only_that_for_files_changes_items(tmp_path):
    stock = (Pipeline(Project(tmp_path), cls) for cls in (FilesPipeline, RedisPipeline))
    assert [pipeline.alters for pipeline in stock] == [True, False]
