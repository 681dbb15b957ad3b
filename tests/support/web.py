"""A loopback HTTP server whose answers come from a function."""

import socket
import ssl
import struct
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Python has no name for it.
SO_TIMESTAMP = 29 if sys.platform == "linux" else 0x400


@dataclass
class Reply:
    body: str | bytes = ""
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "text/html"})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def handle_one_request(self):
        """`arrived` is the kernel's time for it. This process may see requests late, in bursts."""
        stamps = []
        if not isinstance(self.connection, ssl.SSLSocket):
            stamps = self.connection.recvmsg(1, 64, socket.MSG_PEEK)[1]
        seconds, micros = struct.unpack("ll", stamps[0][2]) if stamps else (time.time(), 0)
        self.arrived = seconds + micros / 1e6
        super().handle_one_request()

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.respond(self)
        if reply is None:
            self.close_connection = True
            return
        body = reply.body.encode() if isinstance(reply.body, str) else reply.body
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(body)} | reply.headers).items():
            for each in value if isinstance(value, list) else [value]:
                self.send_header(name, each)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_POST = do_HEAD = answer

    def log_message(self, *args):
        pass


class WebServer(ThreadingHTTPServer):
    """`respond(request)` gives a Reply, or None to hang up."""

    request_queue_size = socket.SOMAXCONN

    def __init__(self, respond, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        self.respond = respond
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, client_address):
        with suppress(OSError):  # Tests kill clients.
            super().finish_request(request, client_address)

    def close(self):
        self.shutdown()
        self.server_close()
