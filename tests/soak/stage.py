"""The processes of one crawl: a site, Redis behind a relay, three hosts and their workers."""

import json
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil

from fleet.local.process import uninterrupted
from tests.support.relay import Relay
from tests.support.rig import Rig
from tests.support.servers import Servers
from tests.support.site import Site
from tests.support.waiting import wait_for

SPIDER = "tree"
HOSTS = ("a", "b", "c")
LEASE_SECONDS = 3
COMMAND_SECONDS = 120
# A rewrite would replace the file that a fault is about to truncate.
REDIS_OPTIONS = {"auto-aof-rewrite-percentage": "0"}


class SoakError(Exception):
    """The crawl could not be taken to its end."""


@contextmanager
def staged(folder, pages, *, runtime):
    """The lab project, deployed. Whatever ends the block also ends every process."""
    cleanup = ExitStack()
    try:
        with uninterrupted():
            stage = Stage(folder, cleanup)
        stage.site.grow(pages)
        stage.rig.config["project"]["runtime"] = runtime
        stage.rig.config["spiders"][SPIDER]["keep_pages"] = runtime
        stage.fleet("deploy")
        yield stage
    finally:
        with uninterrupted():
            cleanup.close()


class Stage:
    def __init__(self, folder, cleanup):
        self.site = cleanup.enter_context(closing(Site()))
        self._servers = Servers(folder / "servers")
        cleanup.callback(self._servers.stop)
        self._redis = self._servers.redis(options=REDIS_OPTIONS)
        self.relay = cleanup.enter_context(closing(Relay(self._redis.port)))
        self.rig = Rig(folder, "lab", self._redis, self._servers.hosts(*HOSTS))
        cleanup.callback(self.rig.end_commands)
        self.rig.config["redis"]["worker_url"] = f"redis://127.0.0.1:{self.relay.port}/0"
        self.rig.config["spiders"][SPIDER] = {"settings": {"FLEET_LEASE_SECONDS": LEASE_SECONDS}}
        self._orphans = {host: [] for host in HOSTS}

    def fleet(self, *args):
        return self.result_of(self.spawn(*args))

    def spawn(self, *args):
        with uninterrupted():
            return self.rig.spawn(*args, "--json")

    def result_of(self, command):
        output, messages = command.communicate(timeout=COMMAND_SECONDS)
        if command.returncode:
            words = " ".join(command.args[5:])
            raise SoakError(f"`fleet {words}` exited {command.returncode}:\n{messages}{output}")
        return json.loads(output)

    def hold_site_after(self, requests):
        """Answer those that an earlier hold kept waiting."""
        self.site.release()
        self.site.hold_after(requests)

    def workers(self, *hosts):
        daemons = [psutil.Process(self.rig.servers[host].pid) for host in hosts]
        children = [child for daemon in daemons for child in daemon.children()]
        orphans = [orphan for host in hosts for orphan in self._orphans[host]]
        return list(filter(_is_alive, children + orphans))

    def kill_scrapyd(self, host):
        self._orphans[host] = self.workers(host)
        kill([psutil.Process(self.rig.servers[host].pid)])

    def start_scrapyd(self, host):
        with uninterrupted():
            self.rig.add_host(self._servers.host(host, port=self.rig.servers[host].port))

    def kill_redis(self):
        kill([psutil.Process(self._redis.pid)])
        self.rig.redis.connection_pool.disconnect()

    def start_redis(self):
        with uninterrupted():
            self._redis = self._servers.redis(self._redis.port, options=REDIS_OPTIONS)

    @property
    def append_only_file(self):
        """From version 7, Redis keeps a base file beside the one that grows."""
        (file,) = (f for f in self._redis.log.parent.rglob("*.aof") if ".base." not in f.name)
        return file


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_for(lambda: not any(map(_is_alive, processes)))


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        # A zombie keeps its port until its last thread has gone.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    return False
