"""The servers that commands are timed against."""

import sys

from redis import Redis

from benchmarks.commands import stand_in
from benchmarks.harness import url_of
from fleet.local.process import launch
from fleet.local.servers import free_port

_ENTRIES_PER_CALL = 100_000


def start_redis(bench):
    """Its port and a client. It writes no file, so that the disk's speed is not measured."""
    server = bench.servers.redis(options={"appendonly": "no"})
    return server.port, Redis("127.0.0.1", server.port, socket_timeout=120)


def fill(client, count, lua):
    """Run a Lua statement inside Redis for each `n` below `count`."""
    for first in range(0, count, _ENTRIES_PER_CALL):
        last = min(first + _ENTRIES_PER_CALL, count) - 1
        client.eval(f"for n = {first}, {last} do {lua} end", 0)


def start_stand_ins(bench, count, silent=()):
    """Their URLs. Those whose numbers are in `silent` take requests and never answer."""
    port = free_port()
    command = [sys.executable, "-I", stand_in.__file__, str(port)]
    url = url_of(
        bench.servers.adopt(launch("hosts", port, command, bench.folder / "hosts.log", {}))
    )
    return [f"{url}/{stand_in.SILENT if n in silent else 'host'}{n}" for n in range(count)]
