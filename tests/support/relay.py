"""A TCP relay to a loopback port, which can delay traffic and lose replies."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    def __init__(self, port, delay=0):
        """`delay` is added to each round trip, in seconds."""
        self._upstream_port, self._delay = port, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._marker, self._to_lose = b"", 0
        self.lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def lose_replies(self, count, marker=b""):
        """Let the next `count` commands with `marker` in them be applied, and then hang up."""
        self._marker, self._to_lose = marker, count

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        doomed = threading.Event()
        with suppress(OSError), client, self._connect() as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._reply, args=(server, client, doomed), daemon=True).start()
            while command := client.recv(1 << 20):
                if self._to_lose > 0 and self._marker in command and not doomed.is_set():
                    self._to_lose -= 1
                    doomed.set()
                server.sendall(command)
            server.shutdown(socket.SHUT_RDWR)

    def _reply(self, server, client, doomed):
        with suppress(OSError):
            while reply := server.recv(1 << 20):
                if doomed.is_set():
                    self.lost += 1
                    break
                time.sleep(self._delay)
                client.sendall(reply)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)

    def _connect(self):
        return socket.create_connection(("127.0.0.1", self._upstream_port))
