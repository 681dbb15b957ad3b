"""Real servers on free loopback ports, which end with the test or the session that asked."""

import os
import shlex
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
import requests
from packaging.version import Version

from fleet.local.process import launch
from fleet.local.servers import free_port, start_redis, start_scrapyd
from tests.support.other_scrapy import scrapy_version
from tests.support.startup import forks
from tests.support.waiting import wait_for

# scripts/matrix points this at older Scrapy and Scrapyd releases.
HOST_PYTHON = os.environ.get("FLEET_TEST_HOST_PYTHON", sys.executable)
# scripts/servers points this at Valkey, Kvrocks and an older Redis.
SERVER = os.environ.get("FLEET_TEST_SERVER")
IS_KVROCKS = Path(SERVER or "").name == "kvrocks"
SNAPSHOTS_ONLY = {"appendonly": "no"}


def not_on_kvrocks(reason):
    return pytest.mark.skipif(IS_KVROCKS, reason=f"Kvrocks {reason}")


def host_scrapy_is_at_least(version):
    return Version(scrapy_version(HOST_PYTHON)) >= Version(version)


def host_has_start():
    """Whether the hosts' Scrapy calls a spider's `start()`."""
    return host_scrapy_is_at_least("2.13")


def host_lets_start_allow_domains():
    """Scrapy 2.13 reads `allowed_domains` only once, before the start requests."""
    return not host_has_start() or host_scrapy_is_at_least("2.19")


def count_writes(client):
    return client.info()["sequence" if IS_KVROCKS else "rdb_changes_since_last_save"]


class Servers:
    def __init__(self, folder):
        self._folder = folder
        self._started = []

    def redis(self, port=None, **options):
        port = port or free_port()
        if IS_KVROCKS:
            return self.kvrocks(port, options.get("password"))
        folder = self._folder / f"redis-{port}"
        # A busy disk would hold Redis up for seconds. What it has written still outlives a kill.
        options["options"] = {"appendfsync": "no"} | options.get("options", {})
        return self.adopt(start_redis(folder, port, program=SERVER, **options))

    def crash_redis(self, server):
        """Kill one that was started with SNAPSHOTS_ONLY, and start it from its last SAVE."""
        os.kill(server.pid, signal.SIGKILL)
        server.stop(grace=0)
        return self.redis(server.port, options=SNAPSHOTS_ONLY)

    def kvrocks(self, port=None, password=None, program=SERVER):
        """Set up as docs/how-to/set-up-redis.md says."""
        port = port or free_port()
        config = self._folder / f"kvrocks-{port}" / "kvrocks.conf"
        config.parent.mkdir(parents=True, exist_ok=True)
        lines = ["bind 127.0.0.1", f"port {port}", f"dir {config.parent}", "log-dir stdout"]
        lines += ["rocksdb.block_cache_size 256", *[f"requirepass {password}"] * bool(password)]
        config.write_text("\n".join([*lines, ""]))
        command, log = [program, "-c", str(config)], config.with_name("kvrocks.log")
        return self.adopt(launch("redis", port, command, log, os.environ, "Ready to accept"))

    def hosts(self, *names, port=None, warm=False, **options):
        """Warm ones fork their jobs (startup/warm_host.py). Those of scripts/matrix never do."""
        can_fork = forks.ARE_POSSIBLE and sys.executable == HOST_PYTHON
        options = {"python": self._warm_python() if warm and can_fork else HOST_PYTHON} | options
        return self._ready(
            *(start_scrapyd(n, self._folder / n, port or free_port(), **options) for n in names)
        )

    def host(self, name, **options):
        return self.hosts(name, **options)[0]

    def shared_hosts(self, *names):
        """They keep their ended jobs where `clear_shared_host` can delete them."""
        options = {"jobstorage": "scrapyd.jobstorage.SqliteJobStorage"}
        return self.hosts(*names, warm=True, options=options)

    def adopt(self, server):
        return self._ready(server)[0]

    def stop(self):
        for server in self._started:
            server.stop(grace=0)

    close = stop

    def _warm_python(self):
        self._folder.mkdir(exist_ok=True)
        script = self._folder / "python"
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m warm_host "$@"\n')
        script.chmod(0o700)
        return script

    def _ready(self, *servers):
        self._started += servers
        for server in servers:
            server.wait_ready()
        return servers


def clear_jobs(host):
    """End its jobs. Returns when it lists none as pending or running."""

    def cleared():
        url = f"http://127.0.0.1:{host.port}"
        jobs = requests.get(f"{url}/listjobs.json", timeout=60).json()
        for job in jobs["pending"]:
            data = {"project": job["project"], "job": job["id"]}
            requests.post(f"{url}/cancel.json", data=data, timeout=60)
        running = {job["pid"] for job in jobs["running"]}
        for child in psutil.Process(host.pid).children() if running else ():
            if child.pid in running:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        return not jobs["pending"] and not jobs["running"]

    wait_for(cleared)


def clear_shared_host(host, project):
    """Leave the next test no job of this one, not even an ended one, and no project to poll."""
    clear_jobs(host)
    with closing(sqlite3.connect(host.log.parent / "dbs/jobs.db", timeout=60)) as jobs, jobs:
        jobs.execute("DELETE FROM finished_jobs")
    url = f"http://127.0.0.1:{host.port}/delproject.json"
    requests.post(url, data={"project": project}, timeout=60)
