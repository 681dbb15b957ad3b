"""The demo site, a small shop: `python -m fleet.local.site PORT`.

It changes only on a PUT of /day/2 or /day/3, which the tutorial sends.
"""

import argparse
import time
import zlib
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from socketserver import TCPServer

MATERIALS = ("Bamboo", "Brass", "Copper", "Glass", "Granite", "Linen", "Maple", "Oak", "Steel")
SIZES = ("Small", "Medium", "Large")
THINGS = ("Basket", "Bowl", "Box", "Clock", "Frame", "Lamp", "Shelf", "Stool", "Tray", "Vase")
PRODUCTS = dict(enumerate(map(" ".join, product(SIZES, MATERIALS, THINGS)), start=1))
PER_LIST = 10
LISTS = range(1, len(PRODUCTS) // PER_LIST + 1)

ROBOTS_TXT = "User-agent: *\nDisallow: /private/\n"
PRIVATE_PATH = "/private/orders"
# Another site, as far as a crawler can tell, though following the link cannot leave the machine.
OFF_SITE_URL = "http://127.0.0.1:1/partner"
# Slow enough that one worker cannot finish the crawl before the others join it.
DELAY_SECONDS = 0.1
REDESIGN_DAY, SALE_DAY = 2, 3
DAYS = {f"/day/{day}": day for day in (1, REDESIGN_DAY, SALE_DAY)}
ON_SALE, SOLD_OUT = 1, 2


def page_paths() -> list[str]:
    """The pages that a crawl from the home page finds if it obeys robots.txt."""
    return [path for path in pages() if path != PRIVATE_PATH]


def pages(day: int = 1) -> dict[str, str]:
    """Every page's HTML, by path."""
    return {
        "/": _home(),
        "/about": _page("About us", "<p>Nothing here is for sale.</p>"),
        PRIVATE_PATH: _page("Your orders", "<p>robots.txt asks crawlers to stay out.</p>"),
        **{f"/catalog/{number}": _list(number, day) for number in LISTS},
        **{f"/product/{number}": _detail(number) for number in PRODUCTS},
    }


def _home() -> str:
    lists = " ".join(f'<a class="page" href="/catalog/{n}">Page {n}</a>' for n in LISTS)
    return _page(
        "Demo shop",
        f"<p>{lists}</p>\n"
        f'<p><a href="/about">About us</a> <a href="{PRIVATE_PATH}">Your orders</a> '
        f'<a href="{OFF_SITE_URL}">Our partner</a></p>',
    )


def _list(number: int, day: int) -> str:
    last = number * PER_LIST
    price_class = "price" if day < REDESIGN_DAY else "cost"
    rows = "\n".join(
        f'<li class="product"><a href="/product/{n}"> {PRODUCTS[n]} </a> '
        f'<span class="{price_class}">${_price(n, day):,.2f}</span></li>'
        for n in range(last - PER_LIST + 1, last + 1)
        if n != SOLD_OUT or day < SALE_DAY
    )
    pager = " ".join(
        f'<a class="page" rel="{rel}" href="/catalog/{n}">Page {n}</a>'
        for rel, n in (("prev", number - 1), ("next", number + 1))
        if n in LISTS
    )
    return _page(f"Catalog, page {number}", f"<ul>\n{rows}\n</ul>\n<p>{pager}</p>")


def _detail(number: int) -> str:
    name = PRODUCTS[number]
    return _page(
        name,
        f'<p class="description">\n  {name},\n  made to last.\n</p>\n'
        f'<p>Article <span class="sku">SKU-{number:04}</span>, '
        f'<span class="stock">{number * 7 % 23} in stock</span></p>\n'
        f'<p><a href="/catalog/{(number - 1) // PER_LIST + 1}">Back to the catalog</a></p>',
    )


def _price(number: int, day: int) -> float:
    if number == ON_SALE and day >= SALE_DAY:
        return 29.99
    return 4.99 + number * 37 % 1200


def _page(title: str, body: str) -> str:
    return (
        f'<!doctype html>\n<html lang="en">\n<head><title>{title}</title></head>\n<body>\n'
        f'<nav><a href="/">Home</a></nav>\n<h1>{title}</h1>\n{body}\n</body>\n</html>\n'
    )


class ShopHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    html_by_path = pages()

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/robots.txt":
            self._answer(HTTPStatus.OK, "text/plain", ROBOTS_TXT)
        elif path in self.html_by_path:
            time.sleep(DELAY_SECONDS)
            self._answer_page(self.html_by_path[path])
        else:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", "Not found\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        if day := DAYS.get(self.path):
            ShopHandler.html_by_path = pages(day)
            self._answer(HTTPStatus.OK, "text/plain", f"It is day {day} at the shop.\n")
        else:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", f"Use {', '.join(DAYS)}.\n")

    def _answer_page(self, html: str) -> None:
        etag = f'"{zlib.crc32(html.encode()):08x}"'
        is_same = self.headers["If-None-Match"] == etag
        self._answer(HTTPStatus.NOT_MODIFIED if is_same else HTTPStatus.OK, "text/html", html, etag)

    def _answer(self, status: HTTPStatus, media_type: str, text: str, etag: str = "") -> None:
        body = text.encode()
        self.send_response(status)
        if etag:
            self.send_header("ETag", etag)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD" and status is not HTTPStatus.NOT_MODIFIED:
            self.wfile.write(body)


class ShopServer(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self) -> None:
        # HTTPServer would look up its own name here, which can take many seconds.
        TCPServer.server_bind(self)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the demo shop on loopback.")
    parser.add_argument("port", type=int)
    address = ("127.0.0.1", parser.parse_args().port)
    with ShopServer(address, ShopHandler) as server, suppress(KeyboardInterrupt):
        server.serve_forever()


if __name__ == "__main__":
    main()
