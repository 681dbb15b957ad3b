"""More hosts than redis-py's pool has connections, and than the process may open files."""

import json
import re
import resource
import time
from collections import defaultdict
from urllib.parse import parse_qsl

import pytest

from fleet.store import Store
from fleet.store.project.jobs import Heartbeat
from tests.support.probes import skip_probe
from tests.support.web import Reply


class StandIns:
    """Each host is a path prefix. A job runs at once, and sends one heartbeat."""

    def __init__(self, store):
        self._store = store
        self.versions, self.jobs = defaultdict(list), defaultdict(list)

    def __call__(self, request):
        host, call = re.match(r"/(\w+)/(\w+)", request.path).groups()
        if call == "addversion":
            self.versions[host] += re.findall(r'"version"\r\n\r\n(.+)\r', request.body.decode("l1"))
        if call == "schedule":
            job = dict(parse_qsl(request.body.decode()))["jobid"]
            self.jobs[host].append({"id": job, "project": "lab", "spider": "tree"})
            release = self._store.releases.current().name
            self._store.jobs.beat(job, Heartbeat("tree", release, host, 1, time.time(), "running"))
        lists = {"versions": self.versions[host], "running": self.jobs[host], "spiders": ["tree"]}
        return Reply(json.dumps({"status": "ok", **lists}))


@pytest.mark.parametrize(
    ("count", "files"), [(150, 128), pytest.param(1000, 1024, marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_deploy_and_start(rig, web, count, files):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))  # For the hosts.
    hosts = StandIns(Store.open(rig.redis_url, "lab", 30))
    url = web(hosts).url
    rig.config["hosts"] = {f"h{n}": {"url": f"{url}/h{n}", "timeout": 60} for n in range(count)}

    def run(*args):
        process = rig.spawn(
            *args, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
        )
        out, err = process.communicate()
        assert process.returncode == 0, err + out[:2000]
        return out

    run("deploy")
    skip_probe(rig)
    before = rig.redis.info()["total_connections_received"]
    started = json.loads(run("start", "tree", "--url", "http://127.0.0.1/", "--json"))
    assert [host["workers"] for host in started["hosts"]] == [1] * count
    assert [len(jobs) for jobs in hosts.jobs.values()] == [1] * count
    assert rig.redis.info()["total_connections_received"] - before <= 2 * 16  # The hosts' too.
