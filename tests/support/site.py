"""A site that a test can shape, hold up, and compare a crawl with."""

import threading
import time
from collections import Counter

from tests.support.web import Reply, WebServer


class Site:
    """Pages /0 to /N-1 form a tree, and each links back to /0. `routes` adds or replaces pages."""

    def __init__(self):
        self.size, self.children, self.delay = 1, 5, 0
        self.routes = {}
        self.requests = []
        self.waiting = []
        self._gates = {}
        self._limit = None
        self._reopened, self._counting = threading.Event(), threading.Lock()
        self._server = WebServer(self._respond)
        self.url = self._server.url
        self.seed = f"{self.url}/0"

    def grow(self, size, children=5, delay=0):
        self.size, self.children, self.delay = size, children, delay

    @property
    def pages(self):
        return sorted(f"{self.url}/{n}" for n in range(self.size))

    @property
    def hits(self):
        return Counter(list(self.requests))

    def page(self, number):
        first = number * self.children + 1
        return links("/0", *(f"/{n}" for n in range(first, min(first + self.children, self.size))))

    def hold(self, path):
        """Leave requests for this path unanswered until `release`."""
        self._gates[path] = threading.Event()

    def hold_after(self, requests):
        """Leave all later requests unanswered, so that a fault is sure to hit work in flight."""
        self._limit, self._reopened = requests, threading.Event()

    def release(self, path=None):
        """Answer all that is held, or only one path."""
        if path:
            self._gates[path].set()
            return
        self._limit = None
        for gate in (self._reopened, *self._gates.values()):
            gate.set()

    def close(self):
        self.release()
        self._server.close()

    def _respond(self, request):
        path = request.path
        with self._counting:
            self.requests.append(path)
            limit = self._limit
            over_limit = limit is not None and len(self.requests) > limit
        if gate := self._reopened if over_limit else self._gates.get(path):
            self.waiting.append(path)
            gate.wait(300)
            self.waiting.remove(path)
        time.sleep(self.delay)
        if path in self.routes:
            route = self.routes[path]
            return route(request) if callable(route) else route
        if not path[1:].isdigit() or int(path[1:]) >= self.size:
            return Reply(status=404)
        return self.page(int(path[1:]))


def links(*paths):
    return Reply("<html>" + "".join(f'<a href="{path}">link</a>' for path in paths))


def redirect(path):
    return Reply(status=302, headers={"Location": path})
