"""Only fleet/worker/compat may use the internals of Scrapy, Scrapy-Redis and Twisted.

Ruff's SLF001 catches `other._name`. This catches the ways in that have no such underscore.
"""

import ast
from pathlib import Path

import pytest

import fleet

WORKER = Path(fleet.__file__).parent / "worker"
LIBRARIES = {"pydispatch", "scrapy", "scrapy_redis", "twisted"}
PUBLIC_MODULES = {
    *("scrapy", "scrapy.crawler", "scrapy.exceptions", "scrapy.http", "scrapy.settings"),
    *("scrapy.spiderloader", "scrapy.spiders", "scrapy.spidermiddlewares.httperror"),
    *("scrapy.utils.defer", "scrapy.utils.httpobj", "scrapy.utils.misc"),
    *("scrapy_redis", "scrapy_redis.dupefilter", "scrapy_redis.queue"),
    *("scrapy_redis.scheduler", "scrapy_redis.spiders"),
    *("twisted.internet.defer", "twisted.python.failure"),
}
# The scraper, the downloader and their slots can be reached only through `crawler.engine`.
INTERNAL_ATTRIBUTES = {"engine"}
# Not ours to assign to, besides whatever is imported from the libraries.
THEIR_OBJECTS = {"crawler", "pipeline", "queue", "spider"}
OUR_PRIVATE_NAMES = {"_syncer"}


def violations(source):
    nodes = list(ast.walk(ast.parse(source)))
    theirs, found = set(THEIR_OBJECTS), []
    for node in nodes:
        if isinstance(node, ast.Import):
            found += [each.name for each in node.names if each.name.split(".")[0] in LIBRARIES]
        elif isinstance(node, ast.ImportFrom) and is_from_library(node):
            theirs |= {each.asname or each.name for each in node.names}
            is_private = any(e.name.startswith("_") and e.name != "__version__" for e in node.names)
            found += [node.module] if is_private or node.module not in PUBLIC_MODULES else []
    return found + [ast.unparse(node) for node in nodes if reaches_inside(node, theirs)]


def is_from_library(node):
    return not node.level and node.module.split(".")[0] in LIBRARIES


def reaches_inside(node, theirs):
    match node:
        case ast.Attribute(attr=name) if name in INTERNAL_ATTRIBUTES:
            return True
        case ast.Attribute(ctx=ast.Store(), value=owner):
            return ast.unparse(owner).rpartition(".")[2].lstrip("_") in theirs
        case ast.Call(func=ast.Name("setattr")):
            return True
        case ast.Call(func=ast.Name("getattr" | "hasattr"), args=[_, ast.Constant(name), *_]):
            is_private = name.startswith("_") and not name.endswith("__")
            return name in INTERNAL_ATTRIBUTES or (is_private and name not in OUR_PRIVATE_NAMES)
    return False


def test_nothing_outside_compat_uses_internals():
    files = [file for file in WORKER.rglob("*.py") if not file.is_relative_to(WORKER / "compat")]
    assert len(files) > 20
    found = {file.name: violations(file.read_text(encoding="utf-8")) for file in files}
    assert {name: each for name, each in found.items() if each} == {}


@pytest.mark.parametrize(
    "source",
    [
        "crawler.engine.scraper",
        "getattr(queue, '_encode_request')",
        "from scrapy.core.scraper import Scraper",
        "import scrapy.core.engine",
        "from scrapy.crawler import Crawler\nCrawler.crawl = None",
        "self._spider.fetch_data = None",
        "setattr(handlers, name, None)",
    ],
)
def test_each_way_in_is_caught(source):
    assert violations(source)
