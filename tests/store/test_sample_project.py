"""The sample project under plain `scrapy crawl`, with nothing of fleet in the worker."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fleet.local import sample_project_path
from fleet.local.servers import free_port, start_site
from fleet.local.site import PRODUCTS, page_paths, pages


@contextmanager
def running(server):
    try:
        server.wait_ready()
        yield server
    finally:
        server.stop()


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with running(start_site(tmp_path_factory.mktemp("site"), free_port())) as server:
        yield f"http://127.0.0.1:{server.port}"


@pytest.fixture
def crawl(shared_redis, redis_client, tmp_path):
    """Seeds a spider, runs it until it has nothing left to do, and returns its items and log."""
    url = f"redis://127.0.0.1:{shared_redis.port}/0"

    def run(spider, *seeds, **arguments):
        redis_client.rpush(f"{spider}:start_urls", *seeds)
        settings = {
            "REDIS_URL": url,
            "CONCURRENT_REQUESTS": 32,
            "CONCURRENT_REQUESTS_PER_DOMAIN": 32,
            "EXTENSIONS": json.dumps({"close_when_done.CloseWhenDone": 0}),
        }
        (tmp_path / "close_when_done.py").write_text(CLOSE_WHEN_DONE)
        done = subprocess.run(
            [sys.executable, "-B", "-m", "scrapy", "crawl", spider]
            + [f"--set={name}={value}" for name, value in settings.items()]
            + [f"-a{name}={value}" for name, value in arguments.items()],
            cwd=sample_project_path(),
            env={**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"},
            capture_output=True,
            text=True,
            timeout=90,
        )
        items = [json.loads(item) for item in redis_client.lrange(f"{spider}:items", 0, -1)]
        return items, done.stderr

    return run


# A Scrapy-Redis worker never exits by itself.
CLOSE_WHEN_DONE = """
from scrapy import signals


class CloseWhenDone:
    @classmethod
    def from_crawler(cls, crawler):
        self = cls()
        crawler.signals.connect(self.idle, signals.spider_idle)
        return self

    def idle(self, spider):
        if spider.crawler.stats.get_value("response_received_count"):
            spider.max_idle_time = -1
"""


@contextmanager
def scripted_site():
    """Yields a site's URL, its {path: (status, headers, body)} to fill, and the paths asked for."""
    routes, asked = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, headers, body = routes.get(self.path, (404, {}, b""))
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", routes, asked
        finally:
            server.shutdown()


def html(*links, head=""):
    body = f"<html><head>{head}</head>" + "".join(f'<a href="{link}">x</a>' for link in links)
    return 200, {"Content-Type": "text/html"}, body.encode()


def redirect(url):
    return 302, {"Location": url}, b""


def urls(items):
    return sorted(item["url"] for item in items)


@pytest.mark.slow
def test_fbs_yields_each_allowed_page_once(crawl, shop):
    items, log = crawl("fbs", shop)

    assert urls(items) == sorted(shop + path for path in page_paths())
    about = {"url": f"{shop}/about", "title": "About us", "links": 1}
    assert about | {"size": len(pages()["/about"])} in items
    assert "String request is deprecated" not in log
    assert "ERROR" not in log
    assert "response_status_count/404" not in log


def test_fbs_takes_allow_deny_and_depth(crawl, shop):
    seed = json.dumps({"url": f"{shop}/catalog/1"})
    items, _ = crawl("fbs", seed, allow="/catalog/|/product/[12]$", deny="product/2", depth=2)

    paths = ["/catalog/1", "/catalog/2", "/catalog/3", "/product/1"]
    assert urls(items) == [shop + path for path in paths]


@pytest.mark.slow
def test_fbs_stays_on_the_site_where_the_seed_lands(crawl):
    with scripted_site() as (old, old_routes, asked), scripted_site() as (new, routes, _):
        old_routes["/"] = redirect(f"{new}/")
        routes["/"] = html("/out", "/refresh", "/in", "/data", f"{old}/linked", "http://a:b/")
        routes["/out"] = redirect(f"{old}/redirected")
        routes["/refresh"] = html(head=f'<meta http-equiv="refresh" content="0; url={old}/r">')
        routes["/in"] = redirect("/moved")
        routes["/moved"] = html("/")
        routes["/data"] = 200, {"Content-Type": "application/octet-stream"}, b"\0\1\2"

        items, log = crawl("fbs", "12345", "", '{"url": 1}', old)

    assert urls(items) == [f"{new}/", f"{new}/data", f"{new}/moved"]
    assert {"url": f"{new}/data", "title": None, "size": 3, "links": 0} in items
    assert asked == ["/robots.txt", "/"]
    assert log.count("Skipped the seed") == 3
    assert "Traceback" not in log


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"deny": "("}, "deny is not a regular expression"), ({"depth": -1}, "depth must be a whole")],
)
def test_fbs_refuses_bad_arguments(crawl, shop, arguments, message):
    items, log = crawl("fbs", shop, **arguments)

    assert items == []
    assert f"ValueError: {message}" in log


@pytest.mark.slow
def test_catalog_joins_list_and_detail_pages_and_drops_incomplete_products(crawl, shop):
    with scripted_site() as (other, routes, _):
        routes["/"] = 200, {}, b'<html><li class="product"><a href="/bare">Bare</a></li>'
        routes["/bare"] = html()
        items, log = crawl("catalog", shop, other)

    assert sorted(item["name"] for item in items) == sorted(PRODUCTS.values())
    assert {
        "name": "Small Bamboo Basket",
        "price": 41.99,
        "url": f"{shop}/product/1",
        "sku": "SKU-0001",
        "stock": 7,
        "description": "Small Bamboo Basket, made to last.",
    } in items
    assert max(item["price"] for item in items) > 1000
    assert f"{other}/bare has no sku or price" in log
