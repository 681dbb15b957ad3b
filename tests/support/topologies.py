"""Redis as production runs it: with TLS and an ACL, under Sentinel, or as a Cluster."""

import os
import signal

import redis
import trustme

from fleet.local.process import launch
from fleet.local.servers import PORTS, free_port, port_is_free, redis_program
from tests.support.servers import SERVER
from tests.support.waiting import wait_for

PASSWORD = "s3cret/@word"
SENTINEL_PASSWORD = "watch-w0rd"
# As in docs/how-to/set-up-redis.md.
RULE = "~* +@all -@dangerous +info +role +cluster|slots"


class Secured:
    """Starts servers that want TLS, a client certificate and a password."""

    def __init__(self, servers, folder):
        self._servers, self._folder = servers, folder
        authority = trustme.CA()
        self.ca, self.cert = str(folder / "ca.pem"), str(folder / "cert.pem")
        authority.cert_pem.write_to_path(self.ca)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.cert)
        self.inventory = {
            "username": "crawler",
            "password": PASSWORD,
            "ca_file": "ca.pem",
            "cert_file": "cert.pem",
        }

    def server(self, *lines, port=None):
        users = [f"user crawler on >{PASSWORD} {RULE}", "requirepass admin", "masterauth admin"]
        return self._start([*users, 'save ""', "repl-diskless-sync-delay 0", *lines], port=port)

    def client(self, server, password="admin"):
        tls = f"ssl_ca_certs={self.ca}&ssl_certfile={self.cert}"
        url = f"rediss://:{password}@127.0.0.1:{server.port}/0?{tls}"
        return redis.Redis.from_url(url, protocol=2, socket_timeout=10)

    def replicated(self):
        """A master, its replica, and three Sentinels that know of each other."""
        master = self.server()
        replica = self.server(f"replicaof 127.0.0.1 {master.port}")
        self._await_link(replica)
        lines = [
            f"requirepass {SENTINEL_PASSWORD}",
            f"sentinel monitor crawls 127.0.0.1 {master.port} 2",
            "sentinel auth-pass crawls admin",
            "sentinel down-after-milliseconds crawls 2000",
            "sentinel failover-timeout crawls 5000",
        ]
        sentinels = [self._start(lines, "--sentinel") for _ in range(3)]

        def are_ready():
            views = [self.client(s, SENTINEL_PASSWORD).sentinel_master("crawls") for s in sentinels]
            return all(view["num-other-sentinels"] == 2 and view["num-slaves"] for view in views)

        wait_for(are_ready)
        return master, replica, sentinels

    def cluster(self):
        """Three pairs of a master and its replica, in the order of their slots."""
        lines = ("cluster-enabled yes", "tls-cluster yes", "cluster-node-timeout 3000")
        nodes = [self.server(*lines, port=free_cluster_port()) for _ in range(6)]
        calls = [self.client(node).execute_command for node in nodes]
        for n, call in enumerate(calls):
            call("CLUSTER", "SET-CONFIG-EPOCH", n + 1)
            if n < 3:
                call("CLUSTER", "ADDSLOTS", *range(n * 5462, min((n + 1) * 5462, 16384)))
        for node in nodes[1:]:
            calls[0]("CLUSTER", "MEET", "127.0.0.1", node.port)
        ids = [call("CLUSTER", "MYID") for call in calls]
        wait_for(lambda: all(i in call("CLUSTER", "NODES") for call in calls for i in ids))
        for n in range(3):
            calls[n + 3]("CLUSTER", "REPLICATE", ids[n])
        for replica in nodes[3:]:
            self._await_link(replica)
        wait_for(lambda: all(call("CLUSTER", "NODES").count(b"slave") == 3 for call in calls))
        wait_for(lambda: all(b"cluster_state:ok" in call("CLUSTER", "INFO") for call in calls))
        return list(zip(nodes[:3], nodes[3:], strict=True))

    def _await_link(self, replica):
        wait_for(lambda: self.client(replica).info().get("master_link_status") == "up")

    def _start(self, lines, *flags, port=None):
        port = port or free_port()
        tls = [f"tls-port {port}", f"tls-ca-cert-file {self.ca}", "tls-replication yes"]
        tls += [f"tls-cert-file {self.cert}", f"tls-key-file {self.cert}"]
        config = self._folder / f"redis-{port}" / "redis.conf"
        config.parent.mkdir()
        config.write_text("\n".join(["bind 127.0.0.1", "port 0", *tls, *lines, ""]))
        command = [SERVER or redis_program(), str(config), *flags]
        ready = "+monitor" if flags else "Ready to accept"
        log = config.with_name("redis.log")
        return self._servers.adopt(launch("redis", port, command, log, os.environ, ready))


def free_cluster_port():
    """A node's bus listens 10,000 higher, and Redis 6.2 can't be told otherwise."""
    ports = iter(free_port, None)
    return next(p for p in ports if p + 10_000 in PORTS and port_is_free(p + 10_000))


def kill(server):
    os.kill(server.pid, signal.SIGKILL)
    wait_for(lambda: not server.alive())
