"""Serves the demo shop on loopback: `python -m fleet.local.site PORT`."""

import argparse
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from fleet.local.shop import ROBOTS_TXT, pages

# Slow enough that one worker cannot finish the crawl before the others join it.
DELAY_SECONDS = 0.1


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
            self._answer(HTTPStatus.OK, "text/html", self.html_by_path[path])
        else:
            self._answer(HTTPStatus.NOT_FOUND, "text/plain", "Not found\n")

    def do_HEAD(self) -> None:
        self.do_GET()

    def _answer(self, status: HTTPStatus, media_type: str, text: str) -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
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
